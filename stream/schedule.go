package stream

import (
	"bytes"
	"sync"
	"time"

	"github.com/runnel/runnel/stream/internal/engine"
	"github.com/runnel/runnel/stream/internal/format"
	"github.com/runnel/runnel/stream/internal/watch"
)

// Scheduled is an entry that waits, on disk, for its time.
type Scheduled struct {
	Due   time.Time
	Value []byte
	id    uint64
}

func (e Scheduled) key() []byte {
	return format.KindScheduled.Key(uint64(max(0, microseconds(e.Due))), e.id)
}

type scheduleState struct {
	watchers watch.List
	mu       sync.Mutex
	// from is a key below which nothing waits, so that reads pass no deleted keys.
	from []byte
	// unreported is the key of the entry that Due last said was next, if any.
	unreported []byte
}

// Schedule stores a value, joined from the parts, until it is due.
func (b *Batch) Schedule(due time.Time, parts ...[]byte) {
	value := bytes.Join(parts, nil)
	b.bytes += len(value)
	b.changes = append(b.changes, func(w *write) error {
		key := Scheduled{Due: due, id: w.store.nextID.Add(1)}.key()
		w.set(key, value)
		w.counters.Scheduled++
		w.urgent = true
		w.onApply(func() { w.store.schedule.added(key) })
		return nil
	})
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

// Unschedule removes an entry that Due returned.
func (b *Batch) Unschedule(entry Scheduled) {
	key, size := entry.key(), len(entry.Value)
	b.unschedules = true
	b.changes = append(b.changes, func(w *write) error {
		w.remove(key, size)
		w.counters.Scheduled--
		return nil
	})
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
	state, keys := &s.schedule, format.KindScheduled.All()
	state.mu.Lock()
	if state.from != nil {
		keys.Lower = state.from
	}
	// Until the read ends, every addition lowers from and wakes the watchers.
	state.from, state.unreported = keys.Upper, nil
	state.mu.Unlock()

	now, first := microseconds(s.Now()), keys.Upper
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
		due = append(due, Scheduled{Due: time.UnixMicro(at), Value: bytes.Clone(value), id: format.LastNumber(key)})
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
