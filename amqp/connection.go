package amqp

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"net"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/runnel/runnel/amqp/internal/broker"
	"github.com/runnel/runnel/amqp/internal/wire"
)

const (
	// closeTime is how long a closing connection waits for its peer to read and to answer.
	closeTime = 2 * time.Second
	// alertTime is how long it then waits to send the end of TLS.
	alertTime = 250 * time.Millisecond
)

// errClosedByClient ends a connection whose client sent connection.close.
var errClosedByClient = errors.New("closed by the client")

// brokenError is a connection that ended without a close.
type brokenError struct{ error }

func isBroken(err error) bool {
	_, broken := errors.AsType[brokenError](err)
	return broken
}

// connection is one client. Only its reader goroutine uses what is not marked otherwise.
type connection struct {
	server *Server
	socket net.Conn
	// surplus is set if the server had its fill of connections when this one came.
	surplus bool
	// alive ends, with the cause, when any goroutine calls interrupt.
	alive context.Context
	end   context.CancelCauseFunc

	// terms and session are fixed once the handshake is over.
	terms   terms
	session *broker.Session

	input     input
	publisher *broker.Publisher
	// publishing are the channels with publishes that the publisher has not committed.
	publishing []*channel
	account    account
	// answered is set if the writer must be woken before the next wait.
	answered bool
	// confirmsPiledUp is set if the reader must wait for the client to read its confirms.
	confirmsPiledUp bool

	// mu guards these, and is held for every call of a consumer. The reader
	// changes channels under it, and so may read that map without.
	mu         sync.Mutex
	channels   map[uint16]*channel
	consumers  int
	footprint  footprint
	output     output
	confirming []*channel
	blocked    bool

	writer writer

	received, sent atomic.Int64
	// clientsTurn is set while the reader waits for the client to send or to read.
	clientsTurn atomic.Bool
	panicked    atomic.Bool
}

func newConnection(server *Server, socket net.Conn) *connection {
	c := &connection{server: server, socket: socket, channels: map[uint16]*channel{}}
	c.account = account{budget: &server.memory.bodies, holder: c}
	c.footprint.quota = &server.memory.state
	c.alive, c.end = context.WithCancelCause(context.Background())
	c.input.init(c)
	c.writer.init(c)
	return c
}

func (c *connection) name() string {
	return c.socket.RemoteAddr().String() + " -> " + c.socket.LocalAddr().String()
}

func (c *connection) log(level slog.Level, message string, err error) {
	attributes := []slog.Attr{slog.String("connection", c.name())}
	if c.session != nil {
		attributes = append(attributes, slog.String("user", c.session.User().Name), slog.String("vhost", c.session.VHost().Name()))
	}
	if err != nil {
		attributes = append(attributes, slog.String("reason", err.Error()))
	}
	c.server.options.Logger.LogAttrs(context.Background(), level, message, attributes...)
}

// locked does work under the connection's lock, which a panic does not leave held.
func (c *connection) locked(work func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	work()
}

// interrupt makes the reader close the connection. Any goroutine may call it.
func (c *connection) interrupt(cause error) {
	c.end(cause)
	_ = c.socket.SetReadDeadline(time.Unix(1, 0))
}

func (c *connection) traffic() (bytes int64, clientsTurn bool) {
	return c.received.Load() + c.sent.Load(), c.clientsTurn.Load()
}

// Evict implements broker.Peer.
func (c *connection) Evict(reason string) { c.interrupt(connectionForced.errorf("%s", reason)) }

// run is the reader goroutine, from accept to close.
func (c *connection) run() {
	defer c.input.release()
	defer c.closeSocket()
	defer c.end(nil)
	if !c.open() {
		return
	}
	c.publisher = c.session.NewPublisher()
	c.input.release()
	go c.writer.run()
	cause := c.guard(func() error {
		c.log(slog.LevelDebug, "connection opened", nil)
		return c.read()
	})
	c.end(cause)
	c.release(cause)
	c.attempt(func() { c.sayGoodbye(cause) })
	if c.panicked.Load() {
		c.account.giveAll()
		c.footprint.give(c.footprint.bytes)
	}
}

