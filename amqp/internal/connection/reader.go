package connection

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/runnel/runnel/amqp/internal/transport"
	"github.com/runnel/runnel/amqp/internal/wire"
)

// read handles frames until the connection ends, and returns why.
func (c *Connection) read() error {
	for active := false; ; {
		frame, ok, err := c.input.frames.Buffered()
		switch {
		case err != nil:
		case c.alive.Err() != nil: // one read can hold thousands of methods that each wait for the disk
			err = context.Cause(c.alive)
		case ok:
			active = active || frame.Type != wire.FrameHeartbeat
			err = c.handleFrame(frame)
		default:
			err = c.flush()
			if err == nil && c.confirmsPiledUp {
				err = c.drainConfirms()
			}
			if err == nil {
				err, active = c.input.fill(active), false
			}
		}
		if err != nil {
			return err
		}
	}
}

// flush hands on all that the frames so far have caused. It precedes every wait.
func (c *Connection) flush() error {
	_, err := c.commit()
	if c.answered {
		c.answered, c.pacer.mixed = false, true
		c.writer.writeInline()
	}
	return err
}

func (c *Connection) handleFrame(frame wire.Frame) error {
	switch {
	case frame.Type == wire.FrameHeartbeat && frame.Channel == 0:
		return nil
	case frame.Type != wire.FrameMethod && frame.Type != wire.FrameHeader && frame.Type != wire.FrameBody:
		return frameError.errorf("a frame of type %d on channel %d", frame.Type, frame.Channel)
	case frame.Channel == 0:
		return c.handleConnectionFrame(frame)
	}
	ch := c.channels[frame.Channel]
	if ch == nil {
		return c.openChannel(frame)
	}
	if ch.closing.Load() {
		return ch.handleWhileClosing(frame)
	}
	err := ch.handleFrame(frame)
	if err == nil || isBroken(err) {
		return err
	}
	e := *asException(err)
	e.method = wire.IDBasicPublish
	if frame.Type == wire.FrameMethod {
		e.method = wire.PeekMethod(frame.Payload)
	}
	if e.code.closesConnection() {
		return &e
	}
	// What was published before the mistake stays, and is confirmed.
	if err := c.settlePublishes(); err != nil {
		return err
	}
	ch.discardUnfinished()
	ch.whilePaused(func() { ch.closeWith(&e) })
	c.answered = true
	return nil
}

func (c *Connection) handleConnectionFrame(frame wire.Frame) error {
	if frame.Type != wire.FrameMethod {
		return unexpectedFrame.errorf("content on channel 0")
	}
	method, err := wire.ParseMethod(frame.Payload)
	switch method := method.(type) {
	case nil:
		return err
	case *wire.ConnectionClose:
		// Publishes can wait for room on disk only while the connection is alive.
		if _, err := c.commit(); err != nil {
			return err
		}
		return errClosedByClient
	case *wire.ConnectionUpdateSecret:
		return c.updateSecret(method)
	default:
		if method.ID().IsConnection() {
			return &exception{commandInvalid, "unexpected " + method.ID().String() + " on an open connection", method.ID()}
		}
		return &exception{channelError, "unexpected " + method.ID().String() + " on channel 0", method.ID()}
	}
}

// answer queues a method that belongs to no open channel.
func (c *Connection) answer(channel uint16, method wire.Method) error {
	c.send(channel, method)
	return c.awaitRoom()
}

// awaitRoom stops reading from a client that does not read what it is sent.
func (c *Connection) awaitRoom() error {
	c.answered = true
	for {
		c.mu.Lock()
		full := c.output.full()
		c.mu.Unlock()
		if !full {
			return nil
		}
		c.clientsTurn.Store(true)
		err := c.awaitDrained()
		c.clientsTurn.Store(false)
		if err != nil {
			return err
		}
	}
}

// awaitDrained waits for the writer to take the output. Heartbeats go unread
// meanwhile, so the client must show that it is alive by taking some bytes.
func (c *Connection) awaitDrained() error {
	limit := missedHeartbeats * c.terms.heartbeat
	silence := transport.Silence{Limit: limit}
	for {
		sent, now := c.socket.Sent(), time.Now()
		timedOut, err := c.await(c.writer.drained, silence.Next(now, longestWait).Sub(now))
		if !timedOut {
			return err
		}
		silent := silence.TimedOut(time.Now())
		if c.socket.Sent() != sent {
			silence = transport.Silence{Limit: limit}
		} else if silent {
			return brokenError{fmt.Errorf("missed heartbeats: nothing was read for %v", limit)}
		}
	}
}

// await waits for an event, the end of the connection, or the limit unless that is 0.
func (c *Connection) await(event <-chan struct{}, limit time.Duration) (timedOut bool, _ error) {
	if err := c.flush(); err != nil {
		return false, err
	}
	var timeout <-chan time.Time
	if limit > 0 {
		timeout = time.After(limit)
	}
	select {
	case <-event:
		return false, nil
	case <-c.alive.Done():
		return false, context.Cause(c.alive)
	case <-timeout:
		return true, nil
	}
}

const lowOnDisk = "low on disk"

// awaitWritable holds a publisher back while the disk is low or damaged.
func (c *Connection) awaitWritable() error {
	store, changed := c.store, make(chan struct{}, 1)
	defer store.WatchHealth(func() { signal(changed) })()
	health := store.Health()
	if health.Writable() {
		return nil
	}
	reason := lowOnDisk
	if health.Damage != nil {
		reason = "stored data is damaged"
	}
	c.log(slog.LevelInfo, "blocking a publisher", errors.New(reason))
	c.block(reason)
	for !store.Health().Writable() {
		if _, err := c.await(changed, 0); err != nil {
			return err
		}
	}
	c.unblock()
	return nil
}

// tellRoomWait tells the client that a commit waits for room on disk, or has it now.
func (c *Connection) tellRoomWait(waiting bool) {
	if waiting {
		c.block(lowOnDisk)
	} else {
		c.unblock()
	}
	c.writer.wake()
}

// block begins a wait. One may begin within another, as a publisher that is held back
// commits what it sent before. The client hears only of the outer one.
func (c *Connection) block(reason string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.blocks++
	if c.blocks == 1 {
		c.tellBlocking(&wire.ConnectionBlocked{Reason: reason})
	}
}

func (c *Connection) unblock() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.blocks--
	if c.blocks == 0 {
		c.tellBlocking(&wire.ConnectionUnblocked{})
	}
}

func (c *Connection) tellBlocking(notice wire.Method) {
	if c.terms.hearsBlocked {
		c.output.append(0, notice)
		c.answered = true
	}
}

// signal notes an event in a channel that holds one.
func signal(events chan<- struct{}) {
	select {
	case events <- struct{}{}:
	default:
	}
}
