package broker

import (
	"cmp"
	"context"
	"time"

	"github.com/runnel/runnel/amqp/internal/auth"
	"github.com/runnel/runnel/amqp/internal/refusal"
	"github.com/runnel/runnel/filter"
	"github.com/runnel/runnel/stream"
)

// maxBrowseBytes bounds the messages that a browse holds between two reads.
const maxBrowseBytes = 256 << 10

// Query selects messages of a stream, among those that it holds when the query starts.
type Query struct {
	// Offset and From both bound the start, and Before and To the end. A zero
	// time, and a nil Before, is no bound.
	Offset   int64
	Before   *int64
	From, To time.Time
	// Last, if positive, starts that many matches before the end instead.
	Last int64
	// Filter is nil to match everything.
	Filter filter.Filter
	Limit  int
}

// Found is a message that a query matched. It is valid during the visit that shows it.
type Found struct {
	Offset int64
	Time   time.Time
	*Content
}

// Stream finds a stream that the session may read.
func (s *Session) Stream(name string) (*Queue, error) { return s.stream(auth.Read, name) }

// stream finds a stream that the session may use with that right.
func (s *Session) stream(right auth.Right, name string) (*Queue, error) {
	q, err := s.queue(right, name)
	if err == nil && !q.IsStream() {
		return nil, refusal.NotFound.Errorf("%s is not a stream", q.label())
	}
	return q, err
}

// Oldest returns when a stream's oldest message arrived, or the zero time if it is empty.
func (q *Queue) Oldest() (arrived time.Time, err error) {
	cursor, err := q.logs[0].NewCursor(stream.CursorOptions{})
	if err == nil {
		_, err = cursor.Read(func(m *stream.Message) bool {
			arrived = m.Time()
			return false
		})
	}
	return arrived, q.explain(err)
}

// Browse shows a stream's matches to visit, oldest first; visit may block. If
// there is a match beyond the limit, it returns that one's offset.
func (q *Queue) Browse(ctx context.Context, query Query, visit func(Found) error) (next *int64, err error) {
	cursor, from, err := q.cursorFor(query)
	for progress := stream.Stopped; err == nil && next == nil && progress != stream.Finished && progress != stream.CaughtUp; {
		var found []Found
		size := 0
		progress, err = q.readShare(ctx, cursor, progress == stream.Yielded, func(m *stream.Message) bool {
			switch {
			case m.Offset < from: // counting back from the end knows no other start
				return true
			case query.Limit == 0:
				next = new(m.Offset)
				return false
			case size >= maxBrowseBytes:
				return false
			}
			found = append(found, Found{Offset: m.Offset, Time: m.Time(), Content: q.keep(m)})
			size, query.Limit = size+len(m.Head)+m.BodySize(), query.Limit-1
			return true
		})
		for _, each := range found {
			if err == nil {
				err = visit(each)
			}
			each.Close()
		}
		err = cmp.Or(err, ctx.Err())
	}
	return next, q.explain(err)
}

// readShare reads once. A long scan waits for its turn first.
func (q *Queue) readShare(ctx context.Context, cursor *stream.Cursor, scanning bool, visit func(*stream.Message) bool) (stream.Progress, error) {
	b := q.vhost.broker
	hasTurn := scanning && b.BeginScan(ctx)
	if hasTurn {
		defer b.EndScan()
	}
	return cursor.Read(visit)
}

func (q *Queue) cursorFor(query Query) (_ *stream.Cursor, from int64, err error) {
	log := q.logs[0]
	held, err := log.Stats()
	from, end := query.Offset, held.Next
	if query.Before != nil {
		end = min(end, *query.Before)
	}
	if err == nil && !query.From.IsZero() {
		from, err = log.OffsetAt(query.From)
		from = max(from, query.Offset)
	}
	if err == nil && !query.To.IsZero() {
		var to int64
		to, err = log.OffsetAt(query.To)
		end = min(end, to)
	}
	if err != nil {
		return nil, 0, err
	}
	cursor, err := log.NewCursor(stream.CursorOptions{From: from, Last: query.Last, Until: &stream.Bound{Offset: end}, Selection: q.selection(query.Filter)})
	return cursor, from, err
}
