package stream

import (
	"errors"

	"github.com/runnel/runnel/retention"
	"github.com/runnel/runnel/stream/internal/clock"
	"github.com/runnel/runnel/stream/internal/format"
)

// SetRetention gives the log a policy, which holds from now on: what the last
// one removed stays removed. The store does not remember policies. A
// Consumed log takes none, as only settling removes its messages.
func (l *Log) SetRetention(policy retention.Policy) {
	if l.options.Consumed || l.view().policy == policy {
		return
	}
	_, _ = l.retainedView() // a failure is damage, which Health reports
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
	l.frontUnsaved = l.frontUnsaved || trimmed.Floor > v.front.Floor
	v.front, v.floorAtMessage = trimmed, trimmed.Floor < v.visible.Next
	l.mu.Lock()
	l.front, l.floorAtMessage = v.front, v.floorAtMessage
	l.mu.Unlock()
	l.markUntidy()
	return v, nil
}

func (v *view) exceeded(now clock.Reading) bool {
	held := v.stats()
	return v.settledBelow > held.First || v.policy.Exceeded(retention.Span{Messages: held.Messages, Bytes: held.Bytes, Oldest: now.TimeOf(v.front.Oldest)}, now.Time)
}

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
	f.Messages, f.Bytes = v.visible.Next-v.visible.Skipped-cut.Messages, v.visible.Bytes-cut.Bytes
	return f, err
}

// changeFront makes a write that also saves the log's front, as change leaves it.
func (l *Log) changeFront(change func(*write, *format.Front) error) error {
	l.trimming.Lock()
	defer l.trimming.Unlock()
	_, err := l.store.write(func(w *write) error {
		if l.destroyed {
			return ErrDeleted // a front without a head would be damage
		}
		f := l.view().front
		if err := change(w, &f); err != nil {
			return err
		}
		w.saveFront(l, f)
		w.then(func() {
			l.mu.Lock()
			defer l.mu.Unlock()
			l.front, l.frontUnsaved = f, false
		})
		return nil
	})
	return err
}

// saveFloors saves what retention has removed since the last tidying, so that
// no looser policy or earlier clock brings it back after a restart.
func (s *Store) saveFloors() (err error) {
	for _, log := range s.allLogs() {
		err = errors.Join(err, log.saveFloor())
	}
	return err
}

func (l *Log) saveFloor() error {
	l.trimming.Lock()
	unsaved := l.frontUnsaved
	l.trimming.Unlock()
	if !unsaved {
		return nil
	}
	err := l.changeFront(func(*write, *format.Front) error { return nil })
	if errors.Is(err, ErrDeleted) {
		return nil
	}
	return err
}
