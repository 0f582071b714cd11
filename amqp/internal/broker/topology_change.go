package broker

import (
	"sync"

	"github.com/runnel/runnel/amqp/internal/wire"
	"github.com/runnel/runnel/stream"
)

// change is a change of topology or access in the making. Whoever builds one
// checks everything first, and then changes memory and the batch together.
type change struct {
	batch stream.Batch
	// effects run once the batch is applied, still under the lock.
	effects []func()
}

func (c *change) then(effect func()) { c.effects = append(c.effects, effect) }

// save stores a record, which the names identify among those of its kind.
func (c *change) save(kind recordKind, fields wire.Table, names ...string) {
	c.batch.SetMetadata(kind.key(names...), fields.Encode())
}

func (c *change) forget(kind recordKind, names ...string) { c.batch.DeleteMetadata(kind.key(names...)) }

// change builds and applies a change under the lock, and returns once it is on
// disk. One that changes nothing waits too: a second client that declares a
// stream must not hear of it before the first one's fsync.
func (b *Broker) change(lock sync.Locker, build func(*change) error) error {
	if err := b.apply(lock, build); err != nil {
		return err
	}
	return b.awaitChanges()
}

// awaitChanges returns once every change so far is on disk. In a cluster it also
// makes sure that this node still leads, so that an answer from memory is current.
func (b *Broker) awaitChanges() error {
	ticket, err := b.store.CommitEmpty()
	if err != nil {
		return err
	}
	return b.store.Await(max(ticket, stream.Ticket(b.lastChange.Load())))
}

// apply is change without the wait.
func (b *Broker) apply(lock sync.Locker, build func(*change) error) error {
	b.importing.RLock()
	defer b.importing.RUnlock()
	return b.commitUnder(lock, build)
}

// commitUnder is apply for a caller that holds Broker.importing.
func (b *Broker) commitUnder(lock sync.Locker, build func(*change) error) error {
	lock.Lock()
	defer lock.Unlock()
	var c change
	if err := build(&c); err != nil {
		return err
	}
	return b.commit(&c)
}

func (b *Broker) commit(c *change) error {
	ticket, err := b.store.Commit(&c.batch)
	if err != nil {
		return err
	}
	for last := b.lastChange.Load(); last < uint64(ticket) && !b.lastChange.CompareAndSwap(last, uint64(ticket)); {
		last = b.lastChange.Load()
	}
	for _, effect := range c.effects {
		effect()
	}
	return nil
}
