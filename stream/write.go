package stream

import (
	"encoding/binary"

	"github.com/runnel/runnel/stream/internal/engine"
	"github.com/runnel/runnel/stream/internal/format"
)

// write is one Pebble batch in the making, with the changes to memory that go
// with it. None of them shows until the batch is applied, so a write that
// fails part of the way through has no effect.
type write struct {
	*writeScratch
	store    *Store
	counters format.Counters
	// urgent is set if someone will wait for this write's fsync.
	urgent bool
}

// writeScratch is the memory that one write leaves for the next.
type writeScratch struct {
	batch    *engine.Batch
	changes  []logChange
	segments map[uint64]format.Segment
	effects  []func()

	key, value []byte
	summarizer format.Summarizer
	current    write
}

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
		return 0, s.engine.Inspect(err)
	}
	if err := w.apply(); err != nil || !w.urgent {
		return 0, err
	}
	return Ticket(w.counters.Commit), nil
}

func (s *Store) beginWrite() *write {
	scratch := &s.scratch
	if scratch.batch == nil {
		scratch.batch = s.engine.NewBatch()
		scratch.segments = map[uint64]format.Segment{}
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
	w.counters.Commit++
	w.counters.LastID = s.nextID.Load()
	w.value = w.counters.Append(w.value[:0])
	w.set(w.keyOf(format.KindCounters), w.value)
	if err := s.engine.Apply(w.batch); err != nil {
		return err
	}
	s.counters = w.counters
	s.activity.scheduled.Store(w.counters.Scheduled)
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
func (w *write) keyOf(kind format.Kind, numbers ...uint64) []byte {
	w.key = kind.AppendKey(w.key[:0], numbers...)
	return w.key
}

func (w *write) set(key, value []byte) { w.batch.Set(key, value) }

// remove deletes a key whose value is about that size.
func (w *write) remove(key []byte, valueBytes int) {
	w.counters.DeadBytes += int64(len(key) + valueBytes + binary.MaxVarintLen64)
	w.batch.Delete(key)
}

// then runs the effect once the write is applied.
func (w *write) then(effect func()) { w.effects = append(w.effects, effect) }
