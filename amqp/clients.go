package amqp

import (
	"context"
	"log/slog"
	"net"
	"sync"

	"github.com/runnel/runnel/amqp/internal/refusal"
	"github.com/runnel/runnel/amqp/internal/transport"
)

const (
	// maxSurplusConnections is how many at a time, past the limit, are told why they are refused.
	maxSurplusConnections = 128
	// shutdownReason is in RabbitMQ's words, which some clients look for.
	shutdownReason = "broker forced connection closure with reason 'shutdown'"
)

// client is one connection, of any protocol.
type client interface {
	// Serve returns once the socket is closed, and the connection has no goroutine left.
	Serve()
	// Evict makes Serve tell the client the reason and return, within seconds
	// whatever the client does. It must not block, and may come before Serve.
	Evict(reason string)
}

// protocol makes the client for a socket, without blocking. If refused is not
// nil, the client must go only as far as it takes to tell its peer that.
type protocol func(socket *transport.Socket, refused error) client

// clients are a server's listeners and connections. One limit covers every protocol.
type clients struct {
	limit  int
	logger *slog.Logger
	poller *transport.Poller

	mu        sync.Mutex
	closed    bool
	listeners map[net.Listener]struct{}
	// The surplus connections are there only to be refused.
	admitted, surplus map[client]struct{}
	running           sync.WaitGroup
}

func newClients(limit int, logger *slog.Logger) *clients {
	return &clients{
		limit: limit, logger: logger, poller: transport.NewPoller(),
		listeners: map[net.Listener]struct{}{}, admitted: map[client]struct{}{}, surplus: map[client]struct{}{},
	}
}

// accept serves a listener's connections until close, and then returns nil. It closes the listener.
func (c *clients) accept(listener net.Listener, speak protocol) error {
	defer func() { _ = listener.Close() }()
	added := c.addListener(listener)
	if !added {
		return nil
	}
	defer c.removeListener(listener)
	return transport.Accept(listener, c.logger, c.isClosed, func(conn net.Conn) bool { return c.start(conn, speak) })
}

// addListener makes close wait for removeListener, unless it is too late.
func (c *clients) addListener(listener net.Listener) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return false
	}
	c.listeners[listener] = struct{}{}
	c.running.Add(1)
	return true
}

func (c *clients) removeListener(listener net.Listener) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.listeners, listener)
	c.running.Done()
}

func (c *clients) isClosed() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.closed
}

// start serves a connection, unless the server is closed or cannot even afford to refuse it.
func (c *clients) start(conn net.Conn, speak protocol) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	full := len(c.admitted) >= c.limit
	if c.closed || full && len(c.surplus) >= maxSurplusConnections {
		return false
	}
	set := c.admitted
	var refused error
	if full {
		set = c.surplus
		refused = refusal.NotAllowed.Errorf("connection refused: the limit of %d connections is reached", c.limit)
	}
	started := speak(transport.NewSocket(conn, c.poller), refused)
	set[started] = struct{}{}
	c.running.Go(func() {
		if carried, ok := conn.(transport.Carried); ok {
			stop := context.AfterFunc(carried.Carrier(), func() { started.Evict(shutdownReason) })
			defer stop()
		}
		started.Serve()
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(set, started)
	})
	return true
}

// close stops listening, evicts every client, and waits for them all.
func (c *clients) close(reason string) {
	c.mu.Lock()
	c.closed = true
	for listener := range c.listeners {
		_ = listener.Close() // accept is closing it too
	}
	for each := range c.admitted {
		each.Evict(reason)
	}
	for each := range c.surplus {
		each.Evict(reason)
	}
	c.mu.Unlock()
	c.running.Wait()
}
