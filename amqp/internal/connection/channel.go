package connection

import (
	"log/slog"
	"sync/atomic"

	"github.com/runnel/runnel/amqp/internal/broker"
	"github.com/runnel/runnel/amqp/internal/wire"
)

// channelBytes is what a channel costs, with the small envelope that it keeps.
const channelBytes = 512 + freeEnvelopeBytes

// channel is one channel of a connection.
type channel struct {
	connection *Connection
	number     uint16
	// closing is set once the server has sent channel.close, or the channel has ended.
	// That takes both the connection's lock and a pause of deliveries, so either keeps it as it is.
	closing atomic.Bool
	window  broker.Window

	// These are the reader's.
	content content
	// lastQueue is what an empty queue name stands for.
	lastQueue string
	// replies is the consumer of direct replies, if there is one, and replyAddress its routing key.
	replies      *subscription
	replyAddress string

	// The reader sets these under the connection's lock. Setting transaction takes a pause of deliveries too.
	confirms    *confirms
	transaction *transaction

	// These are guarded by Connection.consumers.
	subscriptions map[string]*subscription
	unacked       unacked
	// deliveryTag is the last one given out.
	deliveryTag uint64
	// consumerCount is the number of subscriptions, for any goroutine to read.
	consumerCount atomic.Int64
}

func (c *Connection) openChannel(frame wire.Frame) error {
	if frame.Type != wire.FrameMethod {
		return unexpectedFrame.errorf("content on channel %d, which is not open", frame.Channel)
	}
	method, err := wire.ParseMethod(frame.Payload)
	switch method.(type) {
	case nil:
		return err
	case *wire.ChannelCloseOk: // both sides closed at once
		return nil
	case *wire.ChannelOpen:
	default:
		return &exception{channelError, "expected 'channel.open', got " + method.ID().String(), method.ID()}
	}
	if frame.Channel > c.terms.channelMax {
		return notAllowed.errorf("channel %d is above the negotiated channel_max (%d)", frame.Channel, c.terms.channelMax)
	}
	var admitted bool
	c.consumers.locked(func() { admitted = c.account.State.Take(channelBytes) })
	if !admitted {
		return errStateLimit(resourceError, "open fewer channels")
	}
	ch := &channel{connection: c, number: frame.Channel, unacked: unacked{state: &c.account.State}}
	c.locked(func() { c.channels[ch.number] = ch })
	return c.answer(frame.Channel, &wire.ChannelOpenOk{})
}

func (ch *channel) handleFrame(frame wire.Frame) error {
	switch {
	case frame.Type != ch.content.expected():
		return unexpectedFrame.errorf("expected a %s frame on channel %d, got a %s frame", frameNames[ch.content.expected()], ch.number, frameNames[frame.Type])
	case frame.Type == wire.FrameHeader:
		return ch.handleContentHeader(frame.Payload)
	case frame.Type == wire.FrameBody:
		return ch.handleContentBody(frame.Payload)
	}
	switch wire.PeekMethod(frame.Payload) {
	case wire.IDBasicPublish:
		return ch.handlePublish(frame.Payload)
	case wire.IDBasicAck:
		ack, err := wire.ParseAck(frame.Payload)
		if err != nil {
			return err
		}
		return ch.settle(ack.DeliveryTag, ack.Multiple, broker.Acked)
	}
	method, err := wire.ParseMethod(frame.Payload)
	if err != nil {
		return err
	}
	return ch.handleMethod(method)
}

var frameNames = map[wire.FrameType]string{wire.FrameMethod: "method", wire.FrameHeader: "content header", wire.FrameBody: "content body"}

func (ch *channel) handleMethod(method wire.Method) error {
	switch m := method.(type) {
	case *wire.BasicNack:
		return ch.settle(m.DeliveryTag, m.Multiple, nackOutcome(m.Requeue))
	case *wire.BasicReject:
		return ch.settle(m.DeliveryTag, false, nackOutcome(m.Requeue))
	case *wire.BasicCancelOk: // some clients answer the server's cancel
		return nil
	}
	// Whatever follows a publish sees it.
	if err := ch.connection.settlePublishes(); err != nil {
		return err
	}
	switch m := method.(type) {
	case *wire.ChannelOpen:
		return channelError.errorf("second 'channel.open' seen")
	case *wire.ChannelClose:
		return ch.close()
	case *wire.ChannelFlow:
		if !m.Active {
			return notImplemented.errorf("active=false: cancel the consumers instead")
		}
		return ch.reply(false, &wire.ChannelFlowOk{Active: true})
	case *wire.AccessRequest:
		return ch.reply(false, &wire.AccessRequestOk{Ticket: 1})
	case *wire.ExchangeDeclare:
		return ch.declareExchange(m)
	case *wire.ExchangeDelete:
		return ch.deleteExchange(m)
	case *wire.ExchangeBind:
		return ch.bindExchange(m)
	case *wire.ExchangeUnbind:
		return ch.unbindExchange(m)
	case *wire.QueueDeclare:
		return ch.declareQueue(m)
	case *wire.QueueBind:
		return ch.bindQueue(m)
	case *wire.QueueUnbind:
		return ch.unbindQueue(m)
	case *wire.QueuePurge:
		return ch.purgeQueue(m)
	case *wire.QueueDelete:
		return ch.connection.consumers.answerFirst(func() error { return ch.deleteQueue(m) })
	case *wire.BasicQos:
		return ch.setPrefetch(m)
	case *wire.BasicConsume:
		return ch.consume(m)
	case *wire.BasicCancel:
		return ch.cancel(m)
	case *wire.BasicGet:
		return ch.get(m)
	case *wire.BasicRecover:
		return ch.recover(m.Requeue, false)
	case *wire.BasicRecoverAsync:
		return ch.recover(m.Requeue, true)
	case *wire.ConfirmSelect:
		return ch.selectConfirms(m)
	case *wire.TxSelect:
		return ch.selectTransactions()
	case *wire.TxCommit:
		return ch.commitTransaction()
	case *wire.TxRollback:
		return ch.rollBackTransaction()
	}
	return commandInvalid.errorf("a client may not send %v on a channel", method.ID())
}

