package broker

import (
	"github.com/runnel/runnel/amqp/internal/argument"
	"github.com/runnel/runnel/filter"
	"github.com/runnel/runnel/stream"
)

// SubscriptionOptions describe a consumer of the stream protocol. They must not change once it has started.
type SubscriptionOptions struct {
	// ConsumerOptions list it with the stream's other consumers. Its Wake says that a Feed may have more.
	ConsumerOptions
	// Filter is nil to match everything.
	Filter filter.Filter
	// Gone is called once the stream is deleted. It must not block or call the broker.
	Gone func()
}

// Subscription is a consumer that gets messages as they are stored, settles
// none, and may start again anywhere. Its methods are safe for concurrent use.
type Subscription struct {
	queue   *Queue
	options *SubscriptionOptions
	watcher *stream.Watcher
	// group is set for a single active consumer, with the function that tells it its turn. Queue.mu guards both.
	group *activeGroup
	tell  func(active bool)
}

// Subscribe starts a subscription, which must be cancelled, once.
func (s *Session) Subscribe(options *SubscriptionOptions) (*Subscription, error) {
	options.Session = s
	q, err := s.Stream(options.Queue)
	if err != nil {
		return nil, err
	}
	if err := q.addConsumer(&options.ConsumerOptions, func() error { return nil }); err != nil {
		return nil, err
	}
	return &Subscription{queue: q, options: options, watcher: q.watch(options.Filter, options.Wake, options.Gone)}, nil
}

// watch calls grown when a stream has more that the filter may select, and gone once it is deleted, even if it already is.
func (q *Queue) watch(wanted filter.Filter, grown, gone func()) *stream.Watcher {
	log := q.logs[0]
	watcher := log.WatchSelected(wanted, func() {
		if log.Deleted() {
			gone()
		} else {
			grown()
		}
	})
	if log.Deleted() {
		gone()
	}
	return watcher
}

// Gone reports whether the stream has been deleted.
func (s *Subscription) Gone() bool { return s.queue.logs[0].Deleted() }

// Cancel ends the subscription. A feed that is being read meanwhile comes to no harm.
func (s *Subscription) Cancel() {
	s.watcher.Stop()
	s.leave()
	s.queue.removeConsumer(&s.options.ConsumerOptions)
}

// Span is the oldest and newest offsets that a stream holds, or -1 for both, and the offset that it gives next.
type Span struct{ Oldest, Newest, Next int64 }

// Span returns the stream's span.
func (q *Queue) Span() (Span, error) {
	held, err := q.logs[0].Stats()
	if err != nil || held.Messages == 0 {
		return Span{-1, -1, held.Next}, q.explain(err)
	}
	newest, err := q.logs[0].Newest()
	return Span{held.First, newest, max(held.Next, newest+1)}, q.explain(err)
}

// Reached is where a feed at the position has in effect got to, since it is not woken for messages that it would pass over.
func (s *Subscription) Reached(position int64) int64 { return s.watcher.Next(position) }

// Queue is the stream.
func (s *Subscription) Queue() *Queue { return s.queue }

// A client pays more for a chunk than for a few messages that it drops, so a
// filtered feed fills the short gaps between matches.
const (
	// maxGapMessages and maxGapBytes bound a gap that is filled.
	maxGapMessages = 16
	maxGapBytes    = 8 << 10
	// maxDenseMisses in a row send a feed back to skipping by summaries.
	maxDenseMisses = 256
)

// Feed reads a subscription's messages from some position on. It is not safe for concurrent use.
type Feed struct {
	// Filler is set while the message that is shown does not match. It follows a
	// match or another filler, and is worth sending only if a match follows it.
	Filler bool

	queue     *Queue
	selection stream.Selection
	cursor    *stream.Cursor
	watcher   *stream.Watcher
	// dense is set while the cursor shows every message, and the feed applies the filter.
	dense bool
	// lastMatch is the offset of the latest match, and gapBytes the size of what has followed it.
	lastMatch, gapBytes int64
}

// Open returns a feed.
func (s *Subscription) Open(position argument.Position) (*Feed, error) {
	q := s.queue
	from, err := locate(q.logs[0], position)
	if err != nil {
		return nil, q.explain(err)
	}
	f := &Feed{queue: q, watcher: s.watcher, selection: q.selection(s.options.Filter), lastMatch: -maxDenseMisses}
	return f, f.MoveTo(from)
}

// Position is the offset from which the feed will read next.
func (f *Feed) Position() int64 { return f.cursor.Position() }

// MoveTo makes that offset the next to be read.
func (f *Feed) MoveTo(offset int64) (err error) {
	options := stream.CursorOptions{From: offset}
	if !f.dense {
		options.Selection = f.selection
	}
	f.cursor, err = f.queue.logs[0].NewCursor(options)
	if err == nil && !f.dense {
		f.cursor.Follow(f.watcher)
	}
	return f.queue.explain(err)
}

// Read shows messages to visit and takeNext, as stream.Cursor.ReadBursts does. Only a filtered feed
// yields, since the visitor sees all the work of any other. Unless that was asked for, its next Read is part of a long scan.
func (f *Feed) Read(visit func(*stream.Message) bool, takeNext func(head, body []byte) bool) (progress stream.Progress, err error) {
	if f.selection.Filter != nil {
		progress, err = f.readFiltered(visit)
		return progress, f.queue.explain(err)
	}
	for progress = stream.Yielded; progress == stream.Yielded && err == nil; {
		progress, err = f.cursor.ReadBursts(visit, takeNext)
	}
	return progress, f.queue.explain(err)
}

func (f *Feed) readFiltered(visit func(*stream.Message) bool) (stream.Progress, error) {
	switching := false
	progress, err := f.cursor.Read(func(m *stream.Message) bool {
		gap := m.Offset - f.lastMatch - 1
		f.Filler = f.dense && !f.selection.Filter.Match(f.selection.Fields(m.Head))
		switching = f.Filler && gap >= maxDenseMisses || !f.dense && gap > 0 && gap <= maxGapMessages
		switch {
		case switching:
			return false
		case f.Filler:
			f.gapBytes += m.Size
			return gap >= maxGapMessages || f.gapBytes > maxGapBytes || visit(m)
		case !visit(m):
			return false
		}
		f.lastMatch, f.gapBytes = m.Offset, 0
		return true
	})
	if switching && err == nil {
		f.dense = !f.dense
		err = f.MoveTo(f.Position())
	}
	return progress, err
}

// Yield is stream.Cursor.Yield, for a feed that is skipping what does not match.
func (f *Feed) Yield() {
	if f.Filtered() && !f.dense {
		f.cursor.Yield()
	}
}

// Committed returns the highest offset that may be read.
func (f *Feed) Committed() (int64, error) {
	held, err := f.queue.logs[0].Stats()
	return held.Next - 1, f.queue.explain(err)
}

// CountDelivered counts messages that have been sent.
func (f *Feed) CountDelivered(count int64) { f.queue.countDelivered(count) }

// Filtered reports whether the feed passes over any messages.
func (f *Feed) Filtered() bool { return f.selection.Filter != nil }
