package stream

import (
	"encoding/binary"
	"errors"

	"github.com/cockroachdb/pebble/v2"

	"github.com/runnel/runnel/filter"
)

// counters are the store's own state, saved with every write.
type counters struct {
	commit Ticket
	// lastID is the highest ID given to a log, a group or a scheduled entry.
	lastID uint64
	// nextAddress is where the next payload goes: the payload bytes ever written.
	nextAddress uint64
	// deadBytes is the size of the small keys deleted since they were last compacted.
	deadBytes int64
	scheduled int64
	// clean is set by the last write before an orderly stop.
	clean bool
}

func (c *counters) encode(out []byte) []byte {
	return appendNumbers(out, flagBits(c.clean), int64(c.commit), int64(c.lastID), int64(c.nextAddress), c.deadBytes, c.scheduled)
}

func (c *counters) decode(value []byte) error {
	d := decoder{data: value}
	d.flags(&c.clean)
	c.commit, c.lastID, c.nextAddress = Ticket(d.number()), uint64(d.number()), uint64(d.number())
	d.numbers(&c.deadBytes, &c.scheduled)
	return d.err()
}

// write is one Pebble batch in the making, with the changes to memory that go
// with it. None of them shows until the batch is applied, so a write that
// fails part of the way through has no effect.
type write struct {
	*writeScratch
	store    *Store
	counters counters
	// urgent is set if someone will wait for this write's fsync.
	urgent bool
	err    error
}

// writeScratch is the memory that one write leaves for the next.
type writeScratch struct {
	batch    *pebble.Batch
	changes  []logChange
	segments map[uint64]segment
	effects  []func()

	key, value []byte
	terms      []filter.Term
	summarizer filter.Summarizer
	current    write
}

// maxRetainedBatchBytes keeps the buffer of an ordinary write, but not that of a huge one.
const maxRetainedBatchBytes = 2 << 20

// write builds and applies one write. It returns a ticket if the write is urgent.
func (s *Store) write(build func(*write) error) (Ticket, error) {
	s.writing.Lock()
	defer s.writing.Unlock()
	if s.closed {
		return 0, ErrClosed
	}
	w := s.beginWrite()
	defer w.end()
	if err := build(w); err != nil {
		return 0, s.inspect(err)
	}
	if err := w.apply(); err != nil || !w.urgent {
		return 0, err
	}
	return w.counters.commit, nil
}

func (s *Store) beginWrite() *write {
	scratch := &s.scratch
	if scratch.batch == nil {
		scratch.batch = s.db.NewBatch(pebble.WithMaxRetainedSizeBytes(maxRetainedBatchBytes))
		scratch.segments = map[uint64]segment{}
	}
	scratch.current = write{writeScratch: scratch, store: s, counters: s.counters}
	return &scratch.current
}

func (w *write) end() {
	w.batch.Reset()
	clear(w.changes)
	clear(w.effects)
	clear(w.segments)
	w.changes, w.effects = w.changes[:0], w.effects[:0]
}

func (w *write) apply() error {
	s := w.store
	w.saveSegments()
	w.counters.commit++
	w.counters.lastID = s.nextID.Load()
	w.value = w.counters.encode(w.value[:0])
	w.set(w.keyOf(kindCounters), w.value)
	if w.err != nil {
		return w.err
	}
	if err := s.db.Apply(w.batch, pebble.NoSync); err != nil {
		return err
	}
	s.counters = w.counters
	s.activity.scheduled.Store(w.counters.scheduled)
	w.installSegments()
	for _, change := range w.changes {
		change.install()
	}
	for _, effect := range w.effects {
		effect()
	}
	s.syncer.advance(w)
	return nil
}

// keyOf builds a key that is valid until the next call.
func (w *write) keyOf(kind keyKind, numbers ...uint64) []byte {
	w.key = kind.appendKey(w.key[:0], numbers...)
	return w.key
}

func (w *write) set(key, value []byte) { w.note(w.batch.Set(key, value, nil)) }

// setJoined sets a key to the parts, copying each only once. It returns the
// value, which is valid until the batch next grows.
func (w *write) setJoined(key []byte, parts ...[]byte) []byte {
	size := 0
	for _, part := range parts {
		size += len(part)
	}
	operation := w.batch.SetDeferred(len(key), size)
	copy(operation.Key, key)
	value := operation.Value[:0]
	for _, part := range parts {
		value = append(value, part...)
	}
	w.note(operation.Finish())
	return value
}

// remove deletes a key whose value is about that size. Only point deletions
// are used: range deletions slow every reader of the memtable.
func (w *write) remove(key []byte, valueBytes int) {
	w.counters.deadBytes += int64(len(key) + valueBytes + binary.MaxVarintLen64)
	w.note(w.batch.Delete(key, nil))
}

func (w *write) note(err error) {
	if err != nil {
		w.err = errors.Join(w.err, err)
	}
}

// then runs the effect once the write is applied.
func (w *write) then(effect func()) { w.effects = append(w.effects, effect) }
