package stream

import (
	"math"
	"time"
)

// OffsetAt returns the offset of the first retained message that arrived at or
// after the time. If none has, it returns End.
func (l *Log) OffsetAt(at time.Time) (int64, error) {
	// The message may be among those in flight, which cannot be read yet.
	if l.End() > l.view().applied.Next {
		if err := l.store.awaitApplied(); err != nil {
			return 0, err
		}
	}
	v, err := l.retainedView()
	if err != nil {
		return 0, err
	}
	target, found := l.store.clock.Read().Timeline.Stamp(microseconds(at)), v.applied.Next
	if v.applied.Newest < target {
		return found, nil
	}
	err = l.walk(v, func(w *walker) error {
		// Arrival times never decrease, so search the summaries for the first
		// chunk that reaches the time. If none does, that is the tail.
		low, high := v.front.Floor, v.applied.Sealed
		for low < high && w.seek(low+(high-low)/2) {
			if middle := low + (high-low)/2; w.atTail || w.chunk.Newest >= target {
				high = min(middle, w.chunk.First)
			} else {
				low = w.chunk.End
			}
		}
		var m Message
		before := func(m *Message) bool { return m.record.Arrival < target }
		for offset := low; w.seek(offset); offset = w.chunk.End {
			if !w.read(offset, &m, before) {
				found = m.Offset
				break
			}
		}
		return nil
	})
	return found, err
}

// microseconds converts any time, however remote, to the unit that is stored.
func microseconds(at time.Time) int64 {
	const mostSeconds = math.MaxInt64/1_000_000 - 1
	switch seconds := at.Unix(); {
	case seconds > mostSeconds:
		return math.MaxInt64
	case seconds < -mostSeconds:
		return math.MinInt64
	}
	return at.UnixMicro()
}
