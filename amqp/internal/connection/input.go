package connection

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/runnel/runnel/amqp/internal/transport"
	"github.com/runnel/runnel/amqp/internal/wire"
)

const (
	// idleTime is how long a connection keeps its buffers while no more than heartbeats arrive.
	idleTime = time.Second
	// longestWait is that of one read, on a connection with no heartbeats.
	longestWait = time.Hour
	// missedHeartbeats is how many intervals of silence end a connection.
	missedHeartbeats = 2
)

// input reads a connection's socket, and watches it for silence.
type input struct {
	connection *Connection
	frames     *wire.Reader
	// hasShare is set while the connection has one of the budget's read shares.
	hasShare bool
	// busyAt is when a frame last caused work. It is zero once the buffers for that have been given up.
	busyAt time.Time
	// deadline is the socket's. It is moved only when it has passed or is too late, not for each read.
	deadline time.Time
}

func (in *input) init(c *Connection) {
	in.connection, in.frames = c, wire.NewReader(c.socket)
	in.frames.FrameMax = handshakeFrameMax
	in.frames.MayBorrow = func() bool {
		in.hasShare = c.publisher != nil && c.options.Memory.TakeReadShare()
		if in.hasShare {
			c.publisher.SetFrugal(false)
		}
		return in.hasShare
	}
}

// fill waits for more bytes. Busy says that the last ones caused work.
func (in *input) fill(busy bool) error {
	c := in.connection
	c.clientsTurn.Store(true)
	defer c.clientsTurn.Store(false)
	now := time.Now()
	c.pace(now)
	if busy || in.busyAt.IsZero() && in.frames.Grown() {
		in.busyAt = now
	}
	silence := transport.Silence{Limit: missedHeartbeats * c.terms.heartbeat}
	for {
		if !in.busyAt.IsZero() && now.Sub(in.busyAt) >= idleTime/2 {
			in.release()
		}
		wait := longestWait
		if !in.busyAt.IsZero() {
			wait = idleTime
		}
		wanted := silence.Next(now, wait)
		if !in.deadline.After(now) || in.deadline.After(wanted) {
			in.deadline = wanted
			_ = c.socket.SetReadDeadline(wanted) // the read meets any failure
		}
		// This follows the setting, which may have undone an interrupt.
		if c.alive.Err() != nil {
			return context.Cause(c.alive)
		}
		err := in.frames.Fill()
		if err == nil {
			return nil
		}
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return brokenError{err}
		}
		if in.busyAt.IsZero() && in.frames.Grown() { // the read grew the buffer, and then nothing came
			in.busyAt = now
		}
		now = time.Now()
		silent := silence.TimedOut(now)
		if silent && c.alive.Err() == nil {
			return brokenError{fmt.Errorf("missed heartbeats: nothing arrived for %v", silence.Limit)}
		}
	}
}

// release gives up the large buffers. The publisher must have committed.
func (in *input) release() {
	c := in.connection
	in.frames.Shrink()
	if in.hasShare {
		in.hasShare = false
		c.options.Memory.GiveReadShare()
	}
	in.busyAt = time.Time{}
	if c.publisher != nil {
		c.publisher.Shrink()
		c.publisher.SetFrugal(true)
	}
}
