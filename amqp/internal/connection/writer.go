package connection

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/runnel/runnel/amqp/internal/memory"
	"github.com/runnel/runnel/amqp/internal/transport"
	"github.com/runnel/runnel/amqp/internal/wire"
)

// lastWordsTime is how long the reader may go on after a write has failed. The
// acks that a client sent before it died decide which message is blamed for that.
const lastWordsTime = 250 * time.Millisecond

// writer is a connection's second goroutine. It holds no lock while it writes,
// so a stalled socket holds up nobody else.
type writer struct {
	connection *Connection
	// wake signals woken, and is kept so that handing it out does not allocate.
	wake                  func()
	woken, drained, ended chan struct{}
	heartbeatDue          atomic.Bool

	// readyMu guards ready, and is taken from inside the store.
	readyMu sync.Mutex
	ready   []*subscription

	// last is set under the connection's lock once the output ends with the last frame.
	last bool

	// tryWrite never waits. It is nil if the socket cannot do that.
	tryWrite func([]byte) int

	// Whoever has the duty may use the rest.
	duty transport.Duty
	// gathered is the output of the round that is under way.
	gathered output
	// paused is set if the last round found deliveries paused.
	paused bool
	// leftOver is what the reader gathered and could not send.
	leftOver *output
	// serving are the subscriptions of this round, and scanning those that need
	// one of the broker's turns for long scans.
	serving, scanning []*subscription
	// limit is where gathering stops.
	limit int
	// Deliveries are gathered in one of these, if it could be borrowed.
	borrowed *memory.WriteBuffer
	wide     *memory.WideBuffer
	// behind is set if the last round gathered much, as in a replay, so that the next asks for a wide buffer.
	behind bool
	spare  []byte
	wrote  bool
}

func (w *writer) init(c *Connection) {
	w.connection = c
	if c.socket.CanTryWrite() {
		w.tryWrite = c.socket.TryWrite
	}
	w.woken, w.drained, w.ended = make(chan struct{}, 1), make(chan struct{}, 1), make(chan struct{})
	w.wake = func() { signal(w.woken) }
}

// schedule gives a subscription a place in the next round, and reports whether it had none.
func (w *writer) schedule(s *subscription) bool {
	wasScheduled := s.scheduled.Load() || s.scheduled.Swap(true)
	if wasScheduled {
		return false
	}
	w.readyMu.Lock()
	defer w.readyMu.Unlock()
	w.ready = append(w.ready, s)
	return true
}

// finish sends what is queued and then the method, if there is one, and waits for the goroutine.
func (w *writer) finish(method wire.Method, deadline time.Time) {
	c := w.connection
	_ = c.socket.SetWriteDeadline(deadline)
	c.mu.Lock()
	w.last = true
	if method != nil {
		c.output.append(0, method)
	}
	c.mu.Unlock()
	w.wake()
	<-w.ended
	c.output.discard(c.account)
	w.gathered.discard(c.account)
}

// serve is the writer goroutine.
func (w *writer) serve() {
	c := w.connection
	defer close(w.ended)
	defer w.giveBack()
	var heartbeats *time.Timer
	if c.terms.heartbeat > 0 {
		heartbeats = time.AfterFunc(c.terms.heartbeat/2, func() {
			w.heartbeatDue.Store(true)
			w.wake()
		})
		defer heartbeats.Stop()
	}
	// After a failure of the server's own there is still the close to send, unless that fails too.
	for range 2 {
		err := c.guard(func() error { return w.loop(heartbeats) })
		if err == nil {
			return
		}
		if isBroken(err) {
			w.awaitLastWords()
			c.Interrupt(err)
			return
		}
		c.Interrupt(err)
		w.wake() // the failed round may have been the last
	}
}

// awaitLastWords lets the reader get to the end of a broken socket, and drops its answers.
func (w *writer) awaitLastWords() {
	c, deadline := w.connection, time.After(lastWordsTime)
	for {
		var unsent output
		c.locked(func() { unsent.takeFrom(&c.output) })
		unsent.discard(c.account)
		signal(w.drained)
		select {
		case <-w.woken:
		case <-c.alive.Done():
			return
		case <-deadline:
			return
		}
	}
}

