package connection

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/runnel/runnel/amqp/internal/wire"
	"github.com/runnel/runnel/stream"
)

const (
	// closeTime is how long a closing connection waits for its peer to read and to answer.
	closeTime = 2 * time.Second
	// hangUpTime is how long a client has to close its socket after the server's close-ok.
	hangUpTime = 5 * time.Second
)

// errClosedByClient ends a connection whose client sent connection.close.
var errClosedByClient = errors.New("closed by the client")

// brokenError is a connection that ended without a close.
type brokenError struct{ error }

func isBroken(err error) bool {
	_, broken := errors.AsType[brokenError](err)
	return broken
}

// release stores what was published, and gives back all that the connection holds.
// It returns the cause that the client is to be told.
func (c *Connection) release(cause error) error {
	var unstored error
	if !c.panicked.Load() { // or the batch, and so its confirms, cannot be trusted
		unstored = c.guard(c.settlePublishes)
	}
	c.consumers.whilePaused(func() {
		// Consumers go first, so that nothing given back goes to another of them.
		for _, ch := range c.channels {
			c.attempt(ch.cancelAll)
		}
		for _, ch := range c.channels {
			c.attempt(func() { ch.release(isBroken(cause)) })
		}
	})
	if errors.Is(unstored, context.Cause(c.alive)) && !errors.Is(unstored, stream.ErrClosed) {
		unstored = nil // the end of the connection cut short a wait for room on disk, and nothing of that was confirmed
	}
	err := errors.Join(unstored, c.guard(c.session.Close))
	if err != nil && !errors.Is(err, stream.ErrClosed) {
		c.log(slog.LevelError, "could not release all that a connection held", err)
	}
	// A client that asks for no confirms takes close-ok to mean that all has arrived.
	if errors.Is(cause, errClosedByClient) && errors.Is(unstored, stream.ErrClosed) {
		return unstored
	}
	return cause
}

// sayGoodbye ends a connection that was open, and its writer.
func (c *Connection) sayGoodbye(cause error) {
	deadline := time.Now().Add(closeTime)
	switch {
	case isBroken(cause):
		c.log(slog.LevelInfo, "connection lost", cause)
		c.writer.finish(nil, time.Now())
	case errors.Is(cause, errClosedByClient):
		c.log(slog.LevelDebug, "connection closed", nil)
		c.writer.finish(&wire.ConnectionCloseOk{}, deadline)
		c.awaitHangUp()
	default:
		e := asException(cause)
		c.logClosing(e)
		c.writer.finish(e.connectionClose(), deadline)
		c.awaitCloseOk(deadline)
	}
}

// refuse ends a connection whose handshake failed.
func (c *Connection) refuse(cause error) {
	if isBroken(cause) {
		c.log(slog.LevelDebug, "handshake abandoned", cause)
		return
	}
	deadline := time.Now().Add(closeTime)
	_ = c.socket.SetWriteDeadline(deadline) // the write meets any failure
	if errors.Is(cause, errClosedByClient) {
		c.answerClose()
		return
	}
	e := asException(cause)
	c.logClosing(e)
	if err := c.sendNow(e.connectionClose()); err == nil {
		c.awaitCloseOk(deadline)
	}
}

func (c *Connection) logClosing(e *exception) {
	level := slog.LevelWarn
	if e.code == connectionForced {
		level = slog.LevelDebug
	}
	c.log(level, "closing a connection", e)
}

// awaitCloseOk reads on for a while, since closing a socket that has unread
// data resets it, and the peer might never see why.
func (c *Connection) awaitCloseOk(deadline time.Time) {
	_ = c.socket.SetReadDeadline(deadline) // the read meets any failure
	for {
		frame, err := c.input.frames.Next()
		if errors.Is(err, wire.ErrFrame) {
			c.socket.CloseWrite()
			c.socket.Discard()
		}
		if err != nil {
			return
		}
		if frame.Type == wire.FrameMethod && frame.Channel == 0 {
			switch method, _ := wire.ParseMethod(frame.Payload); method.(type) {
			case *wire.ConnectionClose:
				c.answerClose()
				return
			case *wire.ConnectionCloseOk:
				return
			}
		}
	}
}

// answerClose answers a client's connection.close while there is no writer goroutine.
func (c *Connection) answerClose() {
	if err := c.sendNow(&wire.ConnectionCloseOk{}); err == nil {
		c.awaitHangUp()
	}
}

// awaitHangUp leaves it to the client to close the socket after close-ok. Libraries
// go on writing what they had queued, and take a reset or an end for a lost connection.
func (c *Connection) awaitHangUp() {
	c.input.release()
	_ = c.socket.SetReadDeadline(time.Now().Add(hangUpTime)) // the read meets any failure
	// This follows the setting, which may have undone an eviction.
	if !c.evicted.Load() {
		c.socket.Discard()
	}
}

// sendNow writes a method while there is no writer goroutine.
func (c *Connection) sendNow(method wire.Method) error {
	if _, err := c.socket.Write(wire.AppendMethod(nil, 0, method)); err != nil {
		return brokenError{err}
	}
	return nil
}
