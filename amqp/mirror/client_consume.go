package mirror

import (
	"bytes"
	"errors"
	"fmt"
	"time"

	"github.com/runnel/runnel/amqp/internal/argument"
	"github.com/runnel/runnel/amqp/internal/wire"
)

const (
	// offsetHeader is also the argument that says where a consumer starts.
	offsetHeader    = "x-stream-offset"
	timestampHeader = "x-stream-timestamp"
	// maxBodyBytes is the largest message of any server.
	maxBodyBytes = 512 << 20
)

// errCancelled is the end of a consumer, by either side.
var errCancelled = errors.New("the consumer was cancelled")

// consume opens the channel, and starts a consumer on it.
func (c *client) consume(stream string, prefetch uint16, arguments wire.Table) error {
	if err := call[*wire.ChannelOpenOk](c, &wire.ChannelOpen{}); err != nil {
		return err
	}
	if err := call[*wire.BasicQosOk](c, &wire.BasicQos{PrefetchCount: prefetch}); err != nil {
		return err
	}
	err := call[*wire.BasicConsumeOk](c, &wire.BasicConsume{Queue: stream, ConsumerTag: consumerTag, Arguments: arguments})
	if isRefusal(err, preconditionFailed) { // only a stream takes these arguments
		return fmt.Errorf("%q is not a stream that can be mirrored: %w", stream, err)
	}
	return err
}

func (c *client) closeChannel() error {
	c.send(&wire.ChannelClose{Code: replySuccess})
	return skipTo[*wire.ChannelCloseOk](c)
}

// receive returns the next delivery, or nil if none begins in that time.
func (c *client) receive(patience time.Duration) (*message, error) {
	if err := c.flush(); err != nil {
		return nil, err
	}
	var frame wire.Frame
	came, err := c.socket.within(patience, func() (err error) {
		frame, err = c.frame()
		return err
	})
	if !came {
		return nil, err
	}
	return c.readDelivery(frame)
}

// readDelivery reads the message that the frame begins. Its offset is -1 if it has none.
func (c *client) readDelivery(frame wire.Frame) (*message, error) {
	if frame.Type != wire.FrameMethod || wire.PeekMethod(frame.Payload) != wire.IDBasicDeliver {
		return nil, c.errInsteadOfDelivery(frame)
	}
	tag, address, err := wire.ParseDeliver(frame.Payload)
	if err != nil {
		return nil, err
	}
	c.tag, c.envelope = tag, append(c.envelope[:0], address...)
	header, err := c.content(wire.FrameHeader)
	if err != nil {
		return nil, err
	}
	size, properties, err := wire.ParseContentHeader(header)
	if err != nil {
		return nil, fmt.Errorf("%s sent a message that cannot be read: %w", c.socket.peer, err)
	}
	offset, found := properties.Headers().Get(offsetHeader).Integer()
	if !found {
		offset = -1
	}
	c.envelope = append(c.envelope, properties...)
	body, err := c.readBody(size)
	c.delivered = message{offset: offset, envelope: c.envelope, body: body}
	return &c.delivered, err
}

func (c *client) errInsteadOfDelivery(frame wire.Frame) error {
	method, err := c.decode(frame)
	if err != nil {
		return err
	}
	switch method.(type) {
	case *wire.BasicCancel, *wire.BasicCancelOk:
		return lostError{fmt.Errorf("%s stopped delivering: %w", c.socket.peer, errCancelled)}
	}
	return c.errUnexpected(method)
}

func (c *client) content(want wire.FrameType) ([]byte, error) {
	frame, err := c.frame()
	if err != nil || frame.Type == want {
		return frame.Payload, err
	}
	method, err := c.decode(frame)
	if err != nil {
		return nil, err
	}
	return nil, c.errUnexpected(method)
}

func (c *client) readBody(size uint64) ([]byte, error) {
	if size > maxBodyBytes {
		return nil, fmt.Errorf("%s sent a message of %d bytes", c.socket.peer, size)
	}
	c.body = c.body[:0]
	for uint64(len(c.body)) < size {
		piece, err := c.content(wire.FrameBody)
		if err != nil || len(c.body) == 0 && uint64(len(piece)) == size {
			return piece, err
		}
		c.body = append(c.body, piece...)
	}
	return c.body, nil
}

// peek returns the first or the last message of a Runnel stream, or nil if it
// is empty, and the offset that the stream gives next.
func (c *client) peek(stream, which string) (found *message, next int64, err error) {
	arguments := wire.Table{offsetHeader: which, "x-stream-until": "now", "x-stream-limit": int64(1), argument.EndArgument: argument.EndWithNextOffset}
	if err := c.consume(stream, 1, arguments); err != nil {
		return nil, 0, err
	}
	for {
		m, err := c.receive(answerTimeout)
		if err != nil {
			return nil, 0, err
		}
		if m.offset < 0 {
			marked, _ := m.envelope.Properties().Headers().Get(argument.NextOffsetHeader).Integer()
			return found, max(next, marked), c.closeChannel()
		}
		found, next = &message{offset: m.offset, envelope: bytes.Clone(m.envelope), body: bytes.Clone(m.body)}, m.offset+1
	}
}