// reply answers a method, unless the client said not to, or the writer has just closed the channel.
func (ch *channel) reply(noWait bool, method wire.Method) error {
	if !noWait {
		ch.whileOpen(func() { ch.connection.output.append(ch.number, method) })
	}
	return ch.connection.awaitRoom()
}

// replyAfter makes a change while deliveries are paused, and answers before any
// delivery that it causes. It does neither if the writer has just closed the channel.
func (ch *channel) replyAfter(change func(), noWait bool, method wire.Method) error {
	ch.whilePaused(func() {
		change()
		if !noWait {
			ch.connection.send(ch.number, method)
		}
	})
	return ch.connection.awaitRoom()
}

// whileOpen does work under the connection's lock, unless the channel is closing.
func (ch *channel) whileOpen(work func()) {
	ch.connection.mu.Lock()
	defer ch.connection.mu.Unlock()
	if !ch.closing.Load() {
		work()
	}
}

// whilePaused does work while deliveries are paused, and reports whether the channel was open for it.
func (ch *channel) whilePaused(work func()) (open bool) {
	ch.connection.consumers.whilePaused(func() {
		open = !ch.closing.Load()
		if open {
			work()
		}
	})
	return open
}

// close answers the client's channel.close, before other channels get what this one held.
func (ch *channel) close() error {
	c := ch.connection
	c.consumers.whilePaused(func() {
		ch.release(false)
		c.send(ch.number, &wire.ChannelCloseOk{})
	})
	return c.awaitRoom()
}

// release is the end of the channel. The reader calls it, while deliveries are paused.
func (ch *channel) release(crashed bool) {
	c := ch.connection
	c.locked(func() {
		ch.closing.Store(true)
		delete(c.channels, ch.number)
	})
	c.account.State.Give(channelBytes)
	ch.discardUnfinished()
	ch.endConsumers(crashed)
}

// handleWhileClosing drops all that the client sent before it heard of the close.
func (ch *channel) handleWhileClosing(frame wire.Frame) error {
	if frame.Type != wire.FrameMethod {
		return nil
	}
	switch method, _ := wire.ParseMethod(frame.Payload); method.(type) {
	case *wire.ChannelClose:
		return ch.connection.answer(ch.number, &wire.ChannelCloseOk{})
	case *wire.ChannelCloseOk:
		ch.connection.consumers.whilePaused(func() { ch.release(false) })
	case *wire.ChannelOpen:
		return &exception{channelError, "second 'channel.open' seen: answer the channel's close first", method.ID()}
	}
	return nil
}

// closeWith closes an open channel with an exception. Deliveries are paused.
func (ch *channel) closeWith(e *exception) {
	c := ch.connection
	c.log(slog.LevelInfo, "closing a channel", e)
	ch.endConsumers(false)
	c.locked(func() {
		ch.closing.Store(true)
		c.output.append(ch.number, &wire.ChannelClose{Code: uint16(e.code), Text: e.text(), Cause: e.method})
	})
}

// endConsumers cancels the channel's consumers, and gives back what they hold. Deliveries are paused.
func (ch *channel) endConsumers(crashed bool) {
	ch.cancelAll()
	if ch.transaction != nil {
		ch.restoreSettlements()
	}
	blamed := map[*subscription]bool{}
	ch.unacked.takeAll(func(s span) {
		if crashed && !blamed[s.holder] {
			blamed[s.holder] = true
			s.holder.consumer.Settle(s.receipt, 1, broker.Crashed)
			s.receipt, s.count = s.receipt.Plus(1), s.count-1
		}
		if s.count > 0 {
			s.holder.consumer.Settle(s.receipt, s.count, broker.Released)
		}
	})
}

// discardUnfinished drops a half-sent message and a transaction's messages. Only the reader calls it.
func (ch *channel) discardUnfinished() {
	ch.connection.account.Give(ch.content.reserved)
	ch.content = content{}
	if ch.transaction != nil {
		ch.connection.locked(ch.discardMessages)
	}
}
