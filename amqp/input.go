package amqp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/runnel/runnel/amqp/internal/wire"
)

const (
	// idleTime is how long a connection keeps its buffers while no more than heartbeats arrive.
	idleTime = time.Second
	// missedHeartbeats is how many intervals of silence end a connection.
	missedHeartbeats = 2
)

// input reads a connection's socket, and watches it for silence.
type input struct {
	connection *connection
	frames     *wire.Reader
	// hasShare is set while the connection counts against the quota for fast reading.
	hasShare bool
	// busyAt is when a frame last caused work. It is zero once the buffers for that have been given up.
	busyAt time.Time
	// deadline is the socket's. It is moved only when it has passed or is too late, not for each read.
	deadline time.Time
}

func (in *input) init(c *connection) {
	in.connection, in.frames = c, wire.NewReader(in)
	in.frames.FrameMax = handshakeFrameMax
	in.frames.MayBorrow = func() bool {
		if in.hasShare = c.publisher != nil && c.server.memory.reading.take(); in.hasShare {
			c.publisher.SetFrugal(false)
		}
		return in.hasShare
	}
}

// Read counts what is received.
func (in *input) Read(buffer []byte) (int, error) {
	count, err := in.connection.socket.Read(buffer)
	in.connection.received.Add(int64(count))
	in.connection.server.relief.moved(count)
	return count, err
}

// fill waits for more bytes. Busy says that the last ones caused work.
func (in *input) fill(busy bool) error {
	c := in.connection
	c.clientsTurn.Store(true)
	defer c.clientsTurn.Store(false)
	start := time.Now()
	if busy || in.busyAt.IsZero() && in.frames.Grown() {
		in.busyAt = start
	}
	for now := start; ; now = time.Now() {
		if limit := missedHeartbeats * c.terms.heartbeat; limit > 0 && now.Sub(start) >= limit {
			return brokenError{fmt.Errorf("missed heartbeats: nothing arrived for %v", limit)}
		}
		if !in.busyAt.IsZero() && now.Sub(in.busyAt) >= idleTime/2 {
			in.release()
		}
		wait := cmp.Or(c.terms.heartbeat/2, time.Hour)
		if !in.busyAt.IsZero() {
			wait = min(wait, idleTime)
		}
		if wanted := now.Add(wait); !in.deadline.After(now) || in.deadline.After(wanted) {
			in.deadline = wanted
			_ = c.socket.SetReadDeadline(wanted) // the read meets any failure
		}
		// This follows the setting, which may have undone an interrupt.
		if c.alive.Err() != nil {
			return context.Cause(c.alive)
		}
		if err := in.frames.Fill(); err == nil {
			return nil
		} else if !errors.Is(err, os.ErrDeadlineExceeded) {
			return brokenError{err}
		}
		if in.busyAt.IsZero() && in.frames.Grown() { // the read grew the buffer, and then nothing came
			in.busyAt = now
		}
	}
}

// release gives up the large buffers. The publisher must have committed.
func (in *input) release() {
	c := in.connection
	if in.frames.Shrink(); in.hasShare {
		in.hasShare = false
		c.server.memory.reading.give()
	}
	if in.busyAt = (time.Time{}); c.publisher != nil {
		c.publisher.Shrink()
		c.publisher.SetFrugal(true)
	}
}
