package connection

import (
	"cmp"
	"crypto/rand"
	"slices"

	"github.com/runnel/runnel/amqp/internal/broker"
	"github.com/runnel/runnel/amqp/internal/memory"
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
		previous := ch.window.Limit.Swap(shared)
		if previous != shared || ch.connection.terms.adjustsPrefetch {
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
	defer c.consumers.locked(s.releaseIfUnused) // which it is if it is refused
	if err := ch.attach(s); err != nil {
		return err
	}
	started := ch.whilePaused(func() {
		if ch.subscriptions == nil {
			ch.subscriptions = map[string]*subscription{}
		}
		ch.subscriptions[s.options.Tag], s.active = s, true
		ch.consumerCount.Add(1)
		c.consumers.count++
		if !m.NoWait {
			c.send(ch.number, &wire.BasicConsumeOk{ConsumerTag: s.options.Tag})
		}
		c.writer.schedule(s)
	})
	if !started {
		s.consumer.Cancel()
	}
	return c.awaitRoom()
}

func (ch *channel) makeRoomFor(s *subscription) error {
	c, tag, bytes := ch.connection, s.options.Tag, memory.ConsumerCost(s.options.Arguments)
	c.consumers.lock()
	defer c.consumers.unlock()
	if ch.subscriptions[tag] != nil {
		return notAllowed.errorf("attempt to reuse consumer tag '%s'", tag)
	}
	if c.consumers.count >= maxConsumers {
		return notAllowed.errorf("this connection has reached its limit of %d consumers", maxConsumers)
	}
	taken := c.account.State.Take(bytes)
	if !taken {
		return errStateLimit(preconditionFailed, "use fewer consumers, or smaller arguments")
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
	s.consumer, ch.replyAddress, err = session.ConsumeReplies(&s.options)
	if err == nil {
		ch.replies = s
	}
	return err
}

func (ch *channel) cancel(m *wire.BasicCancel) error {
	return ch.replyAfter(func() {
		if s := ch.subscriptions[m.ConsumerTag]; s != nil {
			s.cancel()
			if s == ch.replies {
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
	s := ch.newSubscription(broker.ConsumerOptions{Queue: name, NoAck: m.NoAck})
	consumer, remaining, err := c.session.Get(s.options)
	if consumer == nil {
		if err != nil {
			return err
		}
		return ch.reply(false, &wire.BasicGetEmpty{})
	}
	s.consumer = consumer
	c.consumers.whilePaused(func() {
		defer consumer.Cancel()
		if !ch.closing.Load() {
			err = s.answerGet(remaining)
		}
	})
	if err != nil {
		return err
	}
	return c.awaitRoom()
}

// answerGet sends the one message that the subscription has. Deliveries are paused.
func (s *subscription) answerGet(remaining int64) error {
	ch, c := s.channel, s.channel.connection
	var out output
	defer c.locked(func() { c.output.takeFrom(&out) })
	_, err := s.consumer.Deliver(func(d *broker.Delivery) bool {
		envelope := wire.Envelope(d.Head)
		out.bytes = slices.Grow(out.bytes, len(d.Head)+len(d.Body)+deliveryOverheadBytes)
		out.append(ch.number, &wire.BasicGetOk{
			DeliveryTag: ch.deliveryTag + 1, Redelivered: d.Redelivered, Messages: count32(remaining),
			Exchange: string(envelope.Exchange()), RoutingKey: string(envelope.RoutingKey()),
		})
		return s.appendContent(&out, 0, d)
	})
	if s.blocks > 0 {
		s.bytes = memory.ConsumerCost(nil)
		c.account.State.Add(s.bytes)
	}
	err = cmp.Or(err, s.endTurn())
	if err == nil && len(out.bytes) == 0 { // the queue was deleted just now
		out.append(ch.number, &wire.BasicGetEmpty{})
	}
	return err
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
	each := func(s span) {
		if t != nil {
			t.settlements = append(t.settlements, settlement{s, outcome})
		} else {
			ch.settleSpan(s, outcome)
		}
	}
	known := true
	take := func() {
		ch.unacked.pinned = t != nil
		if tag == 0 && multiple {
			ch.unacked.takeAll(each)
		} else {
			known = ch.unacked.take(tag, multiple, each)
		}
	}
	if outcome == broker.Acked {
		c.consumers.locked(take)
	} else {
		c.consumers.whilePaused(take)
	}
	if !known {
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
		ch.unacked.takeAll(func(s span) { ch.settleSpan(s, broker.Released) })
	}, noWait, &wire.BasicRecoverOk{})
}