func (w *writer) loop(heartbeats *time.Timer) error {
	c := w.connection
	for more := false; ; {
		hasTurn := false
		if len(w.scanning) > 0 && !w.paused {
			if more {
				w.wake() // so as not to wait for the turn
			}
			hasTurn = c.broker.BeginScanUnless(w.woken)
		} else if !more {
			if err := w.rest(); err != nil {
				return err
			}
		}
		var out output
		var last bool
		out, more, last = w.gather(hasTurn)
		if w.heartbeatDue.Load() {
			w.heartbeatDue.Store(false)
			if !w.wrote && len(out.bytes) == 0 {
				out.bytes = wire.AppendFrame(out.bytes, wire.FrameHeartbeat, 0, nil)
			}
			w.wrote = false
			heartbeats.Reset(c.terms.heartbeat / 2)
		} else {
			w.wrote = w.wrote || len(out.bytes) > 0
		}
		if err := w.send(out); err != nil || last {
			return err
		}
	}
}

// gather takes the output, after adding confirms and a round of deliveries to it.
func (w *writer) gather(hasTurn bool) (out output, more, last bool) {
	c := w.connection
	if hasTurn {
		defer c.broker.EndScan()
	}
	// The lock comes before the output is taken, so that an answer precedes the deliveries that it allows.
	w.paused = !c.consumers.lockUnlessPaused()
	if w.paused {
		last = w.takeOutput()
	} else {
		defer c.consumers.unlock()
		last = w.takeOutput()
		more = w.deliver(hasTurn)
	}
	out.takeFrom(&w.gathered)
	return out, more, last
}

// takeOutput starts a round with the answers and confirms that are due, and reports whether they are the last.
func (w *writer) takeOutput() (last bool) {
	c := w.connection
	c.mu.Lock()
	defer c.mu.Unlock()
	c.appendConfirms()
	if c.output.full() {
		signal(w.drained)
	}
	w.gathered.takeFrom(&c.output)
	c.output.bytes, w.spare = w.spare, nil
	return w.last
}

// deliver serves the subscriptions that are due, and reports whether any still are.
func (w *writer) deliver(hasTurn bool) (more bool) {
	if len(w.serving) == 0 {
		w.readyMu.Lock()
		w.serving, w.ready = w.ready, w.serving
		w.readyMu.Unlock()
	}
	if hasTurn {
		w.serving = append(w.serving, w.scanning[0])
		w.scanning = w.scanning[1:]
	}
	if len(w.serving) > 0 {
		w.serveRound()
	}
	w.readyMu.Lock()
	defer w.readyMu.Unlock()
	return len(w.serving)+len(w.ready) > 0
}

// serveRound lets each subscription deliver, until the buffer is full. The rest come first next time.
func (w *writer) serveRound() {
	out := &w.gathered
	w.limit = modestWriteBytes
	var buffer []byte
	if len(out.bytes) < modestWriteBytes {
		buffer = w.borrow()
	}
	if buffer != nil {
		small := out.bytes
		out.bytes = buffer[:copy(buffer, small)]
		w.limit = len(buffer)
		w.keep(small)
	}
	served := 0
	for full := false; served < len(w.serving) && !full; served++ {
		full = w.serving[served].serve()
	}
	left := copy(w.serving, w.serving[served:])
	clear(w.serving[left:])
	w.serving = w.serving[:left]
	w.behind = len(out.bytes) >= memory.WriteBufferBytes/2
}

func (w *writer) send(out output) error {
	defer w.release(&out)
	start := 0
	for _, pending := range out.bodies {
		if err := w.write(out.bytes[start:pending.at]); err != nil {
			return err
		}
		if err := w.sendBody(pending); err != nil {
			return err
		}
		start = pending.at
	}
	return w.write(out.bytes[start:])
}

func (w *writer) sendBody(pending pendingBody) error {
	var frames []byte
	frame := func(part []byte) {
		frames = wire.AppendBody(frames[:0], pending.channel, part, w.connection.terms.frameMax)
	}
	for pending.body.Remaining() > 0 {
		if err := pending.body.Next(frame); err != nil {
			return fmt.Errorf("reading a body of '%s': %w", pending.queue, err)
		}
		if err := w.write(frames); err != nil {
			return err
		}
	}
	return nil
}

// write sends more than a buffer holds in pieces, so that a slow client's progress shows.
func (w *writer) write(bytes []byte) error {
	pieceBytes := wideRoundBytes
	if len(bytes) > pieceBytes {
		pieceBytes = memory.ProgressBytes / 2
	}
	for piece := range slices.Chunk(bytes, pieceBytes) {
		if _, err := w.connection.socket.Write(piece); err != nil {
			return brokenError{err}
		}
	}
	return nil
}
