package connection

import (
	"cmp"
	"sync/atomic"

	"github.com/runnel/runnel/amqp/internal/broker"
	"github.com/runnel/runnel/amqp/internal/wire"
	"github.com/runnel/runnel/stream"
)

// deliveryOverheadBytes is a generous guess at the frames around a message.
const deliveryOverheadBytes = 512

// subscription joins a broker's consumer to a channel. But for scheduled and aborted, it is
// guarded by Connection.consumers.
type subscription struct {
	channel  *channel
	options  broker.ConsumerOptions
	consumer broker.Consumer
	// active is set from consume-ok until the cancel.
	active bool
	// marked is set once a marker has told the client of the end, in place of basic.cancel.
	marked bool
	// bytes is its part of the account's State, which lasts while it is active or has blocks of unacked deliveries.
	bytes, blocks int64
	// scheduled is set while the writer has it in a list.
	scheduled atomic.Bool
	// aborted is why the broker wants the channel closed, or nil.
	aborted atomic.Pointer[exception]
	// send is the method of that name, kept so that passing it does not allocate.
	send func(*broker.Delivery) bool
	// full and err say why it declined a delivery.
	full bool
	err  error
}

func (ch *channel) newSubscription(options broker.ConsumerOptions) *subscription {
	s := &subscription{channel: ch, options: options}
	s.options.Channel, s.options.Window, s.options.Wake, s.send = ch.number, &ch.window, s.wake, s.deliver
	s.options.Abort = s.abort
	return s
}

// abort has the writer close the channel. Any goroutine may call it.
func (s *subscription) abort(err error) {
	s.aborted.Store(asException(err))
	s.wake()
}

// wake has the writer serve the subscription. Any goroutine may call it.
func (s *subscription) wake() {
	w := &s.channel.connection.writer
	added := w.schedule(s)
	if added {
		w.wake()
	}
}

// serve gives the consumer one turn, and reports whether the writer's output is
// full. The caller holds the lock of the consumers.
func (s *subscription) serve() (full bool) {
	c := s.channel.connection
	s.scheduled.Store(false)
	if e := s.aborted.Load(); e != nil && !s.channel.closing.Load() && c.alive.Err() == nil {
		s.closeFor(e)
	}
	if !s.active || c.alive.Err() != nil {
		return false
	}
	s.full = false
	progress, err := s.consumer.Deliver(s.send)
	err = cmp.Or(err, s.endTurn())
	switch {
	case err != nil:
		s.closeFor(asException(err))
	case progress == stream.Stopped:
		c.writer.schedule(s)
	case progress == stream.Yielded:
		s.setAside(&c.writer.scanning)
	case progress == stream.Finished && c.consumers.answering && !s.marked: // a marker is sent once, and no cancel follows it
		s.setAside(&c.consumers.ended)
	case progress == stream.Finished:
		c.consumers.unlockFor(s.cancel)
		// A client that asked for an end expects to hear of it, whatever it announced.
		if !s.marked && (c.terms.hearsCancel || s.bounded()) {
			c.writer.gathered.append(s.channel.number, &wire.BasicCancel{ConsumerTag: s.options.Tag, NoWait: true})
		}
	}
	return s.full
}

// setAside puts the subscription in a list, unless it has just been scheduled again.
func (s *subscription) setAside(list *[]*subscription) {
	wasScheduled := s.scheduled.Swap(true)
	if !wasScheduled {
		*list = append(*list, s)
	}
}

// closeFor closes the channel or the connection, as the failure of a delivery requires.
func (s *subscription) closeFor(e *exception) {
	c := s.channel.connection
	if e.code.closesConnection() {
		c.Interrupt(e)
		return
	}
	c.consumers.unlockFor(func() { s.channel.closeWith(e) })
	c.writer.wake()
}

// endTurn accounts for the deliveries so far, and returns why they must close the channel, if they must.
func (s *subscription) endTurn() error {
	s.channel.unacked.show()
	if s.err != nil {
		return s.err
	}
	covered := s.channel.connection.account.State.Cover()
	if !covered {
		return errStateLimit(preconditionFailed, "ack sooner, or lower the prefetch")
	}
	return nil
}

func (s *subscription) releaseIfUnused() {
	if !s.active && s.blocks == 0 {
		s.channel.connection.account.State.Give(s.bytes)
		s.bytes = 0
	}
}

func (s *subscription) bounded() bool {
	return s.options.Arguments["x-stream-until"] != nil || s.options.Arguments["x-stream-limit"] != nil
}

// deliver appends a delivery, if there is room. There always is for the first.
func (s *subscription) deliver(d *broker.Delivery) bool {
	ch, w := s.channel, &s.channel.connection.writer
	out := &w.gathered
	start := len(out.bytes)
	s.full = start > 0 && start+len(d.Head)+len(d.Body)+deliveryOverheadBytes > w.limit || len(out.bodies) > 0
	if s.full {
		return false
	}
	out.bytes = wire.Envelope(d.Head).AppendDeliver(out.bytes, ch.number, s.options.Tag, ch.deliveryTag+1, d.Redelivered)
	return s.appendContent(out, start, d)
}

// appendContent completes the delivery whose method begins at start, or takes that back.
func (s *subscription) appendContent(out *output, start int, d *broker.Delivery) bool {
	ch, c := s.channel, s.channel.connection
	headerStart := len(out.bytes)
	out.bytes = wire.AppendContentHeader(out.bytes, ch.number, d.BodySize(), wire.Envelope(d.Head).Properties(), d.Headers)
	if needed := len(out.bytes) - headerStart; needed > c.terms.frameMax {
		out.bytes = out.bytes[:start]
		s.err = contentTooLarge.errorf("the properties at offset %d need a frame-max of %d, and this connection has %d (queue '%s')",
			d.Offset, needed, c.terms.frameMax, s.options.Queue)
		return false
	}
	if d.Large() {
		out.bodies = append(out.bodies, pendingBody{len(out.bytes), ch.number, d.OpenBody(), s.options.Queue})
	}
	if len(d.Body) > stream.LargeBody { // a direct reply, which is not in the store to be read in parts
		c.countUnsent(out, len(d.Body))
	}
	out.bytes = wire.AppendBody(out.bytes, ch.number, d.Body, c.terms.frameMax)
	ch.deliveryTag++
	s.marked = d.EndMarker
	if !s.options.NoAck {
		ch.unacked.add(ch.deliveryTag, s, d.Receipt)
	}
	return true
}

// cancel ends deliveries, which are paused for it. What it holds can still be settled.
func (s *subscription) cancel() {
	ch := s.channel
	s.active = false
	delete(ch.subscriptions, s.options.Tag)
	ch.consumerCount.Add(-1)
	ch.connection.consumers.count--
	s.releaseIfUnused()
	s.consumer.Cancel()
	ch.scheduleSharers() // it may have given back some of the channel's window
}

func (ch *channel) cancelAll() {
	ch.window.Close()
	for _, s := range ch.subscriptions {
		s.cancel()
	}
}

// scheduleSharers gives a turn to every consumer, if they share a window.
func (ch *channel) scheduleSharers() {
	if ch.window.Limit.Load() > 0 {
		ch.scheduleAll()
	}
}

func (ch *channel) scheduleAll() {
	for _, s := range ch.subscriptions {
		ch.connection.writer.schedule(s)
	}
}
