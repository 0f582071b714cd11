package connection

import (
	"github.com/runnel/runnel/amqp/internal/broker"
	"github.com/runnel/runnel/amqp/internal/memory"
	"github.com/runnel/runnel/amqp/internal/wire"
	"github.com/runnel/runnel/stream"
)

// maxWebSocketPropertiesBytes keeps a page from publishing a message that would
// stop every browser that reads it, since their library's frames hold 8 KiB.
const maxWebSocketPropertiesBytes = 4 << 10

// freeEnvelopeBytes is what a channel may hold of a message outside the memory budget.
const freeEnvelopeBytes = 1 << 10

// content is the message that a channel is receiving.
type content struct {
	// next is the frame that must follow, or 0 between messages.
	next      wire.FrameType
	mandatory bool
	envelope  wire.Envelope
	size      int
	// body gathers one that comes in several frames.
	body []byte
	// reserved is what it has of the memory budget.
	reserved int64
}

func (c *content) expected() wire.FrameType { return max(c.next, wire.FrameMethod) }

func (ch *channel) handlePublish(payload []byte) error {
	publish, err := wire.ParsePublish(payload)
	if err != nil {
		return err
	}
	if publish.Immediate {
		return notImplemented.errorf("immediate=true: use a TTL of 0 instead")
	}
	if c := ch.connection; !c.store.Health().Writable() {
		if err := c.awaitWritable(); err != nil {
			return err
		}
	}
	content := &ch.content
	content.next, content.mandatory, content.envelope = wire.FrameHeader, publish.Mandatory, append(content.envelope[:0], publish.Address...)
	return nil
}

func (ch *channel) handleContentHeader(payload []byte) error {
	c, content := ch.connection, &ch.content
	size, properties, err := wire.ParseContentHeader(payload)
	switch limit := c.options.MaxMessageBytes; {
	case err != nil:
		return err
	case size > uint64(limit):
		return preconditionFailed.errorf("message size %d is larger than configured max size %d (--max-message-size)", size, limit)
	case len(properties) > maxWebSocketPropertiesBytes && c.terms.webSocket:
		return preconditionFailed.errorf("message properties take %d bytes: over a WebSocket, keep them, headers included, within %d", len(properties), maxWebSocketPropertiesBytes)
	case len(properties) > broker.MaxPropertiesBytes:
		return preconditionFailed.errorf("message properties take %d bytes: keep them, headers included, within %d", len(properties), broker.MaxPropertiesBytes)
	}
	if properties.Has(wire.ReplyTo) && string(properties.Get(wire.ReplyTo)) == broker.ReplyQueue {
		if ch.replies == nil {
			return preconditionFailed.errorf("fast reply consumer does not exist: consume from %s on this channel first", broker.ReplyQueue)
		}
		properties = properties.With(wire.ReplyTo, []byte(ch.replyAddress))
	}
	content.next, content.size, content.envelope = wire.FrameBody, int(size), append(content.envelope, properties...)
	if ch.transaction != nil || len(content.envelope) > freeEnvelopeBytes {
		if err := ch.reserve(); err != nil {
			return err
		}
	}
	if size == 0 {
		return ch.publish(nil)
	}
	return nil
}

// reserve waits for the memory to hold the message, unless it has that already.
func (ch *channel) reserve() error {
	c, content := ch.connection, &ch.content
	if content.reserved > 0 {
		return nil
	}
	bytes := int64(len(content.envelope) + content.size + heldMessageBytes)
	if t := ch.transaction; t != nil && t.reserved+bytes > memory.MaxTransactionBytes+heldMessageBytes {
		return preconditionFailed.errorf("the transaction would hold over %d MiB: commit sooner", memory.MaxTransactionBytes>>20)
	}
	taken := c.account.TryTake(bytes)
	if !taken {
		if err := c.flush(); err != nil {
			return err
		}
		if err := c.account.Take(c.alive, bytes); err != nil {
			return err
		}
	}
	content.reserved = bytes
	return nil
}

func (ch *channel) handleContentBody(payload []byte) error {
	content := &ch.content
	switch missing := content.size - len(content.body); {
	case len(payload) > missing:
		return frameError.errorf("the body is longer than the %d bytes that its header gave", content.size)
	case len(payload) == content.size && ch.transaction == nil:
		return ch.publish(payload) // straight from the read buffer
	case content.body == nil:
		if err := ch.reserve(); err != nil {
			return err
		}
		content.body = make([]byte, 0, content.size)
	}
	content.body = append(content.body, payload...)
	if len(content.body) < content.size {
		return nil
	}
	return ch.publish(content.body)
}

// publish takes the finished message.
func (ch *channel) publish(body []byte) error {
	c, content := ch.connection, &ch.content
	content.next, content.body = 0, nil
	message := broker.Message{Envelope: content.envelope, Body: body}
	if ch.transaction != nil {
		return ch.hold(message)
	}
	c.pacer.messages++
	fate, err := c.publisher.Publish(&message)
	if err != nil {
		return err
	}
	if ch.confirms != nil {
		ch.stageConfirm(fate != broker.Refused)
	}
	returned := fate == broker.Unroutable && content.mandatory
	if returned {
		ch.whileOpen(func() { ch.appendReturn(&message) })
	}
	if content.reserved > 0 {
		if len(body) > stream.LargeBody { // which the batch has not copied
			_, err = c.commit()
		}
		c.account.Give(content.reserved)
		content.reserved, content.envelope = 0, nil
	}
	if returned && err == nil {
		return c.awaitRoom()
	}
	return err
}

// appendReturn sends a message back. The caller holds the connection's lock.
func (ch *channel) appendReturn(m *broker.Message) {
	c := ch.connection
	if bytes := len(m.Envelope) + len(m.Body); bytes > modestWriteBytes || c.output.full() {
		c.countUnsent(&c.output, bytes+deliveryOverheadBytes)
	}
	c.output.append(ch.number, &wire.BasicReturn{
		Code: uint16(noRoute), Text: replyNames[noRoute], Exchange: string(m.Envelope.Exchange()), RoutingKey: string(m.Envelope.RoutingKey()),
	})
	c.output.bytes = wire.AppendContentHeader(c.output.bytes, ch.number, len(m.Body), m.Envelope.Properties(), nil)
	c.output.bytes = wire.AppendBody(c.output.bytes, ch.number, m.Body, c.terms.frameMax)
}

// commit writes the publishes so far. Their confirms follow the fsync.
func (c *Connection) commit() (stream.Ticket, error) {
	ticket, err := c.publisher.Commit()
	if err != nil {
		c.abandonConfirms()
		return 0, err
	}
	c.noteCommit(ticket)
	if len(c.publishing) > 0 {
		c.queueConfirms(ticket)
	}
	return ticket, nil
}

// settlePublishes returns once the publishes so far are on disk, and their confirms are queued.
func (c *Connection) settlePublishes() error {
	ticket, err := c.commit()
	if !c.commits.Synced(ticket) {
		c.writer.wake() // for the answers so far
		err = c.commits.Await(ticket)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.appendConfirms()
	return err
}
