package broker

import (
	"cmp"
	"sync/atomic"
	"time"

	"github.com/runnel/runnel/amqp/internal/argument"
	"github.com/runnel/runnel/amqp/internal/auth"
	"github.com/runnel/runnel/amqp/internal/refusal"
	"github.com/runnel/runnel/amqp/internal/wire"
	"github.com/runnel/runnel/stream"
)

// The headers that the server sets on a delivery.
const (
	offsetHeader        = "x-stream-offset"
	timestampHeader     = "x-stream-timestamp"
	deliveryCountHeader = "x-delivery-count"
)

// Consumer is a source of deliveries. It runs on its owner's goroutines, and no
// two of its methods may be called at once.
type Consumer interface {
	// Deliver shows deliveries to send until it declines one. Send must not block
	// or call the broker. After CaughtUp, wait for Wake or a Settle; after
	// Stopped or Yielded, call again; after Finished, Cancel.
	Deliver(send func(*Delivery) bool) (stream.Progress, error)
	// Settle ends count deliveries whose receipts follow one another. It may be
	// called after Cancel.
	Settle(first Receipt, count int64, outcome Outcome)
	// Cancel ends deliveries.
	Cancel()
}

// Outcome is how a delivery ended.
type Outcome uint8

// The outcomes.
const (
	Acked Outcome = iota
	// Requeued and Rejected are a nack with and without requeue.
	Requeued
	Rejected
	// Released is for what a channel held when it ended or recovered.
	Released
	// Crashed is for the oldest that a consumer held when its connection broke.
	Crashed
)

// Delivery is a message on its way to a consumer. It is valid only during the call that shows it.
type Delivery struct {
	// Message has a wire.Envelope of AMQP 0-9-1 as its Head.
	*stream.Message
	Redelivered bool
	// Headers replace any published ones of the same names.
	Headers wire.Headers
	Receipt Receipt
	// EndMarker is set for the empty delivery that tells the client that the consumer has finished.
	EndMarker bool

	// converted holds a message that came in AMQP 1.0.
	converted *stream.Message
}

// Receipt identifies a delivery to its consumer.
type Receipt struct {
	lane   *lane
	offset int64
	// serial counts its member's messages, and so tells apart two deliveries of one.
	serial int64
}

// Plus returns the receipt that comes count places later.
func (r Receipt) Plus(count int64) Receipt {
	r.offset += count
	if r.lane != nil { // Plain consumers have no serials.
		r.serial += count
	}
	return r
}

// Window is what the consumers of a channel share: a limit on unacked deliveries, and their end.
type Window struct {
	// Limit is 0 for none. Whoever raises it must call each consumer's Deliver.
	Limit atomic.Int64
	// Prefetch is the latest limit for each consumer, and is raised likewise.
	Prefetch atomic.Int64

	used   atomic.Int64
	closed atomic.Bool
}

// Close says that the consumers are about to be cancelled, and to release all that they hold.
func (w *Window) Close() {
	w.Limit.Store(0)
	w.closed.Store(true)
}

// checkWindow refuses a global prefetch, which as in RabbitMQ only classic queues obey.
func (q *Queue) checkWindow(w *Window) error {
	if q.Type() != argument.Classic && w.Limit.Load() > 0 {
		return refusal.Unsupported.Errorf("%s does not support global qos: send basic.qos with global false", q.label())
	}
	return nil
}

func (w *Window) take() bool {
	if used, limit := w.used.Add(1), w.Limit.Load(); limit > 0 && used > limit {
		w.used.Add(-1)
		return false
	}
	return true
}

// ConsumerOptions describe a consumer. They must not change once it has started.
type ConsumerOptions struct {
	Queue, Tag       string
	NoAck, Exclusive bool
	// Prefetch is 0 for no limit.
	Prefetch int64
	// Adjustable makes a member of a queue or a group obey the Window's Prefetch instead.
	Adjustable bool
	// Window must not be nil.
	Window    *Window
	Arguments wire.Table
	// Wake says that Deliver may have something new. It must not block or call the broker.
	Wake func()
	// Abort asks for the channel to be closed with the error, even after Cancel. It has the
	// limits of Wake. If it is nil, the consumer of an ordinary queue never times out.
	Abort func(error)
	// Channel and Session are for those who list consumers. Consume sets Session.
	Channel uint16
	Session *Session

	// ownTimeout is the x-consumer-timeout of a member of a group, or 0.
	ownTimeout time.Duration
}

