// Package amqptest runs an embedded server for tests, and gives them two
// clients: amqp091-go for what applications do, and [Raw] for single frames.
// Every helper ends its test if it fails, and cleans up when the test ends.
package amqptest

import (
	"cmp"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/runnel/runnel/amqp"
	"github.com/runnel/runnel/amqp/internal/broker"
	"github.com/runnel/runnel/stream"
)

// Patience is how long a helper waits for an event before it fails the test.
const Patience = 3 * time.Minute

// Options configure a Server.
type Options struct {
	// Store may give a file system and a clock. Its Dir is by default a temporary one.
	Store  stream.Options
	Server amqp.Options
	// Pipes serves on in-memory pipes rather than a port, as testing/synctest needs.
	Pipes bool
}

// Server is a running server with its store. Its Options may be changed while it is stopped.
type Server struct {
	Options Options
	Store   *stream.Store
	AMQP    *amqp.Server

	t        testing.TB
	listener net.Listener
	serving  sync.WaitGroup

	// streamListener serves the stream protocol for streamServer.
	streamMu       sync.Mutex
	streamListener net.Listener
	streamServer   *amqp.Server
}

// Start starts a server on a free port of the loopback interface.
func Start(t testing.TB, options Options) *Server {
	t.Helper()
	if options.Store.FS == nil && options.Store.Dir == "" {
		options.Store.Dir = t.TempDir()
	}
	options.Store.Dir = cmp.Or(options.Store.Dir, "data")
	s := &Server{Options: options, t: t}
	t.Cleanup(s.Stop)
	s.Resume()
	return s
}

// InMemory starts a server whose files are in memory, which is quicker.
func InMemory(t testing.TB) *Server {
	t.Helper()
	return Start(t, Options{Store: stream.Options{FS: vfs.NewMem()}})
}

// Stop stops the server cleanly and closes its store, if it is running.
func (s *Server) Stop() {
	s.t.Helper()
	if s.AMQP != nil {
		Check(s.t, s.AMQP.Close())
		s.serving.Wait()
		s.AMQP = nil
	}
	if s.Store != nil {
		Check(s.t, s.Store.Close())
		s.Store = nil
	}
}

// Resume starts a stopped server again, on another port.
func (s *Server) Resume() {
	s.t.Helper()
	var err error
	s.Store, err = stream.Open(s.Options.Store)
	Check(s.t, err)
	if s.Options.Server.DefaultUser == "" {
		Check(s.t, Seed(s.Store))
	}
	s.AMQP, err = amqp.NewServer(s.Store, s.Options.Server)
	Check(s.t, err)
	s.listener = s.listen()
	server, listener := s.AMQP, s.listener
	s.serving.Go(func() {
		if err := server.Serve(listener); err != nil {
			s.t.Errorf("Serve: %v", err)
		}
	})
}

func (s *Server) listen() net.Listener {
	s.t.Helper()
	if s.Options.Pipes {
		return newPipeListener()
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	Check(s.t, err)
	return listener
}

// Restart is Stop and then Resume.
func (s *Server) Restart() {
	s.t.Helper()
	s.Stop()
	s.Resume()
}

// Administer restarts the server, and in between lets change work on its users, vhosts and policies.
func (s *Server) Administer(change func(*broker.Broker)) {
	s.t.Helper()
	s.Stop()
	store, err := stream.Open(s.Options.Store)
	Check(s.t, err)
	b, err := broker.Open(store, broker.Options{})
	Check(s.t, err)
	change(b)
	b.Stop()
	Check(s.t, store.Close())
	s.Resume()
}

// Address is the host and port that the server listens on.
func (s *Server) Address() string { return s.listener.Addr().String() }

// URL is for a client that dials by itself, as guest.
func (s *Server) URL() string { return "amqp://guest:guest@" + s.Address() + "/" }

// Socket connects to the server, and sends nothing.
func (s *Server) Socket() net.Conn {
	s.t.Helper()
	return s.connect(s.listener)
}

func (s *Server) connect(listener net.Listener) net.Conn {
	s.t.Helper()
	var socket net.Conn
	var err error
	if pipes, ok := listener.(*pipeListener); ok {
		socket, err = pipes.dial()
	} else {
		socket, err = net.Dial("tcp", listener.Addr().String())
	}
	Check(s.t, err)
	s.t.Cleanup(func() { _ = socket.Close() })
	return socket
}

// Check ends the test if there is an error.
func Check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Await returns the next value of a channel that must stay open.
func Await[Value any](t testing.TB, values <-chan Value) (value Value) {
	t.Helper()
	timeout := time.NewTimer(Patience)
	defer timeout.Stop()
	select {
	case value, open := <-values:
		if !open {
			t.Fatalf("closed while waiting for a %T", value)
		}
		return value
	case <-timeout.C:
		t.Fatalf("no %T came", value)
	}
	return value
}
