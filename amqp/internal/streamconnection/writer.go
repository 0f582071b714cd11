package streamconnection

import (
	"sync/atomic"
	"time"

	"github.com/runnel/runnel/amqp/internal/broker"
	"github.com/runnel/runnel/amqp/internal/streamwire"
	"github.com/runnel/runnel/amqp/internal/transport"
	"github.com/runnel/runnel/stream"
)

// keptOutputBytes is the most that a connection keeps for its next answers, and again for its next confirms.
const keptOutputBytes = 16 << 10

// writer is a connection's second goroutine. It holds no lock while it reads the
// store or writes to the socket, so a stalled client holds up nobody else.
type writer struct {
	connection            *Connection
	woken, drained, ended chan struct{}
	// synced is the method onSynced, kept so that handing it out does not allocate.
	synced func(error)

	// heartbeats is nil until the connection is open, and without them. Its interval is set before it.
	heartbeats        atomic.Pointer[time.Timer]
	heartbeatInterval time.Duration
	heartbeatDue      atomic.Bool

	// These are the reader's. Owed is set while it has left work and has not woken the writer.
	owed         bool
	inlineRounds uint

	// Whoever has the duty may use the rest.
	duty transport.Duty
	// leftOver is set if the reader could not send all of a round.
	leftOver bool
	// spare takes the place of the output that a round takes.
	spare []byte
	wrote bool
	// turns are those of this round, and scanning the subscriptions that wait for one of the broker's turns to scan.
	turns    []turn
	scanning []*subscription
	chunks   chunker
}

// turn is a subscription with the feed that it had when the round began.
type turn struct {
	subscription *subscription
	feed         *broker.Feed
}

func (w *writer) init(c *Connection) {
	w.connection, w.synced = c, w.onSynced
	w.woken, w.drained, w.ended = make(chan struct{}, 1), make(chan struct{}, 1), make(chan struct{})
	w.chunks.init(c)
}

func (w *writer) wake() { signal(w.woken) }

// onSynced hears how a commit ended. One that was lost is never confirmed.
func (w *writer) onSynced(err error) {
	if err != nil {
		w.connection.Interrupt(err)
	}
	w.wake()
}

func (w *writer) startHeartbeats(interval time.Duration) {
	if interval == 0 {
		return
	}
	w.heartbeatInterval = interval / 2
	timer := time.AfterFunc(longestWait, func() {
		w.heartbeatDue.Store(true)
		w.wake()
	})
	w.heartbeats.Store(timer)
	timer.Reset(w.heartbeatInterval)
}

func (w *writer) serve() {
	c := w.connection
	defer close(w.ended)
	// After a failure of the server's own there is still the close to send, unless that fails too.
	for range 2 {
		err := c.guard(w.loop)
		w.chunks.release()
		if err == nil {
			break
		}
		if isBroken(err) {
			w.awaitLastWords()
			c.Interrupt(err)
			break
		}
		c.Interrupt(err)
		w.wake() // the failed round may have been the last
	}
}

// lastWordsTime is how long the reader may go on after a write has failed. The
// last that a consumer sends is often the offset that it has reached.
const lastWordsTime = 250 * time.Millisecond

func (w *writer) awaitLastWords() {
	select {
	case <-w.connection.alive.Done():
	case <-time.After(lastWordsTime):
	}
}

// stopHeartbeats follows the end of the goroutine.
func (w *writer) stopHeartbeats() {
	if timer := w.heartbeats.Load(); timer != nil {
		timer.Stop()
	}
}

func (w *writer) loop() error {
	for {
		mayScan := w.wait()
		if w.leftOver {
			w.leftOver = false
			if err := w.send(); err != nil {
				return err
			}
		}
		more, last := w.gather(mayScan)
		if more {
			w.wake()
		}
		if err := w.send(); last || err != nil {
			return err
		}
	}
}

func (w *writer) send() error {
	defer w.endRound()
	return w.chunks.send()
}

func (w *writer) endRound() {
	if frames := w.chunks.frames; cap(frames) <= keptOutputBytes {
		w.spare = frames[:0]
	}
	w.chunks.release()
}

// wait returns when there is work, and reports whether it has taken a turn to scan.
func (w *writer) wait() (mayScan bool) {
	if len(w.scanning) == 0 {
		w.duty.Rest(w.woken)
		return false
	}
	return w.connection.options.Broker.BeginScanUnless(w.woken)
}

// gather takes the output, and builds chunks for as many subscriptions as the buffer has room for.
func (w *writer) gather(mayScan bool) (more, last bool) {
	c := w.connection
	if mayScan {
		defer c.options.Broker.EndScan()
	}
	frames, last, streamGone := w.take(mayScan)
	if streamGone {
		c.dropGone()
	}
	more = w.serveTurns()
	w.wrote = w.wrote || len(frames) > 0 || !w.chunks.empty()
	if w.heartbeatDue.Load() {
		w.heartbeatDue.Store(false)
		if !w.wrote && !last {
			frames = streamwire.Append(frames, streamwire.KeyHeartbeat)
		}
		w.wrote = false
		w.heartbeats.Load().Reset(w.heartbeatInterval)
	}
	w.chunks.frames = frames
	return more, last
}

// take starts a round. The output and the feeds are taken at one moment, so no
// chunk goes before the answer to its subscribe, or after the notice of its end.
func (w *writer) take(mayScan bool) (frames []byte, last, streamGone bool) {
	c := w.connection
	c.mu.Lock()
	defer c.mu.Unlock()
	c.releaseConfirms()
	frames, c.output, w.spare = c.output, w.spare, nil
	if len(frames) > 0 {
		signal(w.drained)
	}
	w.turns = w.turns[:0]
	if mayScan {
		w.addTurn(w.scanning[0])
		w.scanning = w.scanning[1:]
	}
	for _, s := range c.ready {
		w.addTurn(s)
	}
	clear(c.ready)
	c.ready = c.ready[:0]
	streamGone = c.streamGone && !c.deleting
	c.streamGone = c.streamGone && c.deleting
	return frames, c.finished, streamGone
}

func (w *writer) addTurn(s *subscription) {
	s.scheduled = false
	if s.feed != nil {
		w.turns = append(w.turns, turn{s, s.feed})
	}
}

// serveTurns builds chunks until the buffer is full. Those who missed their turn come first next time.
// It reports whether it has scheduled any for another round.
func (w *writer) serveTurns() (more bool) {
	c := w.connection
	defer clear(w.turns)
	for index, each := range w.turns {
		if c.alive.Err() != nil {
			return more
		}
		s := each.subscription
		progress, err := w.chunks.build(s, each.feed)
		if w.chunks.full() {
			for _, missed := range w.turns[index+1:] {
				more = missed.subscription.scheduleWithCredit() || more
			}
		}
		switch {
		case s.unlessGone(err) != nil:
			c.Interrupt(err)
		case progress == stream.Stopped:
			more = s.scheduleWithCredit() || more
		case progress == stream.Yielded:
			w.addScan(s)
		}
		if w.chunks.full() {
			return more
		}
	}
	return more
}

func (w *writer) addScan(s *subscription) {
	w.connection.mu.Lock()
	defer w.connection.mu.Unlock()
	if !s.scheduled {
		s.scheduled = true
		w.scanning = append(w.scanning, s)
	}
}
