package stream

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/runnel/runnel/stream/internal/engine"
	"github.com/runnel/runnel/stream/internal/format"
)

// ErrGone is the failure of a batch that removes a message which its log no longer holds.
var ErrGone = errors.New("the message is gone")

// pendingRemoval is the messages that a batch takes out of one log.
type pendingRemoval struct {
	log     *Log
	offsets []int64
	// erased is nil for Remove, and where to add the count for Erase.
	erased *int64
	// edits rewrite the chunks that hold them, and found are those that the chunks had.
	edits []chunkEdit
	found []removedMessage
}

type removedMessage struct{ offset, size int64 }

// Remove takes messages that readers have seen out of a log, so that the same
// batch can put them elsewhere. Their offsets become holes, and groups treat them
// as settled. If one is no longer there, the commit fails with ErrGone.
//
// The commit rewrites every chunk that held one, and holds up the log's groups
// meanwhile, so keep to about a megabyte of neighbouring messages.
func (b *Batch) Remove(log *Log, offsets ...int64) { b.addRemoval(log, offsets, nil) }

// Erase is Remove for messages that must go for good. It passes over those that
// are gone already, and a successful commit adds the number of the rest to count.
// Their bytes leave the disk at the next Scrub.
// Use only one of the two for a log in one batch.
func (b *Batch) Erase(log *Log, offsets []int64, count *int64) { b.addRemoval(log, offsets, count) }

func (b *Batch) addRemoval(log *Log, offsets []int64, erased *int64) {
	if len(offsets) == 0 {
		return
	}
	index, found := slices.BinarySearchFunc(b.removals, log.id, func(r *pendingRemoval, id uint64) int { return cmp.Compare(r.log.id, id) })
	if !found {
		b.removals = slices.Insert(b.removals, index, &pendingRemoval{log: log, erased: erased})
	}
	b.removals[index].offsets = append(b.removals[index].offsets, offsets...)
}

// commitWithRemovals commits a batch that removes messages. It keeps its locks
// until the write is applied, so that no group offers a removed message, and
// retention never sees totals that disagree with the chunks.
func (s *Store) commitWithRemovals(b *Batch) (Ticket, error) {
	for _, removal := range b.removals {
		if removal.log.store != s {
			b.reset()
			return 0, fmt.Errorf("log %d: %w", removal.log.id, errForeign)
		}
	}
	s.tidying.Lock()
	defer s.tidying.Unlock()
	rewritten, err := s.planRemovals(b.removals)
	if err != nil {
		b.reset()
		return 0, err
	}
	reserved, err := s.reserve(b.bytes+rewritten, engine.Moving)
	if err != nil {
		return 0, err
	}
	defer s.engine.Release(reserved)
	defer b.reset()
	var readers []*Group
	for _, r := range b.removals {
		readers = append(readers, r.log.Groups()...)
	}
	groups := b.lockGroups(readers)
	defer unlockGroups(groups)
	for _, r := range b.removals {
		r.log.trimming.Lock()
		defer r.log.trimming.Unlock()
	}
	ticket, err := s.write(func(w *write) error {
		for _, r := range b.removals {
			if err := r.stage(w); err != nil {
				return err
			}
		}
		if err := b.stage(w); err != nil {
			return err
		}
		for _, r := range b.removals {
			r.settle(groups)
		}
		b.settle(w, groups)
		return nil
	})
	if err != nil {
		return 0, err
	}
	return ticket, s.awaitApplied()
}

// planRemovals reads and edits the chunks outside the write, so that publishers
// do not wait for that. Appends keep changing a tail, so it is sealed first.
func (s *Store) planRemovals(removals []*pendingRemoval) (rewrittenBytes int, err error) {
	var unsealed []*Log
	for _, r := range removals {
		v, err := r.log.retainedView()
		if err != nil && !errors.Is(err, ErrDeleted) {
			return 0, err
		}
		slices.Sort(r.offsets)
		r.offsets = slices.Compact(r.offsets)
		if r.offsets[len(r.offsets)-1] >= v.applied.Sealed && v.applied.TailBytes > 0 {
			unsealed = append(unsealed, r.log)
		}
	}
	if err := s.sealTails(unsealed); err != nil {
		return 0, err
	}
	for _, r := range removals {
		if err := r.plan(); err != nil {
			return 0, err
		}
		for _, edit := range r.edits {
			rewrittenBytes += len(edit.remainder)
		}
	}
	return rewrittenBytes, nil
}

