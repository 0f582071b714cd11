package stream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/runnel/runnel/stream/internal/commit"
	"github.com/runnel/runnel/stream/internal/dedupe"
	"github.com/runnel/runnel/stream/internal/engine"
	"github.com/runnel/runnel/stream/internal/format"
)

// Open opens the store in options.Dir, or creates one. It refuses, and changes
// nothing in, a directory that is in use, damaged, or in a newer format.
func Open(options Options) (*Store, error) {
	s, err := openLocal(options)
	if err != nil {
		return nil, fmt.Errorf("data directory %s: %w", options.Dir, err)
	}
	s.background.Go(func() { s.local.SyncUntilDone(s.running) })
	s.every(watchInterval, s.watchDisk)
	s.startJobs()
	return s, nil
}

func openLocal(options Options) (*Store, error) {
	engineOptions := options.forEngine()
	// Loading reads every record that start-up needs, so it meets their damage before anything is written.
	var s *Store
	engineOptions.Check = func(e *engine.Engine) error {
		s = newStore(e, options)
		return s.load()
	}
	e, err := engine.Open(engineOptions)
	if err != nil {
		return nil, err
	}
	if s == nil { // the database is new
		s = newStore(e, options)
		if err := s.load(); err != nil {
			return nil, errors.Join(err, s.release())
		}
	}
	// Recovery may have read commits that were never synced. They are about to
	// be shown to readers, so they must be on disk first.
	if err := s.markClean(false); err != nil {
		return nil, errors.Join(err, s.release())
	}
	e.SetLowDisk(e.MeasureDisk())
	return s, nil
}

// Attach is for package replica, and no program outside this module can call it.
// It loads a store from a running engine, as after a restart, and commits the
// store's writes through the journal. Every log then behaves as if it were not
// Async, and every commit has a ticket.
//
// The caller keeps the engine: it watches the disk, marks what is synced, and
// closes the engine once the store is closed or abandoned. Attach appends one
// entry, and does not wait for it. Deliver nothing from a queue until a commit is
// synced, or after a crash a redelivery may not be flagged as one.
func Attach(e *engine.Engine, journal commit.Journal, options Options) (*Store, error) {
	s := newStore(e, options)
	s.journal, s.local = journal, nil
	if err := s.load(); err != nil {
		return nil, err
	}
	// The lock holds back an Abandon until there are jobs for it to stop.
	s.writing.Lock()
	journal.Start(listener{s})
	s.startJobs()
	s.writing.Unlock()
	if _, err := s.writeClean(false); err != nil {
		listener{s}.Abandon(err)
		return nil, err
	}
	return s, nil
}

// newStore returns an empty store with a local journal, and starts nothing.
func newStore(e *engine.Engine, options Options) *Store {
	s := &Store{
		options:   options.withDefaults(e.Options()),
		engine:    e,
		local:     commit.NewLocal(e),
		segments:  map[uint64]format.Segment{},
		logs:      map[uint64]*Log{},
		producers: map[producerName]cachedSequence{},
	}
	s.clock.Clock = newClock(options.Now, s.options.Logger)
	s.journal = s.local
	s.local.Start(listener{s})
	s.pipeline.progress.L = &s.pipeline.mu
	s.running, s.stop = context.WithCancel(context.Background())
	s.reclaimer.store, s.reclaimer.smallKeysCompacted = s, time.Now()
	s.scrubber.requests = make(chan chan<- error)
	s.bookmarks.since = s.Now().UnixMicro()
	s.ids.index = dedupe.NewIndex(e.Scan, dedupe.LimitsFor(e.UnitBytes()))
	s.tails.limit = int(e.Options().TailCacheBytes())
	return s
}

// replicated reports whether the store came from Attach.
func (s *Store) replicated() bool { return s.local == nil }

func (s *Store) startJobs() {
	s.ids.sweeper = dedupe.NewSweeper(s.scan, s.idExpiry, s.clock.Read().Stamp)
	s.every(saveInterval, s.saveGroups)
	s.every(watchInterval, s.watchClock)
	s.every(saveInterval, s.saveBookmarks)
	s.every(tidyInterval, s.tidyLogs)
	s.every(tidyInterval, s.sweepBookmarks)
	s.every(tidyInterval, s.sweepIDs)
	s.every(tidyInterval, s.reclaimer.reclaim)
	s.background.Go(s.scrubWhenAskedOrDue)
}

// every runs work at the interval until the store stops.
func (s *Store) every(interval time.Duration, work func(context.Context) error) {
	s.background.Go(func() {
		ticker := time.NewTicker(interval)
		defer ticker.Stop()
		for {
			select {
			case <-s.running.Done():
				return
			case <-ticker.C:
			}
			err := work(s.running)
			// Damage has been logged once already, where it was found.
			if err != nil && s.running.Err() == nil && !errors.Is(err, ErrDamaged) && !errors.Is(err, ErrClosed) {
				s.options.Logger.Error("background work failed", "error", err)
			}
		}
	})
}

// Close saves what is unsaved, and stops the store.
func (s *Store) Close() error {
	err := ErrClosed
	s.closeOnce.Do(func() {
		s.stopBackground()
		if s.replicated() {
			err = s.closeAttached()
		} else {
			err = s.closeLocal()
		}
		_ = s.pipeline.end(nil)
	})
	return err
}

func (s *Store) closeLocal() error {
	err := errors.Join(s.saveGroups(context.Background()), s.saveBookmarks(context.Background()), s.saveFloors(), s.markClean(true))
	s.refuseWrites()
	// Tables report damage, whereas the write-ahead log takes it for a torn write.
	return errors.Join(err, s.local.Sync(), s.engine.Flush(), s.release())
}

// closeAttached waits for the journal to commit the last write or abandon the store.
func (s *Store) closeAttached() error {
	defer s.refuseReads()
	if s.pipeline.hasEnded() {
		s.refuseWrites()
		return nil
	}
	saving := errors.Join(s.saveGroups(context.Background()), s.saveBookmarks(context.Background()), s.saveFloors())
	_, marking := s.writeClean(true)
	s.refuseWrites()
	return cmp.Or(s.Await(Ticket(s.pipeline.evaluated.Load())), marking, saving)
}

// writeClean records whether the store is stopping in good order.
func (s *Store) writeClean(clean bool) (Ticket, error) {
	return s.write(func(w *write) error {
		w.now() // which notices a clock that was set while the store was stopped
		w.counters.Clean, w.urgent = clean, true
		return nil
	})
}

// markClean is writeClean, made durable, for a local store whose background is not running.
func (s *Store) markClean(clean bool) error {
	if _, err := s.writeClean(clean); err != nil {
		return err
	}
	if err := s.local.Sync(); err != nil {
		return err
	}
	return s.engine.MarkSynced(s.pipeline.synced.Load())
}

func (s *Store) stopBackground() {
	s.stop()
	s.background.Wait()
}

// refuseWrites waits for the write that is under way, and allows no other.
func (s *Store) refuseWrites() {
	s.writing.Lock()
	defer s.writing.Unlock()
	s.closed = true
}

// refuseReads waits for the reads that are under way, and allows no other.
func (s *Store) refuseReads() {
	s.keepOpen.Lock()
	defer s.keepOpen.Unlock()
	s.reading.Lock()
	defer s.reading.Unlock()
	s.released = true
}

// release closes the engine of a store that owns it.
func (s *Store) release() error {
	s.refuseReads()
	return s.engine.Close()
}
