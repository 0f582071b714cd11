package broker

import (
	"cmp"
	"errors"
	"math"
	"sync/atomic"
	"time"

	"github.com/runnel/runnel/amqp/internal/amqp10"
	"github.com/runnel/runnel/amqp/internal/argument"
	"github.com/runnel/runnel/stream"
)

// clockCheckInterval is the longest that anything waits for a time on the
// store's clock without looking at it again, since that clock may step.
const clockCheckInterval = time.Second

// cursorConsumer is a plain consumer of a stream: a cursor and a count of credit.
type cursorConsumer struct {
	queue      *Queue
	options    *ConsumerOptions
	cursor     *stream.Cursor
	timestamps bool
	credit     int64
	// starved is set while a message is known to wait for credit, so more are no news.
	starved atomic.Bool
	// delivered numbers the receipts, so that they follow one another whatever a filter skips.
	delivered int64
	// remaining counts down to x-stream-limit.
	remaining int64
	// until is the time that bounds it, if any, and alarm wakes it then.
	until    time.Time
	alarm    *time.Timer
	watcher  *stream.Watcher
	delivery Delivery

	// visit and takeNext are the methods deliverFirst and deliverNext, kept so that passing them does not allocate.
	visit    func(*stream.Message) bool
	takeNext func(head, body []byte) bool
	// send is set during Deliver. Following is the message that deliverNext shows to it, which has no size or time.
	send      func(*Delivery) bool
	following stream.Message
}

func (q *Queue) consumeByCursor(options *ConsumerOptions, reading argument.Reading) (*cursorConsumer, error) {
	c := &cursorConsumer{
		queue: q, options: options, timestamps: reading.Timestamps,
		credit: options.Prefetch, remaining: cmp.Or(reading.Limit, math.MaxInt64),
	}
	c.visit, c.takeNext = c.deliverFirst, c.deliverNext
	var err error
	c.cursor, err = q.newCursor(reading)
	if err != nil {
		return nil, err
	}
	if reading.Until != nil {
		c.until = reading.Until.Time
	}
	if err := q.addConsumer(options, func() error { return nil }); err != nil {
		return nil, err
	}
	c.watcher = q.logs[0].WatchSelected(reading.Filter, c.logChanged)
	c.cursor.Follow(c.watcher)
	return c, nil
}

func (c *cursorConsumer) logChanged() {
	if !c.starved.Load() || c.queue.logs[0].Deleted() {
		c.options.Wake()
	}
}

func (q *Queue) newCursor(reading argument.Reading) (*stream.Cursor, error) {
	log := q.logs[0]
	from, err := locate(log, reading.Start)
	if err != nil {
		return nil, err
	}
	options := stream.CursorOptions{From: from, Last: reading.Last, Selection: q.selection(reading.Filter)}
	if until := reading.Until; until != nil {
		options.Until = &stream.Bound{Offset: until.Offset, Time: until.Time}
		if until.Anchor == argument.AtEnd {
			held, err := log.Stats()
			options.Until.Offset = held.Next
			if err != nil {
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

func (c *cursorConsumer) Deliver(send func(*Delivery) bool) (stream.Progress, error) {
	before := c.remaining
	c.send = send
	// Even with no credit it reads, to learn of its end or of the stream's deletion.
	progress, err := c.cursor.ReadBursts(c.visit, c.takeNext)
	c.send, c.following = nil, stream.Message{} // which points into the store's memory
	c.queue.countDelivered(before - c.remaining)
	switch {
	case errors.Is(err, stream.ErrDeleted) || c.remaining == 0:
		return stream.Finished, nil
	case progress == stream.Stopped && c.credit == 0:
		progress = stream.CaughtUp
		c.starved.Store(true)
	case progress == stream.CaughtUp && !c.until.IsZero():
		c.setAlarm()
	}
	return progress, c.queue.explain(err)
}

// deliverFirst sends a message, if there is credit for it.
func (c *cursorConsumer) deliverFirst(m *stream.Message) bool {
	if c.credit == 0 || c.remaining == 0 {
		return false
	}
	d := &c.delivery
	d.show(c.queue, m)
	d.Headers = appendStreamHeaders(d.Headers[:0], m, c.timestamps)
	c.following.Offset = m.Offset + 1
	return c.sendDelivery()
}

// deliverNext sends the message after the last, unless it needs its time or converting. This case decides the speed of a replay.
func (c *cursorConsumer) deliverNext(head, body []byte) bool {
	if c.credit == 0 || c.remaining == 0 || c.timestamps || amqp10.IsStored(head) {
		return false
	}
	d, m := &c.delivery, &c.following
	m.Head, m.Body = head, body
	d.Message, d.Headers = m, d.Headers[:0].AppendInteger(offsetHeader, m.Offset)
	sent := c.sendDelivery()
	m.Offset++
	return sent
}

func (c *cursorConsumer) sendDelivery() bool {
	c.delivery.Receipt = Receipt{offset: c.delivered}
	if !c.send(&c.delivery) {
		return false
	}
	c.delivered++
	c.credit--
	c.remaining--
	return true
}

func (c *cursorConsumer) setAlarm() {
	wait := max(time.Millisecond, min(c.until.Sub(c.queue.vhost.broker.store.Now()), clockCheckInterval))
	if c.alarm == nil {
		c.alarm = time.AfterFunc(wait, c.options.Wake)
	} else {
		c.alarm.Reset(wait)
	}
}

func (c *cursorConsumer) Settle(_ Receipt, count int64, outcome Outcome) {
	c.starved.Store(false)
	c.credit += count
	if outcome == Acked {
		c.queue.countAcked(count)
	}
}

func (c *cursorConsumer) Cancel() {
	c.watcher.Stop()
	if c.alarm != nil {
		c.alarm.Stop()
	}
	c.queue.removeConsumer(c.options)
}