// sealTails makes a chunk of each log's tail, however short.
func (s *Store) sealTails(logs []*Log) error {
	if len(logs) == 0 {
		return nil
	}
	return s.writeAndApply(func(w *write) error {
		for _, log := range logs {
			change := log.latest()
			if log.deleting || change.head.TailBytes == 0 {
				continue
			}
			if err := w.sealTail(&change, change.head.Next, nil); err != nil {
				return err
			}
			w.changeLog(change)
		}
		return nil
	})
}

// plan works out the chunks that replace those which hold the messages.
func (r *pendingRemoval) plan() error {
	r.edits, r.found = nil, nil
	if r.log.Deleted() {
		return nil
	}
	v := r.log.view()
	rest := r.offsets[:indexOfOffset(r.offsets, v.visible.Next)]
	rest = rest[indexOfOffset(rest, v.front.Floor):]
	return r.log.walk(v, func(w *walker) error {
		for len(rest) > 0 && w.seek(rest[0]) && !w.atTail {
			inChunk := rest[:indexOfOffset(rest, w.chunk.End)]
			rest = rest[len(inChunk):]
			w.load(func(stored []byte) error { return r.editChunk(&w.chunk, stored, inChunk) })
		}
		w.chunksRead = 0 // this is no reader's doing
		return nil
	})
}

// indexOfOffset returns the index of the first of the sorted offsets that is at least the bound.
func indexOfOffset(offsets []int64, bound int64) int {
	index, _ := slices.BinarySearch(offsets, bound)
	return index
}

func (r *pendingRemoval) editChunk(chunk *format.Summary, stored []byte, offsets []int64) error {
	edit := chunkEdit{first: chunk.First, end: chunk.End, payload: chunk.Payload, newest: chunk.Newest}
	err := edit.makeHoles(stored, func(m *format.Record) bool {
		_, removed := slices.BinarySearch(offsets, m.Offset)
		if removed {
			r.found = append(r.found, removedMessage{m.Offset, m.Size})
		}
		return !removed
	})
	if edit.messages > 0 {
		r.edits = append(r.edits, edit)
	}
	return err
}

// stage adds the edits to a write. The caller holds the log's trimming lock.
func (r *pendingRemoval) stage(w *write) error {
	l, f := r.log, r.log.view().front
	// Retention has counted whatever the floor has passed since the plan.
	r.found = slices.DeleteFunc(r.found, func(m removedMessage) bool { return l.deleting || m.offset < f.Floor })
	if r.erased == nil && len(r.found) < len(r.offsets) {
		return fmt.Errorf("%w: log %d holds only %d of the %d to remove", ErrGone, l.id, len(r.found), len(r.offsets))
	}
	// Even if nothing is left to remove, an earlier removal may still await its fsync.
	w.urgent = true
	if len(r.found) == 0 {
		return nil
	}
	for _, edit := range r.edits {
		edit.discard(w)
		if err := edit.saveRemainder(w, l); err != nil {
			return err
		}
	}
	for _, m := range r.found {
		f.Messages, f.Bytes = f.Messages+1, f.Bytes+m.size
	}
	f.Holes = f.Holes.Cover(format.Range{First: r.found[0].offset, End: r.found[len(r.found)-1].offset + 1})
	w.saveFront(l, f)
	if r.erased != nil {
		w.noteErasure()
	}
	w.onApply(func() {
		l.mu.Lock()
		l.front, l.floorAtMessage = f, false
		l.removals++
		l.mu.Unlock()
		l.watchers.Wake() // a removed message may have been holding others back
		l.markUntidy()
	})
	return nil
}

// settle has the log's groups, which are among those given, forget the messages.
func (r *pendingRemoval) settle(groups []*Group) {
	live := int64(len(r.found))
	for _, g := range groups {
		if g.log != r.log {
			continue
		}
		unsettled := g.dropRemoved(r.found)
		if r.log.options.Consumed {
			live = unsettled
		}
	}
	if r.erased != nil {
		*r.erased += live
	}
}
