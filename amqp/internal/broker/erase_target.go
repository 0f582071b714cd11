package broker

import (
	"cmp"
	"iter"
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
	// source is the dead stream that has those originals, or nil if the named stream has.
	source *eraseTarget
	// matched are the letters found in it by offset, in order. It may become a source after it is read.
	matched []int64
	// isSource is set if it is another's source. What is found in it is then postponed to the end.
	isSource  bool
	postponed []matches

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

// origins yields each name of which this one may be a dead stream, the longest first.
func origins(name string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for end := len(name) - len(deadInfix); end > 0; end-- {
			if strings.HasPrefix(name[end:], deadInfix) && !yield(name[:end]) {
				return
			}
		}
	}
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
	for origin := range origins(name) {
		if e.names(origin) {
			return true
		}
	}
	return false
}

func (e *Erasure) goesByOffset() bool { return e.Offsets != nil || e.Before != nil }

// findTargets adds the logs that are not yet known, each after its source.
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
		own := e.byLog[q.logs[0]]
		if own == nil {
			if err := cmp.Or(s.require(auth.Configure, queueKind, q.Name), s.require(auth.Read, queueKind, q.Name)); err != nil {
				return err
			}
			own = &eraseTarget{queue: q, log: q.logs[0], name: q.Name, holdsLetters: q.Name != e.Stream}
			e.addTarget(own, e.findSource(q.Name))
		}
		for group, log := range q.redriveLogs() {
			if e.byLog[log] == nil {
				e.addTarget(&eraseTarget{queue: q, log: log, name: q.deadStreamName(group), holdsLetters: true}, own)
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

// findSource returns the target whose dead stream that is, if there is one.
func (e *eraser) findSource(name string) *eraseTarget {
	for origin := range origins(name) {
		if q, err := e.session.vhost.Queue(origin); err == nil && q.IsStream() {
			return e.byLog[q.logs[0]]
		}
	}
	return nil
}

func (e *eraser) addTarget(t, source *eraseTarget) {
	if source != nil && source.holdsLetters && e.goesByOffset() {
		t.source = source
		source.isSource = true
	}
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
	offset, isLetter := originalOffset(m.Head)
	if !isLetter {
		return false
	}
	if t.source != nil {
		_, matched := slices.BinarySearch(t.source.matched, offset)
		return matched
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
