package streamconnection

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/runnel/runnel/amqp/internal/streamwire"
	"github.com/runnel/runnel/amqp/internal/transport"
)

const (
	// smallReadBytes is all that a quiet connection holds.
	smallReadBytes = 2 << 10
	// modestReadBytes is for a busy one that has no read share.
	modestReadBytes = handshakeFrameBytes
	// largeReadBytes holds any frame of the size that is offered, or many smaller ones for one commit.
	largeReadBytes = streamwire.FrameMax + streamwire.SizeBytes

	// idleTime is how long a connection keeps its buffers while nothing fills them.
	idleTime = time.Second
	// longestWait is that of one read, on a connection with no heartbeats.
	longestWait = time.Hour
	// missedHeartbeats is how many intervals of silence end a connection.
	missedHeartbeats = 2
)

var largeReadBuffers = sync.Pool{New: func() any { return new([largeReadBytes]byte) }}

// input splits a connection's socket into frames without copying them, and watches it for silence.
type input struct {
	connection *Connection
	// maxFrameBytes is the longest frame. Once the connection is open it has room
	// for the largest message: RabbitMQ holds nobody to the size that was agreed, so some clients exceed it.
	maxFrameBytes int64

	buffer     []byte
	start, end int
	// large is the buffer, if that is borrowed with a read share.
	large *[largeReadBytes]byte
	// reserved is what the buffer has of the memory budget, if it was made for one long frame.
	reserved int64

	// busyAt is when something was last published. It is zero once the buffers for that have been given up.
	busyAt time.Time
	// deadline is the socket's. It is moved only when it has passed or is too late, not for each read.
	deadline time.Time
}

func (in *input) init(c *Connection) {
	in.connection, in.maxFrameBytes, in.buffer = c, handshakeFrameBytes, make([]byte, smallReadBytes)
}

// next returns the next frame, which is valid until the next call. Before it
// waits for the socket it commits what the frames so far have published.
func (in *input) next() (streamwire.Frame, error) {
	c := in.connection
	if err := c.awaitRoom(); err != nil {
		return streamwire.Frame{}, err
	}
	for {
		unread := in.buffer[in.start:in.end]
		needed := streamwire.FrameBytes(unread)
		switch {
		case c.alive.Err() != nil: // one read can hold thousands of requests that each wait for the disk
			return streamwire.Frame{}, context.Cause(c.alive)
		case needed > in.maxFrameBytes:
			return streamwire.Frame{}, mistakef(streamwire.FrameTooLarge, "a frame of %d bytes is over the limit of %d", needed, in.maxFrameBytes)
		case needed <= int64(len(unread)):
			in.start += int(needed)
			frame, err := streamwire.ParseFrame(unread[:needed])
			if frame.Key != streamwire.KeyCredit {
				c.writer.handOver()
			}
			return frame, err
		}
		if err := c.commit(); err != nil {
			return streamwire.Frame{}, err
		}
		c.writer.writeInline()
		if err := in.makeRoom(int(needed)); err != nil {
			return streamwire.Frame{}, err
		}
		if err := in.fill(); err != nil {
			return streamwire.Frame{}, err
		}
	}
}

// makeRoom moves what is unread to the front of a buffer that holds the frame which it starts.
func (in *input) makeRoom(needed int) error {
	c := in.connection
	if in.reserved > 0 && in.start > 0 { // its one frame has been handled
		in.replace(make([]byte, smallReadBytes))
	}
	switch crowded := in.end == len(in.buffer) && in.large == nil; {
	case needed <= len(in.buffer) && !crowded:
		if in.start > 0 {
			in.moveTo(in.buffer)
		}
	case needed <= largeReadBytes && c.session != nil && c.options.Memory.TakeReadShare():
		large := largeReadBuffers.Get().(*[largeReadBytes]byte)
		in.replace(large[:])
		in.large = large
		c.intake.publisher.SetFrugal(false)
	case needed <= modestReadBytes && len(in.buffer) == modestReadBytes:
		in.moveTo(in.buffer)
	case needed <= modestReadBytes:
		in.replace(make([]byte, modestReadBytes))
	default:
		if err := c.reserve(int64(needed)); err != nil {
			return err
		}
		in.replace(make([]byte, needed))
		in.reserved = int64(needed)
	}
	return nil
}

func (in *input) moveTo(buffer []byte) {
	in.buffer, in.start, in.end = buffer, 0, copy(buffer, in.buffer[in.start:in.end])
}

// replace moves to another buffer, and gives up the one before.
func (in *input) replace(buffer []byte) {
	c := in.connection
	in.moveTo(buffer)
	if in.large != nil {
		largeReadBuffers.Put(in.large)
		c.options.Memory.GiveReadShare()
		c.intake.publisher.SetFrugal(true)
	}
	c.account.Give(in.reserved)
	in.large, in.reserved, in.busyAt = nil, 0, time.Now()
}

// discard gives up the buffer for good.
func (in *input) discard() { in.replace(nil) }

// rest gives up what only a busy connection needs, but not the room for a frame that is half read.
func (in *input) rest() {
	if len(in.buffer) > smallReadBytes && streamwire.FrameBytes(in.buffer[in.start:in.end]) <= smallReadBytes {
		in.replace(make([]byte, smallReadBytes))
	}
	in.connection.intake.shrink()
	in.busyAt = time.Time{}
}

// fill waits for more bytes. All that was published must have been committed.
func (in *input) fill() error {
	c := in.connection
	c.clientsTurn.Store(true)
	defer c.clientsTurn.Store(false)
	now := time.Now()
	if c.intake.busy {
		in.busyAt, c.intake.busy = now, false
	}
	silence := transport.Silence{Limit: missedHeartbeats * c.terms.heartbeat}
	for {
		if !in.busyAt.IsZero() && now.Sub(in.busyAt) >= idleTime/2 {
			in.rest()
		}
		wait := longestWait
		if len(in.buffer) > smallReadBytes && in.busyAt.IsZero() {
			in.busyAt = now
		}
		if !in.busyAt.IsZero() {
			wait = idleTime
		}
		if wanted := silence.Next(now, wait); !in.deadline.After(now) || in.deadline.After(wanted) {
			in.deadline = wanted
			_ = c.socket.SetReadDeadline(wanted) // the read meets any failure
		}
		// This follows the setting, which may have undone an interrupt.
		if c.alive.Err() != nil {
			return context.Cause(c.alive)
		}
		count, err := c.socket.Read(in.buffer[in.end:])
		in.end += count
		if count > 0 || err == nil {
			return nil
		}
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return brokenError{err}
		}
		now = time.Now()
		silent := silence.TimedOut(now)
		if silent && c.alive.Err() == nil {
			return brokenError{fmt.Errorf("%w: nothing arrived for %v", errSilent, silence.Limit)}
		}
	}
}

// reserve waits for memory, having first handed on what others could be waiting for.
func (c *Connection) reserve(bytes int64) error {
	taken := c.account.TryTake(bytes)
	if taken {
		return nil
	}
	if err := c.commit(); err != nil {
		return err
	}
	return c.account.Take(c.alive, bytes)
}
