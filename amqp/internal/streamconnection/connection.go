// Package streamconnection speaks RabbitMQ's stream protocol to one client. It
// acts on the broker through a session, and turns every error into a code in one place.
//
// A [Connection] has two goroutines. Its reader handles frames, and commits all
// the publishes of one socket read as one batch. Its writer sends confirms as
// fsyncs complete, and builds chunks for the subscriptions that have messages and
// credit. While the writer rests, the reader sends its own answers and what a credit frees.
// Whatever a client sends, and whatever panics, only its own connection closes.
//
// Its one lock comes after all of the broker's and the store's, and is never held
// across a call of either or a write to the socket.
package streamconnection

import (
	"context"
	"errors"
	"log/slog"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/runnel/runnel/amqp/internal/broker"
	"github.com/runnel/runnel/amqp/internal/memory"
	"github.com/runnel/runnel/amqp/internal/streamwire"
	"github.com/runnel/runnel/amqp/internal/transport"
	"github.com/runnel/runnel/stream"
)

// closeTime is how long a closing connection waits for its peer to read and to hang up.
const closeTime = 2 * time.Second

// Options are what a listener's connections share. None may change.
type Options struct {
	Broker *broker.Broker
	Memory *memory.Budget
	Logger *slog.Logger
	// Identity returns the server's properties.
	Identity func() map[string]string
	// MaxMessageBytes is the largest body.
	MaxMessageBytes int64
	// Advertise is where clients are told to connect. What it lacks is taken from the address that each reached.
	Advertise Address
}

// Connection is one client. Only its reader goroutine uses what is not marked otherwise.
type Connection struct {
	options *Options
	store   *stream.Store
	socket  *transport.Socket
	account *memory.Account
	// refused is why the client may not open a vhost, if it may not.
	refused error
	// alive ends, with the cause, when any goroutine calls Interrupt.
	alive context.Context
	end   context.CancelCauseFunc

	// terms and session are fixed once the handshake is over.
	terms   terms
	session *broker.Session

	input  input
	intake intake
	// deliverVersion is that of the deliver frames of later subscriptions.
	deliverVersion uint16
	// loggedAt is when logRarely last logged.
	loggedAt time.Time

	// mu guards these, and the state of the account.
	mu            sync.Mutex
	publishers    map[streamwire.ID]*publisher
	subscriptions map[streamwire.ID]*subscription
	// output is frames that await the writer. They go before any chunk that it builds after taking them.
	output   []byte
	confirms confirms
	// ready are the subscriptions that await a turn.
	ready []*subscription
	// streamGone is set once a stream in use has been deleted. Deleting holds the notice back until the answer is out.
	streamGone, deleting bool
	// lastRequest is the correlation ID of the server's latest request.
	lastRequest streamwire.Correlation
	// finished is set once the output ends with the last frame.
	finished bool

	writer writer

	// clientsTurn is set while the reader waits for the client to send or to read.
	clientsTurn, blocked atomic.Bool
}

// New returns the connection for a socket on which nothing has been read. If
// refused is not nil, the client is turned away at the end of its handshake.
func New(options *Options, socket *transport.Socket, refused error) *Connection {
	c := &Connection{
		options: options, store: options.Broker.Store(), socket: socket, refused: refused, deliverVersion: 1,
		publishers: map[streamwire.ID]*publisher{}, subscriptions: map[streamwire.ID]*subscription{},
	}
	c.account = options.Memory.NewAccount(c)
	c.alive, c.end = context.WithCancelCause(context.Background())
	c.input.init(c)
	c.writer.init(c)
	return c
}

// Serve is the reader goroutine. It returns once the socket is closed and the writer has ended.
func (c *Connection) Serve() {
	defer func() { _ = c.socket.Close() }()
	go c.writer.serve()
	cause := c.guard(c.open)
	if cause == nil {
		c.log(slog.LevelDebug, "connection opened", nil)
		cause = c.guard(c.read)
	}
	c.end(cause)
	if c.session != nil {
		c.release(cause)
	}
	c.input.discard()
	c.sayGoodbye(cause)
	c.account.GiveAll()
}

