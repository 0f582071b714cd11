package stream

import (
	"encoding/binary"

	"github.com/runnel/runnel/stream/internal/clock"
	"github.com/runnel/runnel/stream/internal/commit"
	"github.com/runnel/runnel/stream/internal/engine"
	"github.com/runnel/runnel/stream/internal/format"
)

// write is one batch being evaluated, with the changes to memory that go with
// it. None of them is made until the journal has the batch, so a write that
// fails part of the way through has no effect.
//
// Earlier writes may not be applied yet. So a write takes a log's head and tail
// from Log.latest, and reads from the engine only what none of them can change.
type write struct {
	*writeScratch
	store    *Store
	counters format.Counters
	// urgent is set if someone will wait for this write's fsync.
	urgent bool
	// hasIDs is set once the write has begun to use the index of IDs, and resent counts what it has dropped by them.
	hasIDs bool
	resent int64
	// compact lists ranges that other nodes should compact once they have applied the write.
	compact []format.KeyRange
	// reading is the write's one look at the clock, once it has had it.
	reading clock.Reading

	// These keep a write from doing one thing twice. Each is nil until it is needed.
	created     map[*Log]bool
	claimed     map[groupName]bool
	unscheduled map[string]bool
}

// writeScratch is the memory that one write leaves for the next.
type writeScratch struct {
	batch    *engine.Batch
	changes  []logChange
	segments map[uint64]format.Segment

	evaluatedEffects, appliedEffects []func()

	key, value []byte
	summarizer format.Summarizer
	current    write
}

// write evaluates one write and gives it to the journal, which may apply it only
// later. It returns a ticket if the write is urgent, or the store is replicated.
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
	if err := w.submit(); err != nil || !w.urgent {
		return 0, err
	}
	return Ticket(w.counters.Commit), nil
}

// writeAndApply is write for a job that goes on to read what it wrote.
func (s *Store) writeAndApply(build func(*write) error) error {
	if _, err := s.write(build); err != nil {
		return err
	}
	return s.awaitApplied()
}

func (s *Store) beginWrite() *write {
	scratch := &s.scratch
	if scratch.batch == nil {
		scratch.batch = s.engine.NewBatch()
		scratch.segments = map[uint64]format.Segment{}
	}
	scratch.current = write{writeScratch: scratch, store: s, counters: s.counters, urgent: s.replicated()}
	return &scratch.current
}

func (w *write) end() {
	w.batch.Reset()
	clear(w.changes)
	clear(w.evaluatedEffects)
	clear(w.appliedEffects)
	clear(w.segments)
	w.changes, w.evaluatedEffects, w.appliedEffects = w.changes[:0], w.evaluatedEffects[:0], w.appliedEffects[:0]
}

// submit appends the write to the journal, and makes it the one that the next builds on.
func (w *write) submit() error {
	s := w.store
	w.saveSegments()
	w.saveTimeline()
	w.counters.Commit++
	w.counters.LastID = s.nextID.Load()
	w.value = w.counters.Append(w.value[:0])
	w.set(w.keyOf(format.KindCounters), w.value)
	if err := w.batch.Err(); err != nil {
		return err
	}
	if err := s.pipeline.admit(w); err != nil {
		return err
	}
	entry := commit.Entry{Number: w.counters.Commit, Batch: w.batch, Compact: w.compact, Urgent: w.urgent}
	if err := s.journal.Append(entry); err != nil {
		return s.pipeline.end(err)
	}
	s.counters = w.counters
	w.installSegments()
	for _, effect := range w.evaluatedEffects {
		effect()
	}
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

// then runs the effect once the journal has the write, before the next is
// evaluated. It is for what later writes must see.
func (w *write) then(effect func()) { w.evaluatedEffects = append(w.evaluatedEffects, effect) }

// onApply runs the effect once the write is in the engine. It is for what readers
// see. The effect runs under the pipeline's lock, and may take only short locks.
func (w *write) onApply(effect func()) { w.appliedEffects = append(w.appliedEffects, effect) }
