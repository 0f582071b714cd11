package amqp

import (
	"cmp"
	"crypto/rand"

	"github.com/runnel/runnel/amqp/internal/argument"
	"github.com/runnel/runnel/amqp/internal/broker"
	"github.com/runnel/runnel/amqp/internal/wire"
)

// maxConsumers is for one connection.
const maxConsumers = 100_000

// setPrefetch follows RabbitMQ: a count that is not global is for each later
// consumer, and lifts any global one.
func (ch *channel) setPrefetch(m *wire.BasicQos) error {
	if m.PrefetchSize != 0 {
		return notImplemented.errorf("prefetch_size!=0 (%d): limit by prefetch_count instead", m.PrefetchSize)
	}
	return ch.replyAfter(func() {
		var shared int64
		if m.Global {
			shared = int64(m.PrefetchCount)
		} else {
			ch.window.Prefetch.Store(int64(m.PrefetchCount))
		}
		if ch.window.Limit.Swap(shared) != shared || ch.connection.terms.adjustsPrefetch {
			ch.scheduleAll()
		}
	}, false, &wire.BasicQosOk{})
}

func (ch *channel) consume(m *wire.BasicConsume) error {
	c := ch.connection
	name, err := ch.queueName(m.Queue)
	s := ch.newSubscription(broker.ConsumerOptions{
		Queue: name, Tag: m.ConsumerTag, NoAck: m.NoAck, Exclusive: m.Exclusive, Arguments: m.Arguments,
		Prefetch: ch.window.Prefetch.Load(), Adjustable: c.terms.adjustsPrefetch,
	})
	if s.options.Tag == "" {
		s.options.Tag = "amq.ctag-" + rand.Text()[:12] // short, since every delivery carries it
	}
	if err == nil {
		err = ch.makeRoomFor(s)
	}
	if err != nil {
		return err
	}
	defer c.locked(s.releaseIfUnused) // which it is if it is refused
	if err := ch.attach(s); err != nil {
		return err
	}
	started := ch.whileOpen(func() {
		if ch.subscriptions == nil {
			ch.subscriptions = map[string]*subscription{}
		}
		ch.subscriptions[s.options.Tag], s.active = s, true
		if c.consumers++; !m.NoWait {
			c.output.append(ch.number, &wire.BasicConsumeOk{ConsumerTag: s.options.Tag})
		}
		c.writer.schedule(s)
	})
	if !started {
		s.consumer.Cancel()
	}
	return c.awaitRoom()
}

func (ch *channel) makeRoomFor(s *subscription) error {
	c, tag, bytes := ch.connection, s.options.Tag, consumerBytes+argument.Footprint(s.options.Arguments)
	c.mu.Lock()
	defer c.mu.Unlock()
	if ch.subscriptions[tag] != nil {
		return notAllowed.errorf("attempt to reuse consumer tag '%s'", tag)
	}
	if c.consumers >= maxConsumers {
		return notAllowed.errorf("this connection has reached its limit of %d consumers", maxConsumers)
	}
	if !c.footprint.take(bytes) {
		return errFootprint(preconditionFailed, "use fewer consumers, or smaller arguments")
	}
	s.bytes = bytes
	return nil
}

func (ch *channel) attach(s *subscription) (err error) {
	session := ch.connection.session
	if s.options.Queue != broker.ReplyQueue {
		s.consumer, err = session.Consume(&s.options)
		return err
	}
	if ch.replies != nil {
		return preconditionFailed.errorf("reply consumer already set")
	}
	if s.consumer, ch.replyAddress, err = session.ConsumeReplies(&s.options); err == nil {
		ch.replies = s
	}
	return err
}

func (ch *channel) cancel(m *wire.BasicCancel) error {
	return ch.replyAfter(func() {
		if s := ch.subscriptions[m.ConsumerTag]; s != nil {
			if s.cancel(); s == ch.replies {
				ch.replies = nil
			}
		}
	}, m.NoWait, &wire.BasicCancelOk{ConsumerTag: m.ConsumerTag})
}

func (ch *channel) get(m *wire.BasicGet) error {
	c := ch.connection
	name, err := ch.queueName(m.Queue)
	if err != nil {
		return err
	}
	consumer, remaining, err := c.session.Get(name, m.NoAck)
	if consumer == nil {
		if err != nil {
			return err
		}
		return ch.reply(false, &wire.BasicGetEmpty{})
	}
	s := &subscription{channel: ch, consumer: consumer, options: broker.ConsumerOptions{Queue: name, NoAck: m.NoAck}}
	ch.whileOpen(func() {
		start := len(c.output.bytes)
		_, err = consumer.Deliver(func(d *broker.Delivery) bool {
			envelope := wire.Envelope(d.Head)
			c.output.append(ch.number, &wire.BasicGetOk{
				DeliveryTag: ch.deliveryTag + 1, Redelivered: d.Redelivered, Messages: count32(remaining),
				Exchange: string(envelope.Exchange()), RoutingKey: string(envelope.RoutingKey()),
			})
			return s.appendContent(start, d)
		})
		if s.runs > 0 {
			s.bytes = consumerBytes
			c.footprint.add(s.bytes)
		}
		if err = cmp.Or(err, s.failure()); err == nil && len(c.output.bytes) == start { // the queue was deleted just now
			c.output.append(ch.number, &wire.BasicGetEmpty{})
		}
	})
	c.locked(consumer.Cancel)
	if err != nil {
		return err
	}
	return c.awaitRoom()
}

func nackOutcome(requeue bool) broker.Outcome {
	if requeue {
		return broker.Requeued
	}
	return broker.Rejected
}

// settle handles an ack, a nack or a reject.
func (ch *channel) settle(tag uint64, multiple bool, outcome broker.Outcome) error {
	c, t := ch.connection, ch.transaction
	c.mu.Lock()
	defer c.mu.Unlock()
	ch.ledger.pinned = t != nil
	each := func(s span) {
		if t != nil {
			t.settlements = append(t.settlements, settlement{s, outcome})
		} else {
			ch.settleSpan(s, outcome)
		}
	}
	if tag == 0 && multiple {
		ch.ledger.takeAll(each)
	} else if !ch.ledger.take(tag, multiple, each) {
		return preconditionFailed.errorf("unknown delivery tag %d", tag)
	}
	return nil
}

// settleSpan tells the consumer, which may then have credit. Only the reader calls it.
func (ch *channel) settleSpan(s span, outcome broker.Outcome) {
	c := ch.connection
	s.holder.consumer.Settle(s.receipt, s.count, outcome)
	if ch.window.Limit.Load() > 0 {
		// The holder comes last, or its queue would keep the shared credit for good.
		for _, other := range ch.subscriptions {
			if other != s.holder {
				c.writer.schedule(other)
			}
		}
	}
	if s.holder.active {
		c.writer.schedule(s.holder)
	}
	c.answered = true
}

func (ch *channel) recover(requeue, noWait bool) error {
	if !requeue {
		return notImplemented.errorf("requeue=false: recover with requeue=true")
	}
	return ch.replyAfter(func() {
		ch.ledger.takeAll(func(s span) { ch.settleSpan(s, broker.Released) })
	}, noWait, &wire.BasicRecoverOk{})
}
