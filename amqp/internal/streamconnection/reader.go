package streamconnection

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/runnel/runnel/amqp/internal/streamwire"
	"github.com/runnel/runnel/amqp/internal/transport"
	"github.com/runnel/runnel/stream"
)

// maxOutputBytes of answers and confirms may await a client before the server stops reading from it.
const maxOutputBytes = 128 << 10

// read handles frames until the connection ends, and returns why.
func (c *Connection) read() error {
	for {
		frame, err := c.input.next()
		if err == nil {
			err = c.handle(frame)
		}
		if err != nil {
			return err
		}
	}
}

func (c *Connection) handle(frame streamwire.Frame) error {
	switch {
	case frame.Key == streamwire.KeyPublish && (frame.Version == 1 || frame.Version == 2):
		return c.handlePublish(frame)
	case frame.Version != 1:
		return errUnknown(frame)
	case len(frame.Payload) > streamwire.FrameMax:
		return mistakef(streamwire.FrameTooLarge, "only a publish may be over %d bytes", streamwire.FrameMax)
	case frame.Key == streamwire.KeyCredit:
		return c.handleCredit(frame)
	case frame.Key == streamwire.KeyHeartbeat:
		return nil
	case frame.Key == streamwire.KeyStoreOffset:
		return c.handleStoreOffset(frame)
	}
	// Any other command sees the publishes before it, and its answer follows their confirms.
	if err := c.settle(); err != nil {
		return err
	}
	switch frame.Key {
	case streamwire.KeyClose:
		return c.handleClose(frame)
	case streamwire.KeySASLAuthenticate:
		return c.renew(frame)
	case streamwire.KeyConsumerUpdate | streamwire.Response, streamwire.KeyConsumerUpdate:
		return c.handleUpdateAnswer(frame)
	case streamwire.KeyMetadata:
		return c.handleMetadata(frame)
	case streamwire.KeySubscribe:
		return c.handleSubscribe(frame)
	case streamwire.KeyDelete, streamwire.KeyDeleteSuperStream:
		c.locked(func() { c.deleting = true })
		defer c.writer.wake()
		defer c.locked(func() { c.deleting = false })
	}
	if handler := requests[frame.Key]; handler != nil {
		return handler(c, frame)
	}
	return errUnknown(frame)
}

func errUnknown(frame streamwire.Frame) error {
	return mistakef(streamwire.UnknownFrame, "unknown frame: command %#x, version %d", uint16(frame.Key), frame.Version)
}

func (c *Connection) handleClose(frame streamwire.Frame) error {
	var id streamwire.Correlation
	if err := streamwire.Decode(frame.Payload, &id, new(streamwire.Notice)); err != nil {
		return err
	}
	c.dropAll() // so that nothing follows the answer
	c.respond(frame.Key, id, streamwire.OK, nil)
	return hangUp("by the client")
}

// answer responds to a request. Since only a code reaches the client, the reason for a refusal is logged.
func (c *Connection) answer(key streamwire.Key, id streamwire.Correlation, content streamwire.Content, outcome error) error {
	if errors.Is(outcome, stream.ErrClosed) {
		return outcome
	}
	c.logRefusal(outcome)
	c.respond(key, id, codeOf(outcome), content)
	return nil
}

func (c *Connection) logRefusal(cause error) {
	switch codeOf(cause) {
	case streamwire.InternalError:
		c.log(slog.LevelError, "a request failed", cause)
	case streamwire.AccessRefused, streamwire.PreconditionFailed:
		c.log(slog.LevelWarn, "refused a request", cause)
	}
}

// awaitRoom stops reading from a client that does not read what it is sent. Its
// heartbeats go unread meanwhile, so it must show that it is alive by taking some bytes.
func (c *Connection) awaitRoom() error {
	if c.waitingBytes() <= maxOutputBytes {
		return nil
	}
	c.writer.handOver()
	if err := c.settle(); err != nil {
		return err
	}
	c.clientsTurn.Store(true)
	defer c.clientsTurn.Store(false)
	limit := missedHeartbeats * c.terms.heartbeat
	silence, sent := transport.Silence{Limit: limit}, c.socket.Sent()
	for c.waitingBytes() > maxOutputBytes {
		select {
		case <-c.writer.drained:
		case <-c.alive.Done():
			return context.Cause(c.alive)
		case <-time.After(time.Until(silence.Next(time.Now(), longestWait))):
			silent := silence.TimedOut(time.Now())
			if sent != c.socket.Sent() {
				silence, sent = transport.Silence{Limit: limit}, c.socket.Sent()
			} else if silent {
				return brokenError{fmt.Errorf("%w: nothing was read for %v", errSilent, limit)}
			}
		}
	}
	return nil
}

func (c *Connection) waitingBytes() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.output) + len(c.confirms.frames)
}

// awaitWritable holds a publisher back while the disk is low or damaged. The protocol has no notice of that.
func (c *Connection) awaitWritable() error {
	if err := c.commit(); err != nil {
		return err
	}
	changed := make(chan struct{}, 1)
	defer c.store.WatchHealth(func() { signal(changed) })()
	c.log(slog.LevelInfo, "blocking a publisher", nil)
	c.blocked.Store(true)
	defer c.blocked.Store(false)
	for !c.store.Health().Writable() {
		select {
		case <-changed:
		case <-c.alive.Done():
			return context.Cause(c.alive)
		}
	}
	return nil
}