// release stores what was published, and ends all that the session holds.
func (c *Connection) release(cause error) {
	var err error
	if !errors.Is(cause, errPanicked) { // or the batch, and so its confirms, cannot be trusted
		err = c.guard(c.settle)
	}
	err = errors.Join(err, c.guard(func() error {
		c.dropAll()
		return c.session.Close()
	}))
	if err != nil && !errors.Is(err, stream.ErrClosed) {
		c.log(slog.LevelError, "could not release all that a connection held", err)
	}
}

// sayGoodbye sends what is left. Only a mistake or a fault gets a close frame:
// clients take one as final, and reconnect only after a socket has simply closed.
func (c *Connection) sayGoodbye(cause error) {
	deadline := time.Now().Add(closeTime)
	switch {
	case isBroken(cause):
		level := slog.LevelDebug // most clients never send a close
		if errors.Is(cause, errSilent) {
			level = slog.LevelInfo
		}
		c.log(level, "connection lost", cause)
		deadline = time.Now()
	case errors.Is(cause, errHangUp) || errors.Is(cause, stream.ErrClosed):
		c.log(slog.LevelDebug, "connection closed", cause)
	default:
		c.log(slog.LevelWarn, "closing a connection", cause)
		c.locked(func() { c.request(streamwire.KeyClose, &streamwire.Notice{Code: codeOf(cause), Text: cause.Error()}) })
	}
	_ = c.socket.SetWriteDeadline(deadline) // the write meets any failure
	c.locked(func() { c.finished = true })
	c.writer.wake()
	<-c.writer.ended
	c.writer.stopHeartbeats()
	c.socket.CloseWrite()
	_ = c.socket.SetReadDeadline(deadline) // the read meets any failure
	c.socket.Discard()
}

// Interrupt makes the reader close the connection. Any goroutine may call it.
func (c *Connection) Interrupt(cause error) {
	c.end(cause)
	_ = c.socket.SetReadDeadline(time.Unix(1, 0)) // a closed socket has no read to end
}

// Evict implements broker.Peer.
func (c *Connection) Evict(reason string) { c.Interrupt(hangUp(reason)) }

// Traffic implements memory.Holder.
func (c *Connection) Traffic() (bytes int64, clientsTurn bool) {
	return c.socket.Received() + c.socket.Sent(), c.clientsTurn.Load()
}

func (c *Connection) log(level slog.Level, message string, err error) {
	if !c.options.Logger.Enabled(context.Background(), level) {
		return
	}
	attributes := []slog.Attr{slog.String("connection", c.socket.Name()), slog.String("protocol", "stream")}
	if c.session != nil {
		attributes = append(attributes, slog.String("user", c.session.User().Name), slog.String("vhost", c.session.VHost().Name()))
	}
	if err != nil {
		attributes = append(attributes, slog.String("reason", err.Error()))
	}
	c.options.Logger.LogAttrs(context.Background(), level, message, attributes...)
}

// locked does work under the connection's lock, which a panic does not leave held.
func (c *Connection) locked(work func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	work()
}

// guard turns a panic into an error, so that it closes this connection alone.
func (c *Connection) guard(work func() error) (err error) {
	defer func() {
		if value := recover(); value != nil {
			c.options.Logger.Error("a connection panicked", "connection", c.socket.Name(), "panic", value, "stack", string(debug.Stack()))
			err = errPanicked
		}
	}()
	return work()
}

// send queues a frame of the reader's.
func (c *Connection) send(key streamwire.Key, contents ...streamwire.Content) {
	c.locked(func() { c.output = streamwire.Append(c.output, key, contents...) })
	c.writer.owe()
}

// respond queues the answer to a request. The content may be nil.
func (c *Connection) respond(key streamwire.Key, id streamwire.Correlation, code streamwire.Code, content streamwire.Content) {
	c.send(key|streamwire.Response, &id, &code, content)
}

// request queues a request of the server's. The caller holds the lock, and wakes the writer.
func (c *Connection) request(key streamwire.Key, content streamwire.Content) streamwire.Correlation {
	c.lastRequest++
	c.output = streamwire.Append(c.output, key, &c.lastRequest, content)
	return c.lastRequest
}

// signal notes an event in a channel that holds one.
func signal(events chan<- struct{}) {
	select {
	case events <- struct{}{}:
	default:
	}
}
