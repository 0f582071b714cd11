package broker

import (
	"cmp"
	"slices"
	"strings"

	"github.com/runnel/runnel/amqp/internal/auth"
	"github.com/runnel/runnel/stream"
)

// eraseTarget is a log that an erasure reaches: a stream's, or one of its groups' redriven letters.
type eraseTarget struct {
	queue *Queue
	log   *stream.Log
	// name is what its messages are counted under.
	name string
	// holdsLetters is set if its messages are copies that name the offsets of their originals.
	holdsLetters bool

	// position is the offset below which it has been read, and end where this round stops.
	position, end int64
	count         int64
}

// matches are the messages that one read has found.
type matches struct {
	offsets []int64
	// bytes estimates what erasing them rewrites.
	bytes int64
}

func (f *matches) add(m *stream.Message) {
	cost := int64(chunkBytes)
	if len(f.offsets) > 0 {
		// Between neighbours lie messages of about their size.
		gap := min(m.Offset-f.offsets[len(f.offsets)-1], chunkBytes)
		cost = min(cost, gap*(m.Size+recordOverheadBytes))
	}
	f.offsets = append(f.offsets, m.Offset)
	f.bytes += cost
}

func (e *Erasure) names(name string) bool {
	if e.Stream != "" {
		return name == e.Stream
	}
	return e.Pattern.Matches(name)
}

func (e *Erasure) reaches(name string) bool {
	if e.names(name) || e.Delayed && name == UnroutableStream {
		return true
	}
	for origin := range possibleOrigins(name) {
		if e.names(origin) {
			return true
		}
	}
	return false
}

func (e *Erasure) goesByOffset() bool { return e.Offsets != nil || e.Before != nil }

// findTargets adds the logs that are not yet known.
func (e *eraser) findTargets() error {
	s := e.session
	streams := s.vhost.streamsWhere(func(name string) bool { return strings.HasPrefix(name, e.Stream) || name == UnroutableStream })
	streams = slices.DeleteFunc(streams, func(q *Queue) bool { return e.byLog[q.logs[0]] == nil && !e.reaches(q.Name) })
	slices.SortFunc(streams, func(x, y *Queue) int { return cmp.Compare(x.Name, y.Name) })
	if e.Stream != "" && len(e.targets) == 0 && !slices.ContainsFunc(streams, func(q *Queue) bool { return q.Name != UnroutableStream }) {
		// A mistyped name must not pass for a stream with nothing to erase.
		if _, err := s.stream(auth.Configure, e.Stream); err != nil {
			return err
		}
	}
	for _, q := range streams {
		if e.byLog[q.logs[0]] == nil {
			if err := cmp.Or(s.require(auth.Configure, queueKind, q.Name), s.require(auth.Read, queueKind, q.Name)); err != nil {
				return err
			}
			e.addTarget(&eraseTarget{queue: q, log: q.logs[0], name: q.Name, holdsLetters: q.Name != e.Stream})
		}
		for group, log := range q.redriveLogs() {
			if e.byLog[log] == nil {
				e.addTarget(&eraseTarget{queue: q, log: log, name: q.deadStreamName(group), holdsLetters: true})
			}
		}
	}
	return nil
}

// streamsWhere returns the streams whose names pass a test, which must be quick.
func (v *VHost) streamsWhere(wanted func(name string) bool) (streams []*Queue) {
	v.mu.RLock()
	defer v.mu.RUnlock()
	for name, q := range v.queues {
		if wanted(name) && q.IsStream() {
			streams = append(streams, q)
		}
	}
	return streams
}

func (e *eraser) addTarget(t *eraseTarget) {
	e.targets, e.byLog[t.log] = append(e.targets, t), t
}

// unreadRanges returns the offsets that this round must read in the target.
func (e *eraser) unreadRanges(t *eraseTarget) (ranges []stream.Range) {
	end := t.end
	if !t.holdsLetters && e.Before != nil {
		end = min(end, *e.Before)
	}
	if t.position >= end {
		return nil
	}
	if t.holdsLetters || e.Offsets == nil {
		return []stream.Range{{First: t.position, End: end}}
	}
	for _, offset := range e.Offsets {
		switch last := len(ranges) - 1; {
		case offset < t.position || offset >= end:
		case last >= 0 && ranges[last].End >= offset:
			ranges[last].End = offset + 1
		default:
			ranges = append(ranges, stream.Range{First: offset, End: offset + 1})
		}
	}
	return ranges
}

// wants applies the conditions on offsets to a letter. Other messages meet them by where they are read.
func (e *eraser) wants(t *eraseTarget, m *stream.Message) bool {
	if !t.holdsLetters || !e.goesByOffset() {
		return true
	}
	offset, found := offsetInOrigin(e.Stream, t.name, m.Head)
	if !found {
		return false
	}
	_, listed := slices.BinarySearch(e.Offsets, offset)
	return (listed || e.Offsets == nil) && (e.Before == nil || offset < *e.Before)
}

// countLive leaves out the redriven letters that are settled, and only wait for their space to be freed.
func (t *eraseTarget) countLive(offsets []int64) int64 {
	if t.log.Options().Consumed {
		for _, group := range t.log.Groups() {
			offsets = slices.DeleteFunc(offsets, group.Settled)
		}
	}
	return int64(len(offsets))
}