// open goes through the handshake, or says why not.
func (c *connection) open() bool {
	// Until there is a writer the reader writes, and an interrupt must reach it there too.
	defer context.AfterFunc(c.alive, func() { _ = c.socket.SetWriteDeadline(time.Now().Add(closeTime)) })()
	err := c.guard(c.handshake)
	if err != nil {
		c.attempt(func() { c.refuse(err) })
	}
	return err == nil
}

// closeSocket does not let TLS wait long to tell a peer that has stopped reading.
func (c *connection) closeSocket() {
	if encrypted, ok := c.socket.(*tls.Conn); ok {
		defer time.AfterFunc(alertTime, func() { _ = encrypted.NetConn().Close() }).Stop()
	}
	_ = c.socket.Close()
}

// guard turns a panic into an error, so that it closes this connection alone.
func (c *connection) guard(work func() error) (err error) {
	defer func() {
		if value := recover(); value != nil {
			c.panicked.Store(true)
			c.server.options.Logger.Error("a connection panicked", "connection", c.name(), "panic", value, "stack", string(debug.Stack()))
			err = internalError.errorf("the server failed: see its log")
		}
	}()
	return work()
}

// attempt is guard for one step of closing, whose panic must not skip the rest.
func (c *connection) attempt(step func()) {
	_ = c.guard(func() error { // which has logged it
		step()
		return nil
	})
}

// release stores what was published, and gives back all that the connection holds.
func (c *connection) release(cause error) {
	var err error
	if !c.panicked.Load() { // or the batch, and so its confirms, cannot be trusted
		err = c.guard(c.settlePublishes)
	}
	c.mu.Lock()
	// Consumers go first, so that nothing given back goes to another of them.
	for _, ch := range c.channels {
		c.attempt(ch.cancelAll)
	}
	for _, ch := range c.channels {
		c.attempt(func() { ch.release(isBroken(cause)) })
	}
	c.mu.Unlock()
	if err = errors.Join(err, c.guard(c.session.Close)); err != nil {
		c.log(slog.LevelError, "could not release all that a connection held", err)
	}
}

func (c *connection) sayGoodbye(cause error) {
	deadline := time.Now().Add(closeTime)
	switch {
	case isBroken(cause):
		c.log(slog.LevelInfo, "connection lost", cause)
		c.writer.finish(nil, time.Now())
	case errors.Is(cause, errClosedByClient):
		c.log(slog.LevelDebug, "connection closed", nil)
		c.writer.finish(&wire.ConnectionCloseOk{}, deadline)
	default:
		e := asException(cause)
		c.logClosing(e)
		c.writer.finish(e.connectionClose(), deadline)
		c.awaitCloseOk(deadline)
	}
}

func (c *connection) logClosing(e *exception) {
	level := slog.LevelWarn
	if e.code == connectionForced {
		level = slog.LevelDebug
	}
	c.log(level, "closing a connection", e)
}

func (e *exception) connectionClose() *wire.ConnectionClose {
	return &wire.ConnectionClose{Code: uint16(e.code), Text: e.text(), Cause: e.method}
}

// awaitCloseOk reads on for a while, since closing a socket that has unread
// data resets it, and the peer might never see why.
func (c *connection) awaitCloseOk(deadline time.Time) {
	_ = c.socket.SetReadDeadline(deadline)
	for {
		frame, err := c.input.frames.Next()
		if errors.Is(err, wire.ErrFrame) {
			if half, ok := c.socket.(interface{ CloseWrite() error }); ok {
				_ = half.CloseWrite()
			}
			_, _ = io.Copy(io.Discard, c.socket)
		}
		if err != nil {
			return
		}
		if frame.Type == wire.FrameMethod && frame.Channel == 0 {
			switch method, _ := wire.ParseMethod(frame.Payload); method.(type) {
			case *wire.ConnectionClose:
				_ = c.sendNow(&wire.ConnectionCloseOk{})
				return
			case *wire.ConnectionCloseOk:
				return
			}
		}
	}
}

// sendNow writes a method while there is no writer goroutine.
func (c *connection) sendNow(method wire.Method) error {
	if _, err := c.socket.Write(wire.AppendMethod(nil, 0, method)); err != nil {
		return brokenError{err}
	}
	return nil
}
