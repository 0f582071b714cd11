package stream

import (
	"bytes"
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/runnel/runnel/stream/internal/clock"
	"github.com/runnel/runnel/stream/internal/engine"
	"github.com/runnel/runnel/stream/internal/format"
)

// storeClock is the store's clock, and how far storage has caught up with its
// corrections. Arrivals and the due times of retries are stored as its stamps.
type storeClock struct {
	*clock.Clock
	// saved is the timeline that storage has, and delaysBy the one by which the schedule's delays are counted.
	saved, delaysBy atomic.Pointer[clock.Timeline]
}

func newClock(now func() time.Time, logger *slog.Logger) *clock.Clock {
	if now != nil {
		return clock.Given(now, logger)
	}
	return clock.Machine(clock.System(), logger)
}

// Now reads the store's clock.
func (s *Store) Now() time.Time { return s.clock.Read().Time }

// timeOf returns the time that a stored stamp stands for.
func (s *Store) timeOf(stamp int64) time.Time { return time.UnixMicro(s.clock.Timeline().Time(stamp)) }

// loadClock follows the loading of the logs, since in format 1 only their newest
// stamps show whether the clock has gone back.
func (s *Store) loadClock(logs []*Log) error {
	highest := s.counters.HighestStamp
	for _, log := range logs {
		highest = max(highest, log.applied.Newest)
	}
	var record format.Clock
	_, err := s.engine.Get(format.KindClock.Key(), record.Decode)
	timeline := &clock.Timeline{Corrections: record.Corrections}
	s.clock.Resume(timeline, highest)
	s.clock.saved.Store(timeline)
	if !record.StaleDelays {
		s.clock.delaysBy.Store(timeline)
	}
	return err
}

// now reads the clock, once for the whole write.
func (w *write) now() clock.Reading {
	if w.reading.Timeline == nil {
		w.reading = w.store.clock.Take()
	}
	return w.reading
}

// saveTimeline adds any new correction to the write, so that no stamp is stored without it.
func (w *write) saveTimeline() {
	w.counters.HighestStamp = w.store.clock.Highest()
	if timeline := w.store.clock.Timeline(); timeline != w.store.clock.saved.Load() {
		w.saveClock(timeline, true)
	}
}

func (w *write) saveClock(timeline *clock.Timeline, staleDelays bool) {
	record := format.Clock{Corrections: timeline.Corrections, StaleDelays: staleDelays}
	w.set(format.KindClock.Key(), record.Append(nil))
	w.then(func() { w.store.clock.saved.Store(timeline) })
}

// watchClock notices a correction when it happens, even in a store that nobody uses.
func (s *Store) watchClock(context.Context) error {
	if s.clock.Read().Timeline == s.clock.saved.Load() {
		return nil
	}
	_, err := s.write(func(*write) error { return nil })
	return err
}

// recountDelays moves each entry that waits for a delay to the time at which
// that ends by the timeline. It reads the whole schedule, once for a correction.
func (s *Store) recountDelays(timeline *clock.Timeline) error {
	if s.clock.delaysBy.Load() == timeline {
		return nil
	}
	for rest := format.KindScheduled.All(); rest.Lower != nil; {
		moves, next, err := s.findMiscountedDelays(rest, timeline)
		if err == nil && len(moves) > 0 {
			err = s.moveEntries(moves)
		}
		if err != nil {
			return err
		}
		rest.Lower = next
	}
	return s.writeAndApply(func(w *write) error {
		if s.clock.Timeline() == timeline {
			w.saveClock(timeline, false)
			w.then(func() { s.clock.delaysBy.Store(timeline) })
		}
		return nil
	})
}

type scheduleMove struct{ from, to, value []byte }

// findMiscountedDelays reads at most about maxRewriteBytes, and returns where to go on, or nil.
func (s *Store) findMiscountedDelays(keys format.KeyRange, timeline *clock.Timeline) (moves []scheduleMove, next []byte, err error) {
	budget := maxRewriteBytes
	err = s.scan(keys, func(key, value []byte) error {
		if budget <= 0 {
			next = bytes.Clone(key)
			return engine.ErrStop
		}
		budget -= len(key) + len(value)
		var entry format.ScheduledKey
		if err := entry.Decode(key); err != nil || entry.Delay == 0 {
			return err
		}
		entry.Due = timeline.Time(entry.Start) + entry.Delay
		if to := entry.Key(); !bytes.Equal(to, key) {
			moves = append(moves, scheduleMove{bytes.Clone(key), to, bytes.Clone(value)})
		}
		return nil
	})
	return moves, next, err
}

func (s *Store) moveEntries(moves []scheduleMove) error {
	size := 0
	for _, move := range moves {
		size += len(move.value)
	}
	reserved, err := s.reserve(size, engine.Moving)
	if err != nil {
		return err
	}
	defer s.engine.Release(reserved)
	defer s.schedule.moves.Add(1)
	return s.writeAndApply(func(w *write) error {
		for _, move := range moves {
			found, err := w.removeScheduled(move.from)
			if err != nil {
				return err
			} else if found {
				w.addScheduled(move.to, move.value)
			}
		}
		return nil
	})
}
