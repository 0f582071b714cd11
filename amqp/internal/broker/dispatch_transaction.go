package broker

import (
	"cmp"
	"errors"
	"math"

	"github.com/runnel/runnel/amqp/internal/refusal"
	"github.com/runnel/runnel/stream"
)

// recordOverheadBytes is about what the store adds to each copy of a message.
const recordOverheadBytes = 16

// Transact routes messages, and writes them in one batch with the acks that
// settle, called before the commit, adds to it.
func (s *Session) Transact(messages []Message, settle func(*Acks)) (fates []Fate, _ stream.Ticket, err error) {
	p := &Publisher{vhost: s.vhost, session: s, splitBytes: math.MaxInt}
	// All that can be refused is, but for a placement, before anything is counted into a queue.
	total := 0
	for index := range messages {
		m := &messages[index]
		if err := p.Check(m); err != nil {
			return nil, 0, err
		}
		p.router.route(p.vhost, m.exchange, m)
		copies := max(1, len(p.router.queues)+len(p.router.delays))
		total += (len(m.Envelope) + len(m.Body) + recordOverheadBytes) * copies
		if total > MaxAtomicBytes {
			return nil, 0, refusal.Invalid.Errorf("the transaction would write over %d MiB, counting each queue's copy: commit sooner", MaxAtomicBytes>>20)
		}
		if err := p.admitProducer(m); err != nil {
			return nil, 0, err
		}
	}
	s.broker.settling.RLock()
	defer s.broker.settling.RUnlock()
	acks := Acks{batch: &p.batch}
	defer func() {
		if err != nil {
			acks.undo()
		}
	}()
	settle(&acks)
	if acks.err != nil {
		return nil, 0, acks.err
	}
	if total > frugalBatchBytes {
		s.broker.bulk.Lock()
		defer s.broker.bulk.Unlock()
	}
	fates = make([]Fate, len(messages))
	for index := range messages {
		fates[index], err = p.add(&messages[index])
		if err != nil {
			p.discardBatch()
			return nil, 0, err
		}
	}
	ticket, err := p.Commit()
	if ticket == 0 && err == nil {
		// A node that has lost the lead must not answer even a commit that wrote nothing.
		ticket, err = s.broker.store.CommitEmpty()
	}
	// It cannot wait for room, as it holds up every other large write.
	if errors.Is(err, stream.ErrNoRoom) {
		return nil, 0, refusal.Invalid.Errorf("%v for a transaction of %d bytes: nothing was committed", err, total)
	}
	return fates, ticket, err
}

// Acks is the acks of a transaction.
type Acks struct {
	batch *stream.Batch
	added []ackedSpan
	// err is set if a consumer has lost its messages, and is losing its channel.
	err error
}

type ackedSpan struct {
	first Receipt
	count int64
}

// Add makes the acks durable with the transaction. Their consumer's Settle must still follow it.
func (a *Acks) Add(consumer Consumer, first Receipt, count int64) {
	m, isMember := consumer.(*member)
	if !isMember {
		return
	}
	m.dispatcher.mu.Lock()
	defer m.dispatcher.mu.Unlock()
	a.err = cmp.Or(a.err, m.err)
	m.drop(first.serial, first.serial+count, func(first Receipt, count int64) {
		a.added = append(a.added, ackedSpan{first, count})
		for index := range count {
			a.batch.Settle(first.lane.Group, first.offset+index)
		}
	})
}

// undo lets the messages go out again. The Settle that ends their channel wakes the dispatcher.
func (a *Acks) undo() {
	for _, each := range a.added {
		each.first.lane.Release(each.first.offset, each.count)
	}
}
