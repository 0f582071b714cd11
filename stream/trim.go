package stream

import (
	"cmp"
	"errors"
	"slices"

	"github.com/runnel/runnel/retention"
	"github.com/runnel/runnel/stream/internal/clock"
	"github.com/runnel/runnel/stream/internal/format"
)

// SetRetention gives the log a policy, which holds from now on: what the last
// one removed stays removed. The store does not remember policies. A
// Consumed log takes none, as only settling removes its messages.
func (l *Log) SetRetention(policy retention.Policy) {
	last := l.view().policy
	if l.options.Consumed || last == policy {
		return
	}
	if last != (retention.Policy{}) {
		_, _ = l.retainedView() // a failure is damage, which Health reports
	}
	l.mu.Lock()
	l.policy = policy
	l.mu.Unlock()
	l.markUntidy()
}

// retainedView applies retention and returns the result. Every read starts
// here, which is what makes retention exact without a timer, and free for the
// writer. Only visible messages count, so one that may yet be lost removes nothing.
func (l *Log) retainedView() (view, error) {
	v := l.view()
	if l.deleted.Load() {
		return v, ErrDeleted
	}
	seekFloor := v.floorMayBeAtHole() && !l.options.Consumed
	if v.policy == (retention.Policy{}) && !seekFloor {
		return v, nil
	}
	now := l.store.clock.Read()
	if !seekFloor && !v.exceeded(now) {
		return v, nil
	}
	l.trimming.Lock()
	defer l.trimming.Unlock()
	v = l.view()
	if !v.floorMayBeAtHole() && !v.exceeded(now) {
		return v, nil
	}
	trimmed, err := l.findCut(v, now)
	if err != nil {
		return v, err
	}
	l.store.activity.trimmed.Add(trimmed.Messages - v.front.Messages)
	// The oldest arrival is worth saving by itself, or each start would read every log to find it.
	l.frontUnsaved = l.frontUnsaved || trimmed != v.front
	v.front, v.floorAtMessage = trimmed, trimmed.Floor < v.visible.Next
	l.mu.Lock()
	l.front, l.floorAtMessage = v.front, v.floorAtMessage
	l.mu.Unlock()
	l.markUntidy()
	return v, nil
}

func (v *view) exceeded(now clock.Reading) bool {
	held := v.stats()
	return v.settledBelow > held.First || v.policy.Exceeded(retention.Span{Messages: held.Messages, Bytes: held.Bytes, Oldest: now.TimeOf(v.oldest())}, now.Time)
}

// oldest is the arrival time at the floor, or an earlier time.
func (v *view) oldest() int64 { return max(v.front.Oldest, v.applied.Began) }

// findCut walks the summaries from the floor, and reads only the chunks that
// the floor is leaving and entering. It leaves the floor at a message, or at the end.
func (l *Log) findCut(v view, now clock.Reading) (format.Front, error) {
	held := v.stats()
	cut := retention.Cut{Policy: v.policy, Now: now.Time, Offset: held.First, Messages: held.Messages, Bytes: held.Bytes}
	drop := func(span retention.Span) bool {
		if span.End > v.settledBelow {
			return cut.Drop(span)
		}
		cut.Offset, cut.Messages, cut.Bytes = span.End, cut.Messages-span.Messages, cut.Bytes-span.Bytes
		return true
	}
	floor, oldest := held.Next, v.visible.Newest
	err := l.walk(v, func(w *walker) error {
		var m Message
		for offset := cut.Offset; offset < held.Next && w.seek(offset); offset = w.chunk.End {
			chunk := &w.chunk
			whole := !w.atTail && chunk.First >= offset && chunk.End <= held.Next
			if whole && drop(retention.Span{End: chunk.End, Messages: chunk.Messages, Bytes: chunk.Bytes, Newest: now.TimeOf(chunk.Newest)}) {
				continue
			}
			allDropped := w.read(offset, &m, func(m *Message) bool {
				oldest = m.record.Arrival
				return m.Offset < held.Next && drop(retention.Span{End: m.Offset + 1, Messages: 1, Bytes: m.Size, Newest: now.TimeOf(m.record.Arrival)})
			})
			if !allDropped {
				floor = min(m.Offset, held.Next)
				break
			}
		}
		w.chunksRead = 0 // this is no reader's doing
		return nil
	})
	f := v.front
	f.Floor, f.Oldest = floor, oldest
	f.Messages, f.Bytes = v.visible.Messages()-cut.Messages, v.visible.Bytes-cut.Bytes
	return f, err
}

// errUnchanged calls off a write that has nothing in it.
var errUnchanged = errors.New("nothing has changed")

// changeFront makes a write that also saves the log's front, as change leaves it.
// If change does nothing, there is no write.
func (l *Log) changeFront(change func(*write, *format.Front) error) error {
	l.trimming.Lock()
	defer l.trimming.Unlock()
	_, err := l.store.write(func(w *write) error {
		if l.destroyed {
			return ErrDeleted // a front without a head would be damage
		}
		old, emptyBytes := l.view().front, w.batch.Len()
		f := old
		if err := change(w, &f); err != nil {
			return err
		}
		if f == old && w.batch.Len() == emptyBytes {
			return errUnchanged
		}
		w.saveFront(l, f)
		w.then(func() {
			l.mu.Lock()
			defer l.mu.Unlock()
			l.front, l.frontUnsaved = f, false
		})
		return nil
	})
	if errors.Is(err, errUnchanged) {
		return nil
	}
	return err
}

// saveFloors saves what retention has removed since the last tidying, so that
// no looser policy or earlier clock brings it back after a restart.
func (s *Store) saveFloors() (err error) {
	for logs := range slices.Chunk(s.untidy.waiting(), tidyBatchLogs) {
		err = cmp.Or(err, s.saveFronts(logs))
	}
	return err
}

// saveFronts saves, in one write, those of the logs' fronts that have changed.
func (s *Store) saveFronts(logs []*Log) error {
	logs = slices.Clone(logs)
	slices.SortFunc(logs, func(x, y *Log) int { return cmp.Compare(x.id, y.id) })
	var unsaved []*Log
	for _, log := range slices.Compact(logs) {
		log.trimming.Lock()
		if log.frontUnsaved {
			unsaved = append(unsaved, log)
		} else {
			log.trimming.Unlock()
		}
	}
	if len(unsaved) == 0 {
		return nil
	}
	_, err := s.write(func(w *write) error {
		for _, log := range unsaved {
			if !log.destroyed { // a front without a head would be damage
				w.saveFront(log, log.view().front)
			}
		}
		return nil
	})
	for _, log := range unsaved {
		log.frontUnsaved = err != nil
		log.trimming.Unlock()
	}
	return err
}
