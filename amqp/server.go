// Package amqp is an AMQP 0-9-1 server over a stream store, which can be embedded.
//
// Each connection has two goroutines. Its reader handles frames, and commits all
// the publishes of one socket read as one batch. Its writer pulls from the
// consumers that have something, and sends confirms as fsyncs complete. Neither
// streams nor consumers have goroutines of their own.
package amqp

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/runnel/runnel/amqp/internal/broker"
	"github.com/runnel/runnel/amqp/internal/manage"
	"github.com/runnel/runnel/stream"
)

// The defaults of Options.
const (
	DefaultMaxMessageBytes = 16 << 20
	DefaultMemoryLimit     = 256 << 20
	DefaultMaxConnections  = 50_000
)

// LargestMaxMessageBytes is the most that Options.MaxMessageBytes may be, as in RabbitMQ.
const LargestMaxMessageBytes = 512 << 20

// maxSurplusConnections is how many at a time, past the limit, are told why they are refused.
const maxSurplusConnections = 128

// Options configure a Server. The zero value of each is its default.
type Options struct {
	// Logger receives the server's logs; by default they are dropped.
	Logger *slog.Logger
	// Version is told to clients.
	Version string
	// MaxMessageBytes is the largest body.
	MaxMessageBytes int64
	// MemoryLimit bounds the buffers of connections, transactions included. Their
	// channels, consumers and unacked deliveries may take as much again.
	MemoryLimit    int64
	MaxConnections int
	// DefaultUser and DefaultPassword make the first administrator of a new
	// store, in place of guest, or of one that has no user left.
	DefaultUser, DefaultPassword string
	// StreamMetrics adds metrics that are labelled by stream, queue and group.
	StreamMetrics bool
}

func (o Options) withDefaults() (Options, error) {
	switch {
	case o.MaxMessageBytes < 0 || o.MaxMessageBytes > LargestMaxMessageBytes:
		return o, fmt.Errorf("the largest message must be from 1 byte to 512 MiB, not %d bytes", o.MaxMessageBytes)
	case o.MemoryLimit < 0 || o.MaxConnections < 0:
		return o, errors.New("the limits on memory and connections must not be negative")
	case (o.DefaultUser == "") != (o.DefaultPassword == ""):
		return o, errors.New("give both a default user and a password, or neither")
	}
	o.Logger = cmp.Or(o.Logger, slog.New(slog.DiscardHandler))
	o.Version = cmp.Or(o.Version, "devel")
	o.MaxMessageBytes = cmp.Or(o.MaxMessageBytes, DefaultMaxMessageBytes)
	o.MemoryLimit = cmp.Or(o.MemoryLimit, DefaultMemoryLimit)
	o.MaxConnections = cmp.Or(o.MaxConnections, DefaultMaxConnections)
	return o, nil
}

// Server serves AMQP on any number of listeners. It is safe for concurrent use.
type Server struct {
	options Options
	store   *stream.Store
	broker  *broker.Broker
	memory  *memory
	relief  pollerRelief
	handler func() http.Handler

	mu          sync.Mutex
	closed      bool
	listeners   map[net.Listener]struct{}
	connections map[*connection]struct{}
	// surplus counts the connections that are there only to be refused.
	surplus int
	running sync.WaitGroup
}

// NewServer starts the background work of a server on a store, which must stay
// open until the server is closed, and must not have another server. The server
// takes every log in the store for its own.
func NewServer(store *stream.Store, options Options) (*Server, error) {
	options, err := options.withDefaults()
	if err != nil {
		return nil, err
	}
	s := &Server{
		options: options, store: store, memory: newMemory(options), relief: pollerRelief{since: time.Now()},
		listeners: map[net.Listener]struct{}{}, connections: map[*connection]struct{}{},
	}
	s.broker, err = broker.Open(store, broker.Options{Logger: options.Logger, DefaultUser: options.DefaultUser, DefaultPassword: options.DefaultPassword})
	if err != nil {
		return nil, err
	}
	s.handler = sync.OnceValue(func() http.Handler {
		return manage.New(manage.Options{
			Broker: s.broker, Logger: options.Logger, Version: options.Version, StreamMetrics: options.StreamMetrics,
			MaxMessageBytes: options.MaxMessageBytes, BufferedBytes: s.memory.inUse,
		})
	})
	return s, nil
}

// Handler returns the HTTP API, the metrics and the page. End its requests before closing the store.
func (s *Server) Handler() http.Handler { return s.handler() }

// acceptRetryDelay is the pause after a failed accept, as when files have run out.
const acceptRetryDelay = 100 * time.Millisecond

// Serve accepts connections until the server is closed, and then returns nil. It closes the listener.
func (s *Server) Serve(listener net.Listener) error {
	defer func() { _ = listener.Close() }()
	if !s.track(func() { s.listeners[listener] = struct{}{} }) {
		return nil
	}
	defer s.untrack(func() { delete(s.listeners, listener) })
	for {
		socket, err := listener.Accept()
		switch {
		case err == nil:
			s.start(socket)
		case s.isClosed():
			return nil
		case errors.Is(err, net.ErrClosed):
			return err
		default:
			s.options.Logger.Warn("could not accept a connection", "error", err)
			time.Sleep(acceptRetryDelay)
		}
	}
}

func (s *Server) start(socket net.Conn) {
	c := newConnection(s, socket)
	if !s.admit(c) {
		_ = socket.Close()
		return
	}
	go func() {
		defer s.untrack(func() {
			if delete(s.connections, c); c.surplus {
				s.surplus--
			}
		})
		c.run()
	}()
}

// admit tracks a connection, unless the server is closed or cannot even afford to refuse it.
func (s *Server) admit(c *connection) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	c.surplus = len(s.connections)-s.surplus >= s.options.MaxConnections
	if s.closed || c.surplus && s.surplus >= maxSurplusConnections {
		return false
	}
	if s.connections[c] = struct{}{}; c.surplus {
		s.surplus++
	}
	s.running.Add(1)
	return true
}

// track notes something that Close must wait for, unless it is too late. Untrack must follow true.
func (s *Server) track(add func()) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.closed {
		add()
		s.running.Add(1)
	}
	return !s.closed
}

func (s *Server) untrack(remove func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	remove()
	s.running.Done()
}

func (s *Server) isClosed() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.closed
}

// Close stops listening, closes every connection with 320, and returns when no
// goroutine of the server's is left. It leaves the store open.
func (s *Server) Close() error {
	s.broker.Stop() // first, so that no auto-delete queue takes this for its consumers leaving
	s.mu.Lock()
	s.closed = true
	for listener := range s.listeners {
		_ = listener.Close() // Serve is closing it too
	}
	for c := range s.connections {
		c.Evict("broker forced connection closure with reason 'shutdown'")
	}
	s.mu.Unlock()
	s.running.Wait()
	return nil
}

// LogOwner reads one entry of the metadata that a server keeps in its store. If
// that defines a queue or a stream, it returns its vhost, its name and the IDs of its logs.
func LogOwner(key string, value []byte) (vhost, name string, logs []uint64) {
	return broker.LogOwner(key, value)
}
