// Package manage serves the HTTP address: RabbitMQ's management routes, the
// stream routes, metrics and the page. routes.go lists them all, each with who
// may use it, and docs/http.md describes them.
package manage

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/http"
	"net/url"
	"os"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/runnel/runnel/amqp/internal/auth"
	"github.com/runnel/runnel/amqp/internal/broker"
	"github.com/runnel/runnel/amqp/internal/browser"
	"github.com/runnel/runnel/amqp/internal/refusal"
)

// RabbitVersion is the release of RabbitMQ whose behaviour, routes and files the server follows.
const RabbitVersion = "4.2.0"

// NodeName is the name that RabbitMQ's scripts expect everything to have.
var NodeName = sync.OnceValue(func() string {
	host, _ := os.Hostname() // it is only a label
	return "runnel@" + cmp.Or(host, "localhost")
})

// Options configure the handler.
type Options struct {
	Broker *broker.Broker
	Logger *slog.Logger
	// Version is the server's.
	Version string
	// Node is the name of the cluster's node that the server runs on, or empty for a single server.
	Node string
	// Origins are the other sites whose pages may call with a token.
	Origins browser.Origins
	// StreamMetrics adds metrics that are labelled by stream, queue and group.
	StreamMetrics bool
	// MaxMessageBytes is the largest body that may be published.
	MaxMessageBytes int64
	// BufferedBytes reports how much of the memory limit is in use.
	BufferedBytes func() int64
	// Listeners returns the addresses at which this node serves clients.
	Listeners func() []Listener
	// HasRoom reports whether another client could connect.
	HasRoom func() bool
}

type server struct {
	Options
	node    string
	started time.Time
	routes  []endpoint
	// metrics returns what a scrape at this moment is to be given.
	metrics func() prometheus.Gatherer
	rates   rateMeter
	uploads uploadRoom

	// These are all that a Node, which has no Broker, needs of one.
	cluster     Cluster
	logins      *auth.Authenticator
	currentUser func(loggedIn *auth.User) *auth.User
	ready       func() bool
	askPeer     func(ctx context.Context, name string) ([]byte, error)
}

// New returns the handler of every route. It starts no goroutine.
func New(options Options) http.Handler {
	options.Logger = cmp.Or(options.Logger, slog.New(slog.DiscardHandler))
	s := &server{
		Options: options, node: cmp.Or(options.Node, NodeName()), started: time.Now(),
		routes: routes(), uploads: newUploadRoom(sharedUploadBytes),
		logins: options.Broker.Auth, currentUser: options.Broker.Current, ready: func() bool { return true },
	}
	s.cluster = singleServer{s}
	registry := newRegistry(collector{s})
	s.metrics = func() prometheus.Gatherer { return registry }
	s.rates.begin(s.started)
	return s
}

// safetyHeaders keep a browser from running, framing or caching what it should not.
var safetyHeaders = map[string]string{
	"Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
		"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
	"Cross-Origin-Resource-Policy": "same-origin",
	"X-Content-Type-Options":       "nosniff",
	"X-Frame-Options":              "DENY",
	"Referrer-Policy":              "same-origin",
	"Cache-Control":                "no-store",
}

func setSafetyHeaders(header http.Header) {
	for name, value := range safetyHeaders {
		header.Set(name, value)
	}
}

func (s *server) ServeHTTP(w http.ResponseWriter, incoming *http.Request) {
	setSafetyHeaders(w.Header())
	r := s.newRequest(w, incoming)
	r.finish(r.serve())
}

// serve asks for a login even where there is no route, so that a stranger learns nothing.
func (r *request) serve() error {
	defer r.upload.release() // net/http outlives a panic
	if method := r.preflightMethod(); method != "" {
		return r.answerPreflight(method)
	}
	found, missing := r.findRoute(r.Method)
	if missing == nil && found.audience.public {
		return found.handle(r)
	}
	if missing != nil {
		return cmp.Or(r.login(found), missing)
	}
	err := r.attempt(found)
	if !errors.Is(err, errUserChanged) {
		return err
	}
	return r.attempt(found)
}

func (r *request) attempt(route endpoint) (err error) {
	if err := r.login(route); err != nil {
		return err
	}
	if err := route.audience.admit(r.user); err != nil {
		return err
	}
	// URL.Query would drop what it cannot read, which may be a filter or the guard of a deletion.
	r.query, err = url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return refusal.Invalid.Errorf("invalid query: %v", err)
	}
	return route.handle(r)
}
