package broker

import (
	"cmp"
	"context"

	"github.com/runnel/runnel/filter"
	"github.com/runnel/runnel/stream"
)

const (
	// maxUnread is where counting stops. A sidebar shows no more than "999+".
	maxUnread = 1000
	// maxSummarized is how many of a stream's newest messages a summary with a filter examines.
	maxSummarized = 10_000
)

// SummaryQuery says whose unread messages to count, and which messages count.
type SummaryQuery struct {
	// Cursor is empty to count every message as unread.
	Cursor string
	// Filter is nil to match everything.
	Filter filter.Filter
}

// Summary is one line of a chat's sidebar.
type Summary struct {
	Next int64
	// Last is the newest match, or nil. The caller must close it.
	Last *Found
	// Cursor is the last offset that was read, or nil if there is no such cursor.
	Cursor *int64
	Unread int64
	// Partial is set if messages that were not examined could change Last or Unread.
	Partial bool
}

// Summarize describes a stream that the session may read.
func (s *Session) Summarize(ctx context.Context, streamName string, query SummaryQuery) (Summary, error) {
	q, err := s.Stream(streamName)
	if err != nil {
		return Summary{}, err
	}
	var cursor *int64
	if query.Cursor != "" {
		offset, found, err := s.Cursor(streamName, query.Cursor)
		if err != nil {
			return Summary{}, err
		}
		if found {
			cursor = &offset
		}
	}
	summary, err := q.summarize(ctx, cursor, query.Filter)
	if err != nil && summary.Last != nil {
		summary.Last.Close()
	}
	return summary, q.explain(err)
}

func (q *Queue) summarize(ctx context.Context, cursor *int64, wanted filter.Filter) (summary Summary, err error) {
	held, err := q.logs[0].Stats()
	if err != nil {
		return summary, err
	}
	summary.Next, summary.Cursor = held.Next, cursor
	examined := stream.Range{First: held.First, End: held.Next}
	if wanted != nil && held.Messages > maxSummarized {
		err = q.scan(ctx, examined, stream.CursorOptions{Last: maxSummarized}, func(m *stream.Message) bool {
			examined.First = m.Offset
			return false
		})
		if err != nil {
			return summary, err
		}
	}
	err = q.scan(ctx, examined, stream.CursorOptions{Last: 1, Selection: q.selection(wanted)}, func(m *stream.Message) bool {
		summary.Last = &Found{Offset: m.Offset, Time: m.Time(), Content: q.keep(m)}
		return false
	})
	if err != nil || summary.Last == nil {
		summary.Partial = examined.First > held.First
		return summary, err
	}

	from := held.First
	if cursor != nil {
		from = max(from, min(*cursor, held.Next)+1)
	}
	unread := stream.Range{First: max(from, examined.First), End: summary.Last.Offset + 1}
	if wanted == nil && held.Messages == held.Next-held.First {
		summary.Unread = min(max(0, unread.End-unread.First), maxUnread)
	} else if unread.First < unread.End {
		err = q.scan(ctx, unread, stream.CursorOptions{From: unread.First, Selection: q.selection(wanted)}, func(*stream.Message) bool {
			summary.Unread++
			return summary.Unread < maxUnread
		})
	}
	summary.Partial = from < examined.First && summary.Unread < maxUnread
	return summary, err
}

// scan shows the messages within a range to visit, until it declines one. A
// search backwards is given up once it has left the range.
func (q *Queue) scan(ctx context.Context, within stream.Range, options stream.CursorOptions, visit func(*stream.Message) bool) error {
	options.Until = &stream.Bound{Offset: within.End}
	cursor, err := q.logs[0].NewCursor(options)
	for yielded := false; err == nil; yielded = true {
		var progress stream.Progress
		progress, err = q.readShare(ctx, cursor, yielded, func(m *stream.Message) bool { return m.Offset >= within.First && visit(m) })
		if progress != stream.Yielded || cursor.Position() < within.First {
			break
		}
		err = cmp.Or(err, ctx.Err())
	}
	return err
}
