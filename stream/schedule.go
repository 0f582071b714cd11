package stream

import (
	"bytes"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/runnel/runnel/stream/internal/engine"
	"github.com/runnel/runnel/stream/internal/format"
	"github.com/runnel/runnel/stream/internal/watch"
)

// Scheduled is an entry that waits, on disk, for its time.
type Scheduled struct {
	Due   time.Time
	Value []byte
	key   []byte
	// moves is the schedule's count of them when ScheduledAfter returned the entry.
	moves int64
}

type scheduleState struct {
	watchers watch.List
	mu       sync.Mutex
	// from is a key below which nothing waits, so that reads pass no deleted keys.
	from []byte
	// unreported is the key of the entry that Due last said was next, if any.
	unreported []byte
	// moves counts the writes that have given entries other keys, after a correction of the clock.
	moves atomic.Int64

	// leaving has the keys of entries whose removal the engine may not have yet,
	// as of the commit leavingUntil. Both are guarded by Store.writing.
	leaving      map[string]bool
	leavingUntil uint64
}

// Schedule stores a value, joined from the parts, until it is due.
func (b *Batch) Schedule(due time.Time, parts ...[]byte) {
	b.schedule(format.ScheduledKey{Due: microseconds(due)}, parts)
}

// ScheduleAfter is Schedule for a delay, which counts from the commit. If the
// clock is wrong and is later set back, the delay counts from that correction.
func (b *Batch) ScheduleAfter(delay time.Duration, parts ...[]byte) {
	b.schedule(format.ScheduledKey{Delay: max(1, delay.Microseconds())}, parts)
}

func (b *Batch) schedule(entry format.ScheduledKey, parts [][]byte) {
	value := bytes.Join(parts, nil)
	b.bytes += len(value)
	b.changes = append(b.changes, func(w *write) error {
		entry.ID = w.store.nextID.Add(1)
		if entry.Delay > 0 {
			entry.Start, entry.Due = w.now().Stamp, w.now().Time.UnixMicro()+entry.Delay
		}
		w.addScheduled(entry.Key(), value)
		w.urgent = true
		return nil
	})
}

func (w *write) addScheduled(key, value []byte) {
	s := w.store
	w.set(key, value)
	w.counters.Scheduled++
	w.onApply(func() { s.schedule.added(key) })
}

func (s *scheduleState) added(key []byte) {
	s.mu.Lock()
	if bytes.Compare(key, s.from) < 0 {
		s.from = key
	}
	sooner := s.unreported == nil || bytes.Compare(key, s.unreported) < 0
	s.mu.Unlock()
	if sooner {
		s.watchers.Wake()
	}
}

// Unschedule removes an entry that Due returned, unless it has gone already.
func (b *Batch) Unschedule(entry Scheduled) {
	key := entry.key
	b.unschedules = true
	b.changes = append(b.changes, func(w *write) error {
		_, err := w.removeScheduled(key)
		return err
	})
}

// removeScheduled removes an entry, if it is there.
func (w *write) removeScheduled(key []byte) (found bool, err error) {
	state := &w.store.schedule
	if w.store.pipeline.applied.Load() >= state.leavingUntil {
		state.leaving = nil
	}
	if key == nil || state.leaving[string(key)] || w.unscheduled[string(key)] {
		return false, nil
	}
	size := 0
	found, err = w.store.engine.Get(key, func(value []byte) error {
		size = len(value)
		return nil
	})
	if err != nil || !found {
		return false, err
	}
	if w.unscheduled == nil {
		w.unscheduled = map[string]bool{}
		w.then(func() {
			maps.Copy(w.unscheduled, state.leaving)
			state.leaving, state.leavingUntil = w.unscheduled, w.counters.Commit
		})
	}
	w.unscheduled[string(key)] = true
	w.remove(key, size)
	w.counters.Scheduled--
	return true, nil
}

// WatchSchedule calls wake when an entry is added that may be due sooner than
// Due last said, until stop is called. Wake must not block or call the store.
func (s *Store) WatchSchedule(wake func()) (stop func()) { return s.schedule.watchers.Add(wake) }

// Due returns entries that are due by the store's clock, in order of due time
// and then of scheduling, stopping once it has maxBytes. They stay scheduled
// until they are unscheduled. It also returns when the next entry is due, or
// the zero time if there is no other. Only one goroutine may call it.
func (s *Store) Due(maxBytes int) (due []Scheduled, next time.Time, err error) {
	// An entry whose removal is in flight would be returned again.
	if err := s.awaitApplied(); err != nil {
		return nil, time.Time{}, err
	}
	reading := s.clock.Read()
	if err := s.recountDelays(reading.Timeline); err != nil {
		return nil, time.Time{}, err
	}
	state, keys := &s.schedule, format.KindScheduled.All()
	state.mu.Lock()
	if state.from != nil {
		keys.Lower = state.from
	}
	// Until the read ends, every addition lowers from and wakes the watchers.
	state.from, state.unreported = keys.Upper, nil
	state.mu.Unlock()

	now, first := microseconds(reading.Time), keys.Upper
	var unreported []byte
	err = s.scan(keys, func(key, value []byte) error {
		if len(due) == 0 {
			first = bytes.Clone(key)
		}
		at := int64(format.FirstNumber(key))
		if at > now || maxBytes <= 0 {
			next, unreported = time.UnixMicro(at), bytes.Clone(key)
			return engine.ErrStop
		}
		due = append(due, Scheduled{Due: time.UnixMicro(at), Value: bytes.Clone(value), key: bytes.Clone(key)})
		maxBytes -= len(key) + len(value)
		return nil
	})
	if err != nil {
		first = keys.Lower
	}
	state.mu.Lock()
	defer state.mu.Unlock()
	if bytes.Compare(first, state.from) < 0 {
		state.from = first
	}
	state.unreported = unreported
	return due, next, err
}