// memberLimit is how many deliveries a member may hold, or 0 for any number.
func (o *ConsumerOptions) memberLimit() int64 {
	switch {
	case o.NoAck:
		return 0
	case o.Adjustable:
		return o.Window.Prefetch.Load()
	}
	return o.Prefetch
}

// Consume starts a consumer.
func (s *Session) Consume(options *ConsumerOptions) (Consumer, error) {
	options.Session = s
	if err := s.MayConsume(options); err != nil {
		return nil, err
	}
	q, err := s.queue(auth.Read, options.Queue)
	if err != nil {
		return nil, err
	}
	var consumer Consumer
	if q.IsStream() {
		consumer, err = q.consumeStream(options)
	} else {
		consumer, err = q.backlog.consume(options)
	}
	return consumer, q.explain(err)
}

func (q *Queue) consumeStream(options *ConsumerOptions) (Consumer, error) {
	switch {
	case options.Prefetch == 0:
		return nil, refusal.Invalid.Errorf("consumer prefetch count is not set: send basic.qos with a count above 0 and global false before consuming from stream %s", q.label())
	case options.NoAck:
		return nil, refusal.Unsupported.Errorf("automatic acknowledgement not supported by stream %s", q.label())
	}
	reading, err := argument.ParseReading(options.Arguments, q.vhost.broker.store.Now())
	err = cmp.Or(err, q.checkWindow(options.Window))
	if err != nil {
		return nil, err
	}
	if reading.Group != nil {
		return q.joinGroup(options, reading)
	}
	marker, err := q.markerHeaders(&reading)
	if err != nil {
		return nil, err
	}
	var consumer Consumer
	if reading.Cursor != nil {
		consumer, err = q.resume(options, reading)
	} else {
		consumer, err = q.consumeByCursor(options, reading)
	}
	if err != nil {
		return nil, err
	}
	if marker != nil {
		consumer = markingConsumer{consumer, q, marker}
	}
	return consumer, nil
}

// addConsumer lists a consumer, if the queue still exists and join, called under its lock, succeeds.
func (q *Queue) addConsumer(options *ConsumerOptions, join func() error) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.deleted {
		return q.errGone()
	}
	if err := join(); err != nil {
		return err
	}
	if q.consumers == nil {
		q.consumers = map[*ConsumerOptions]struct{}{}
	}
	q.consumers[options] = struct{}{}
	q.noteActivity()
	return nil
}

// removeConsumer undoes addConsumer.
func (q *Queue) removeConsumer(options *ConsumerOptions) {
	q.mu.Lock()
	q.restartExpiry()
	_, enrolled := q.consumers[options]
	delete(q.consumers, options)
	q.noteActivity()
	last := enrolled && len(q.consumers) == 0
	q.mu.Unlock()
	if last && q.AutoDelete {
		q.deleteIf(func() bool { return true })
	}
}

func (q *Queue) countDelivered(count int64) {
	if count > 0 {
		q.delivered.Add(count)
		q.vhost.totals.delivered.Add(count)
		q.vhost.broker.Counters.Delivered.Add(count)
	}
}

func (q *Queue) countAcked(count int64) {
	q.acked.Add(count)
	q.vhost.totals.acked.Add(count)
	q.vhost.broker.Counters.Acked.Add(count)
}

// appendStreamHeaders appends the headers that place a message in its stream.
func appendStreamHeaders(headers wire.Headers, m *stream.Message, timestamps bool) wire.Headers {
	headers = headers.AppendInteger(offsetHeader, m.Offset)
	if timestamps {
		headers = headers.AppendInteger(timestampHeader, m.Time().UnixMilli())
	}
	return headers
}
