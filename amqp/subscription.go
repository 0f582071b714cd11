package amqp

import (
	"sync/atomic"

	"github.com/runnel/runnel/amqp/internal/broker"
	"github.com/runnel/runnel/amqp/internal/wire"
	"github.com/runnel/runnel/stream"
)

// deliveryOverheadBytes is a generous guess at the frames around a message.
const deliveryOverheadBytes = 512

// subscription joins a broker's consumer to a channel. But for scheduled, it is
// under the connection's lock.
type subscription struct {
	channel  *channel
	options  broker.ConsumerOptions
	consumer broker.Consumer
	// active is set from consume-ok until the cancel.
	active bool
	// bytes is its part of the connection's footprint, which lasts while it is active or has runs in the ledger.
	bytes, runs int64
	// scheduled is set while the writer has it in a list.
	scheduled atomic.Bool
	// send is the method of that name, kept so that passing it does not allocate.
	send func(*broker.Delivery) bool
	// full and err say why it declined a delivery.
	full bool
	err  error
}

func (ch *channel) newSubscription(options broker.ConsumerOptions) *subscription {
	s := &subscription{channel: ch, options: options}
	s.options.Channel, s.options.Window, s.options.Wake, s.send = ch.number, &ch.window, s.wake, s.deliver
	return s
}

// wake has the writer serve the subscription. Any goroutine may call it.
func (s *subscription) wake() {
	if w := &s.channel.connection.writer; w.schedule(s) {
		w.wake()
	}
}

// serve gives the consumer one turn, and reports whether the output is full.
func (s *subscription) serve() (full bool) {
	ch, c := s.channel, s.channel.connection
	if s.scheduled.Store(false); !s.active || c.alive.Err() != nil {
		return false
	}
	s.full = false
	progress, err := s.consumer.Deliver(s.send)
	if err == nil {
		err = s.failure()
	}
	switch {
	case err != nil:
		if e := asException(err); e.code.closesConnection() {
			c.interrupt(e)
		} else {
			ch.fail(e)
		}
	case progress == stream.Stopped:
		c.writer.schedule(s)
	case progress == stream.Yielded && !s.scheduled.Swap(true):
		c.writer.scanning = append(c.writer.scanning, s)
	case progress == stream.Finished:
		// A client that asked for an end expects to hear of it, whatever it announced.
		if s.cancel(); c.terms.hearsCancel || s.bounded() {
			c.output.append(ch.number, &wire.BasicCancel{ConsumerTag: s.options.Tag, NoWait: true})
		}
	}
	return s.full
}

// failure is why the deliveries so far must close the channel, if they must.
func (s *subscription) failure() error {
	if s.err == nil && !s.channel.connection.footprint.check() {
		return errFootprint(preconditionFailed, "ack sooner, or lower the prefetch")
	}
	return s.err
}

func (s *subscription) releaseIfUnused() {
	if !s.active && s.runs == 0 {
		s.channel.connection.footprint.give(s.bytes)
		s.bytes = 0
	}
}

func (s *subscription) bounded() bool {
	return s.options.Arguments["x-stream-until"] != nil || s.options.Arguments["x-stream-limit"] != nil
}

// deliver appends a delivery, if there is room. There always is for the first.
func (s *subscription) deliver(d *broker.Delivery) bool {
	ch, c := s.channel, s.channel.connection
	start := len(c.output.bytes)
	if s.full = start > 0 && start+len(d.Head)+len(d.Body)+deliveryOverheadBytes > c.writer.limit || len(c.output.bodies) > 0; s.full {
		return false
	}
	c.output.bytes = wire.Envelope(d.Head).AppendDeliver(c.output.bytes, ch.number, s.options.Tag, ch.deliveryTag+1, d.Redelivered)
	return s.appendContent(start, d)
}

// appendContent completes the delivery whose method begins at start, or takes that back.
func (s *subscription) appendContent(start int, d *broker.Delivery) bool {
	ch, c := s.channel, s.channel.connection
	headerStart := len(c.output.bytes)
	out := wire.AppendContentHeader(c.output.bytes, ch.number, d.BodySize(), wire.Envelope(d.Head).Properties(), d.Headers)
	if needed := len(out) - headerStart; needed > c.terms.frameMax {
		c.output.bytes = out[:start]
		s.err = contentTooLarge.errorf("the properties at offset %d need a frame-max of %d, and this connection has %d (queue '%s')",
			d.Offset, needed, c.terms.frameMax, s.options.Queue)
		return false
	}
	if len(d.Body) > stream.LargeBody { // a direct reply, which is not in the store to be read in parts
		out = c.countUnsent(out, len(d.Body))
	}
	if c.output.bytes = wire.AppendBody(out, ch.number, d.Body, c.terms.frameMax); d.Large() {
		c.output.bodies = append(c.output.bodies, pendingBody{len(out), ch.number, d.OpenBody(), s.options.Queue})
	}
	if ch.deliveryTag++; !s.options.NoAck {
		ch.ledger.add(ch.deliveryTag, s, d.Receipt)
	}
	return true
}

// cancel ends deliveries. What it holds can still be settled.
func (s *subscription) cancel() {
	ch := s.channel
	s.active = false
	delete(ch.subscriptions, s.options.Tag)
	ch.connection.consumers--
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
