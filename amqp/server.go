// Package amqp is an AMQP 0-9-1 server over a stream store, which can be embedded.
//
// A [Server] accepts connections from any listeners, admits as many as its limit
// allows, and closes them all when it is closed. Its Handler is the HTTP API.
package amqp

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"runtime"
	"sync"

	"github.com/runnel/runnel/amqp/internal/auth"
	"github.com/runnel/runnel/amqp/internal/broker"
	"github.com/runnel/runnel/amqp/internal/connection"
	"github.com/runnel/runnel/amqp/internal/manage"
	"github.com/runnel/runnel/amqp/internal/memory"
	"github.com/runnel/runnel/amqp/internal/transport"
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
	// Tokens, if it is set, makes a signed token a password on every protocol.
	Tokens *Tokens
	// CertificateLogin lets a client with a verified certificate log in, by SASL
	// EXTERNAL, as the user that its subject or else its common name names.
	CertificateLogin bool
	// AllowedOrigins lists, with commas between them, the sites whose pages may open
	// WebSockets and call the routes that are open to tokens. Each is written as
	// https://chat.example, https://*.chat.example, or * for every site.
	AllowedOrigins string
	// Node names the cluster's node that the server runs on, and is set by package cluster.
	// Clients are told it, and so know that another node may take over.
	Node string
}

// Programs may compare Options, so no field may be a slice, a map or a function.
var _ map[Options]bool

// Validate returns the error with which NewServer would refuse the options, before any store is opened.
func (o Options) Validate() error {
	_, badLimit := o.withDefaults()
	_, badOrigin := o.origins()
	return cmp.Or(badLimit, badOrigin)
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
	broker  *broker.Broker
	memory  *memory.Budget
	clients *clients
	amqp    connection.Options
	handler func() http.Handler

	announced announcements
}

// NewServer starts the background work of a server on a store, which must stay
// open until the server is closed, and must not have another server. The server
// takes every log in the store for its own.
func NewServer(store *stream.Store, options Options) (*Server, error) {
	options, err := options.withDefaults()
	if err != nil {
		return nil, err
	}
	origins, err := options.origins()
	if err != nil {
		return nil, err
	}
	s := &Server{
		memory:  memory.NewBudget(memory.Limits{TotalBytes: options.MemoryLimit, MessageBytes: options.MaxMessageBytes}),
		clients: newClients(options.MaxConnections, options.Logger),
	}
	s.broker, err = broker.Open(store, broker.Options{
		Logger: options.Logger, DefaultUser: options.DefaultUser, DefaultPassword: options.DefaultPassword,
		Tokens: (*auth.Tokens)(options.Tokens), CertificateLogin: options.CertificateLogin,
	})
	if err != nil {
		return nil, err
	}
	s.amqp = connection.Options{
		Broker: s.broker, Memory: s.memory, Logger: options.Logger, MaxMessageBytes: options.MaxMessageBytes,
		Identity: func() map[string]string { return s.identity(options) },
	}
	s.handler = sync.OnceValue(func() http.Handler {
		return manage.New(manage.Options{
			Broker: s.broker, Logger: options.Logger, Version: options.Version, Node: options.Node, StreamMetrics: options.StreamMetrics,
			MaxMessageBytes: options.MaxMessageBytes, BufferedBytes: func() int64 { return s.memory.Use().Buffers },
			Listeners: s.listeners, HasRoom: s.clients.hasRoom, Origins: origins,
		})
	})
	return s, nil
}

// identity is what every protocol tells clients about the server. They parse
// the version, and choose features by it, whatever the product is.
func (s *Server) identity(options Options) map[string]string {
	properties := map[string]string{
		"product": "Runnel", "version": manage.RabbitVersion, "runnel_version": options.Version,
		"cluster_name": cmp.Or(s.broker.ClusterName(), manage.NodeName()), "platform": runtime.Version(),
	}
	if options.Node != "" {
		properties["runnel_node"] = options.Node
	}
	return properties
}

// Handler returns the HTTP API, the metrics and the page. End its requests before closing the store.
func (s *Server) Handler() http.Handler { return s.handler() }

// Serve accepts connections until the server is closed, and then returns nil. It closes the listener.
func (s *Server) Serve(listener net.Listener) error {
	return s.clients.accept(listener, func(socket *transport.Socket, refused error) client {
		return connection.New(&s.amqp, socket, refused)
	})
}

// Close stops listening, closes every connection with 320, and returns when no
// goroutine of the server's is left. It leaves the store open.
func (s *Server) Close() error {
	s.broker.Stop() // first, so that no auto-delete queue takes this for its consumers leaving
	s.clients.close(shutdownReason)
	return nil
}

// LogOwner reads one entry of the metadata that a server keeps in its store. If
// that defines a queue or a stream, it returns its vhost, its name and the IDs of its logs.
func LogOwner(key string, value []byte) (vhost, name string, logs []uint64) {
	return broker.LogOwner(key, value)
}
