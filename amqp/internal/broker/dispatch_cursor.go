package broker

import (
	"cmp"
	"errors"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/runnel/runnel/amqp/internal/argument"
	"github.com/runnel/runnel/amqp/internal/wire"
	"github.com/runnel/runnel/filter"
	"github.com/runnel/runnel/stream"
)

// clockCheckInterval is the longest that anything waits for a time on the
// store's clock without looking at it again, since that clock may step.
const clockCheckInterval = time.Second

// follower is a plain consumer of a stream: a cursor and a count of credit.
type follower struct {
	queue      *Queue
	options    *ConsumerOptions
	cursor     *stream.Cursor
	timestamps bool
	credit     int64
	// starved is set while a message is known to wait for credit, so more are no news.
	starved atomic.Bool
	// remaining counts down to x-stream-limit.
	remaining int64
	// until is the time that bounds it, if any, and alarm wakes it then.
	until    time.Time
	alarm    *time.Timer
	unwatch  func()
	delivery Delivery
}

func (q *Queue) follow(options *ConsumerOptions, reading argument.Reading) (Consumer, error) {
	f := &follower{
		queue: q, options: options, timestamps: reading.Timestamps,
		credit: options.Prefetch, remaining: cmp.Or(reading.Limit, math.MaxInt64),
	}
	var err error
	if f.cursor, err = q.newCursor(reading); err != nil {
		return nil, err
	}
	if reading.Until != nil {
		f.until = reading.Until.Time
	}
	if err := q.enrol(options, func() error { return nil }); err != nil {
		return nil, err
	}
	f.unwatch = sync.OnceFunc(q.logs[0].Watch(f.logChanged))
	return f, nil
}

func (f *follower) logChanged() {
	if !f.starved.Load() || f.queue.logs[0].Deleted() {
		f.options.Wake()
	}
}

func selection(wanted filter.Filter) stream.Selection {
	if wanted == nil {
		return stream.Selection{}
	}
	return stream.Selection{Filter: wanted, Fields: new(wire.Fields).View}
}

func (q *Queue) newCursor(reading argument.Reading) (*stream.Cursor, error) {
	log := q.logs[0]
	from, err := locate(log, reading.Start)
	if err != nil {
		return nil, err
	}
	options := stream.CursorOptions{From: from, Last: reading.Last, Selection: selection(reading.Filter)}
	if until := reading.Until; until != nil {
		options.Until = &stream.Bound{Offset: until.Offset, Time: until.Time}
		if until.Anchor == argument.AtEnd {
			held, err := log.Stats()
			if options.Until.Offset = held.Next; err != nil {
				return nil, err
			}
		}
	}
	return log.NewCursor(options)
}

// locate returns the offset at which reading starts. It may be below the oldest.
func locate(log *stream.Log, position argument.Position) (int64, error) {
	switch position.Anchor {
	case argument.AtOffset:
		return min(position.Offset, log.End()), nil
	case argument.AtTime:
		return log.OffsetAt(position.Time)
	case argument.AtNewest:
		return log.Newest()
	default:
		return log.End(), nil
	}
}

func (f *follower) Deliver(send func(*Delivery) bool) (stream.Progress, error) {
	d, before := &f.delivery, f.remaining
	// Even with no credit it reads, to learn of its end or of the stream's deletion.
	progress, err := f.cursor.Read(func(m *stream.Message) bool {
		if f.credit == 0 || f.remaining == 0 {
			return false
		}
		d.Message, d.Headers = m, appendStreamHeaders(d.Headers[:0], m, f.timestamps)
		if !send(d) {
			return false
		}
		f.credit--
		f.remaining--
		return true
	})
	f.queue.countDelivered(before - f.remaining)
	switch {
	case errors.Is(err, stream.ErrDeleted) || f.remaining == 0:
		return stream.Finished, nil
	case progress == stream.Stopped && f.credit == 0:
		progress = stream.CaughtUp
		f.starved.Store(true)
	case progress == stream.CaughtUp && !f.until.IsZero():
		f.setAlarm()
	}
	return progress, f.queue.explain(err)
}

func (f *follower) setAlarm() {
	wait := max(time.Millisecond, min(f.until.Sub(f.queue.vhost.broker.store.Now()), clockCheckInterval))
	if f.alarm == nil {
		f.alarm = time.AfterFunc(wait, f.options.Wake)
	} else {
		f.alarm.Reset(wait)
	}
}

func (f *follower) Settle(_ Receipt, count int64, outcome Outcome) {
	f.starved.Store(false)
	if f.credit += count; outcome == Acked {
		f.queue.countAcked(count)
	}
}

func (f *follower) Cancel() {
	if f.unwatch(); f.alarm != nil {
		f.alarm.Stop()
	}
	f.queue.dismiss(f.options)
}
