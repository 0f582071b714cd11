// Package connection speaks AMQP 0-9-1 to one client: the handshake, channels,
// publishes, deliveries and confirms. It acts on the broker through a session, and
// turns every error into a reply code in one place.
//
// A [Connection] has two goroutines. Its reader handles frames, and commits all
// the publishes of one socket read as one batch. Its writer pulls from the
// consumers that have something, and sends confirms as fsyncs complete. Neither
// streams nor consumers have goroutines of their own. Whatever a client sends, and
// whatever panics, only its own connection closes.
//
// It has three locks, and holds none across a commit or a write to its socket.
// The lock of its consumers comes before all of the broker's, since delivering and
// acking are done under it. Connection.mu and writer.readyMu come after all of the
// broker's and the store's, so neither is held across a read of the disk.
package connection

import (
	"context"
	"log/slog"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/runnel/runnel/amqp/internal/broker"
	"github.com/runnel/runnel/amqp/internal/memory"
	"github.com/runnel/runnel/amqp/internal/transport"
	"github.com/runnel/runnel/amqp/internal/wire"
	"github.com/runnel/runnel/stream"
)

// Options are what a server's connections share. All must be set, and none may change.
type Options struct {
	Broker *broker.Broker
	Memory *memory.Budget
	Logger *slog.Logger
	// Identity returns the server's properties, but for its capabilities.
	Identity func() map[string]string
	// MaxMessageBytes is the largest body.
	MaxMessageBytes int64
}

// Connection is one client. Only its reader goroutine uses what is not marked otherwise.
type Connection struct {
	options *Options
	broker  *broker.Broker
	store   *stream.Store
	commits commits
	socket  *transport.Socket
	account *memory.Account
	// refused is what the client is told in place of open-ok, if anything.
	refused error
	// alive ends, with the cause, when any goroutine calls Interrupt.
	alive context.Context
	end   context.CancelCauseFunc

	// terms and session are fixed once the handshake is over.
	terms   terms
	session *broker.Session

	input     input
	pacer     pacer
	publisher *broker.Publisher
	// publishing are the channels with publishes that the publisher has not committed.
	publishing []*channel
	// commitEnded is onCommitEnded, kept so that passing it does not allocate.
	commitEnded func(error)
	// answered is set if the writer must be woken before the next wait.
	answered bool
	// confirmsPiledUp is set if the reader must wait for the client to read its confirms.
	confirmsPiledUp bool

	// mu guards these. The reader changes channels under it, and so may read that map without.
	mu         sync.Mutex
	channels   map[uint16]*channel
	output     output
	confirming []*channel
	// blocks counts the waits for the disk that hold the client back.
	blocks int

	consumers consumers
	writer    writer

	// clientsTurn is set while the reader waits for the client to send or to read.
	clientsTurn       atomic.Bool
	evicted, panicked atomic.Bool
}

// New returns the connection for a socket on which nothing has been read. If
// refused is not nil, the client is told that at the end of its handshake.
func New(options *Options, socket *transport.Socket, refused error) *Connection {
	c := &Connection{
		options: options, broker: options.Broker, store: options.Broker.Store(), commits: options.Broker.Store(),
		socket: socket, refused: refused, channels: map[uint16]*channel{},
	}
	c.commitEnded = c.onCommitEnded
	c.account = options.Memory.NewAccount(c)
	c.alive, c.end = context.WithCancelCause(context.Background())
	c.input.init(c)
	c.writer.init(c)
	c.consumers.init(c.writer.wake)
	return c
}

// Serve is the reader goroutine. It returns once the socket is closed and the writer has ended.
func (c *Connection) Serve() {
	defer c.input.release()
	defer func() { _ = c.socket.Close() }()
	defer c.end(nil)
	opened := c.open()
	if !opened {
		return
	}
	c.publisher = c.session.NewPublisher()
	c.publisher.WaitForRoom(c.alive, c.tellRoomWait)
	c.input.release()
	go c.writer.serve()
	cause := c.guard(func() error {
		c.log(slog.LevelDebug, "connection opened", nil)
		return c.read()
	})
	c.end(cause)
	cause = c.release(cause)
	c.attempt(func() { c.sayGoodbye(cause) })
	if c.panicked.Load() {
		c.account.GiveAll()
	}
}

// Interrupt makes the reader close the connection. Any goroutine may call it.
func (c *Connection) Interrupt(cause error) {
	c.end(cause)
	_ = c.socket.SetReadDeadline(time.Unix(1, 0)) // a closed socket has no read to end
}

// Evict implements broker.Peer. It closes the connection with 320.
func (c *Connection) Evict(reason string) {
	c.evicted.Store(true)
	c.Interrupt(connectionForced.errorf("%s", reason))
}

// Traffic implements memory.Holder.
func (c *Connection) Traffic() (bytes int64, clientsTurn bool) {
	return c.socket.Received() + c.socket.Sent(), c.clientsTurn.Load()
}

func (c *Connection) log(level slog.Level, message string, err error) {
	attributes := []slog.Attr{slog.String("connection", c.socket.Name())}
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

// send queues a method for the writer.
func (c *Connection) send(channel uint16, method wire.Method) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.output.append(channel, method)
}

// guard turns a panic into an error, so that it closes this connection alone.
func (c *Connection) guard(work func() error) (err error) {
	defer func() {
		if value := recover(); value != nil {
			c.panicked.Store(true)
			c.options.Logger.Error("a connection panicked", "connection", c.socket.Name(), "panic", value, "stack", string(debug.Stack()))
			err = internalError.errorf("the server failed: see its log")
		}
	}()
	return work()
}

// attempt is guard for one step of closing, whose panic must not skip the rest.
func (c *Connection) attempt(step func()) {
	_ = c.guard(func() error { // which has logged it
		step()
		return nil
	})
}
