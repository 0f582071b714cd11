package stream

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/runnel/runnel/stream/internal/dedupe"
	"github.com/runnel/runnel/stream/internal/format"
)

// maxSweepSteps bounds one pass of sweeping to about as many MiB.
const maxSweepSteps = 128

// SetDedupeWindow makes the log drop an entry whose ID is that of one which it
// stored less than the window ago, whether or not it still holds that one. Zero
// turns that off. The store does not remember windows, but it does remember the
// IDs that it stored under one, at least until that window has passed.
func (l *Log) SetDedupeWindow(window time.Duration) {
	previous := time.Duration(l.dedupeWindow.Swap(int64(max(0, window))))
	if window < previous {
		l.store.ids.released.Store(true)
	}
}

// idState is the IDs that the store's logs have stored lately.
type idState struct {
	// index is guarded by Store.writing.
	index *dedupe.Index
	// released is set when some IDs may be needed for less long than was thought.
	released atomic.Bool

	// sweeping guards sweeper. It is taken before Store.writing.
	sweeping sync.Mutex
	sweeper  *dedupe.Sweeper
}

// idExpiry keeps an ID for longer if its log's window has grown, and not at all if its log has gone.
func (s *Store) idExpiry(id *format.ID) int64 {
	log := s.Log(id.Log())
	if log == nil {
		return 0
	}
	return max(id.Expiry(), id.Arrival()+time.Duration(log.dedupeWindow.Load()).Microseconds())
}

// pendingID is an entry's ID, on its way to a log that has a window.
type pendingID struct {
	digest format.Digest
	// window is zero if the entry has no ID that matters.
	window        time.Duration
	keepDuplicate bool
}

func (l *Log) pendingID(entry *Entry) pendingID {
	if len(entry.ID) == 0 {
		return pendingID{}
	}
	window := time.Duration(l.dedupeWindow.Load())
	if window == 0 {
		return pendingID{}
	}
	return pendingID{digest: format.NewDigest(l.id, entry.ID), window: window, keepDuplicate: entry.KeepDuplicate}
}

// prefetchIDs readies the index for all of a batch's IDs at once.
func (w *write) prefetchIDs(b *Batch) {
	for index := range b.appends {
		special := b.appends[index].special
		for position := range special {
			if id := &special[position].id; id.window != 0 {
				w.store.ids.index.Prefetch(&id.digest)
			}
		}
	}
}

// admitID reports whether a record is to be stored, as far as its ID goes, and if so remembers the ID.
func (w *write) admitID(log *Log, id *pendingID, now int64) (fresh bool, err error) {
	if id.window == 0 {
		return true, nil
	}
	index := w.store.ids.index
	if !w.hasIDs {
		if err := index.Begin(w.store.pipeline.applied.Load()); err != nil {
			return false, err
		}
		w.hasIDs = true
	}
	if !id.keepDuplicate {
		resent, err := index.Has(&id.digest, now-id.window.Microseconds())
		if err != nil {
			return false, err
		}
		if resent {
			w.resent++
			return false, nil
		}
	}
	stored := format.NewID(id.digest, log.id, now, id.window)
	index.Add(&stored)
	return true, nil
}

// saveIDs stores the IDs of all of the write's appends.
func (w *write) saveIDs() {
	if !w.hasIDs {
		return
	}
	s := w.store
	s.ids.index.Save(idWriter{w}, w.counters.Commit+1)
	w.then(func() {
		s.ids.index.Accept()
		s.activity.duplicates.Add(w.resent)
	})
}

// idWriter is a write, as the package dedupe sees it.
type idWriter struct{ write *write }

func (i idWriter) Set(key, value []byte) { i.write.set(key, value) }

func (i idWriter) Remove(key []byte, valueBytes int) { i.write.remove(key, valueBytes) }

// sweepIDs deletes IDs that have expired.
func (s *Store) sweepIDs(ctx context.Context) error {
	s.ids.sweeping.Lock()
	defer s.ids.sweeping.Unlock()
	now := s.clock.Read().Stamp
	if err := s.scheduleSweep(now); err != nil {
		return err
	}
	for range maxSweepSteps {
		step, ok, err := s.ids.sweeper.Next(now)
		if err != nil || !ok || ctx.Err() != nil {
			return err
		}
		if step.Empty() {
			continue
		}
		err = s.writeAndApply(func(w *write) error {
			step.Write(idWriter{w})
			return nil
		})
		if err != nil {
			s.ids.sweeper.Schedule(now)
			return err
		}
	}
	return nil
}

// scheduleSweep tells the sweeper of what has been filed or released, and puts an idle index to rest.
func (s *Store) scheduleSweep(now int64) error {
	released := s.ids.released.Swap(false)
	if released {
		s.ids.sweeper.Schedule(now)
	}
	idleSince := now - dedupe.SweepPause
	idle, sweepAt, err := s.inspectIDs(idleSince)
	s.ids.sweeper.Schedule(sweepAt)
	if err != nil {
		return err
	}
	if idle {
		s.ids.sweeper.Schedule(now)
		return s.writeAndApply(func(w *write) error { return w.restIDs(idleSince) })
	}
	if sweepAt == dedupe.Never {
		return nil
	}
	return s.awaitApplied() // the sweeper must see the pages that it was told of
}

func (s *Store) inspectIDs(idleSince int64) (idle bool, sweepAt int64, err error) {
	s.writing.Lock()
	defer s.writing.Unlock()
	if s.closed {
		return false, dedupe.Never, ErrClosed
	}
	index := s.ids.index
	err = index.Begin(s.pipeline.applied.Load())
	return index.Idle(idleSince), index.TakeSweepTime(), err
}

func (w *write) restIDs(idleSince int64) error {
	index := w.store.ids.index
	err := index.Begin(w.store.pipeline.applied.Load())
	if err == nil && index.Idle(idleSince) {
		index.Rest(idWriter{w}, w.counters.Commit+1)
		w.then(index.Accept)
	}
	return err
}
