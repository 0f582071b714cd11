// Package cluster runs one node of a Runnel cluster, which leads or forwards.
//
// While a [Node] leads, it has an [amqp.Server] on the replicated store, made
// anew for each term, so a change of leader is a restart as clients see it. At
// all other times it carries its clients' bytes and requests to the leader,
// with their real addresses and certificates. A client that arrives while there
// is no leader waits for one. Consensus itself is package replica's job.
package cluster

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/x509"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/runnel/runnel/amqp"
	"github.com/runnel/runnel/amqp/internal/manage"
	"github.com/runnel/runnel/amqp/internal/streamconnection"
	"github.com/runnel/runnel/stream/replica"
)

const (
	// leaderTimeout is how long a new connection or request waits for a leader.
	leaderTimeout = 10 * time.Second
	// retryPause separates attempts to reach a leader that is named but does not answer.
	retryPause = 20 * time.Millisecond
	// farewellTime is how long a former leader has to tell clients so, before a follower cuts them off.
	farewellTime = 500 * time.Millisecond
	// surplusClients, past the limit on connections, are still taken to the leader, which tells them why it refuses them.
	surplusClients = 128
)

var errNoLeader = errors.New("the cluster has no leader that this node can reach")

// Options configure a Node.
type Options struct {
	// Replica says who the node and its peers are, and where its data is. Its Lead is the Node's to set.
	Replica replica.Options
	// Server configures the server of each term in which this node leads.
	Server amqp.Options
}

// Node is one member of a cluster. It is safe for concurrent use.
type Node struct {
	name    string
	options amqp.Options
	logger  *slog.Logger
	replica *replica.Node
	api     *manage.Node
	proxy   *proxy
	// opened is closed once the fields above are set. A term may begin before Open returns.
	opened chan struct{}

	// id tells this run of the node from every other, for a leader that carries its clients.
	id string
	// running ends when the node stops taking clients, and forwarding when it cuts off those that it has.
	running, forwarding  context.Context
	stop, stopForwarding context.CancelFunc
	// forwarded are the clients that are spliced to a leader.
	forwarded workers
	// places has an element for each client that waits for a leader, or is forwarded to one.
	places  chan struct{}
	workers workers

	mu   sync.Mutex
	term *term
	// termChanged is closed, and replaced, whenever term is.
	termChanged   chan struct{}
	announcements []func(*amqp.Server)
}

// Open starts a node, and returns at once: it founds or joins its cluster in the background.
func Open(options Options) (*Node, error) {
	if err := options.Server.Validate(); err != nil {
		if options.Replica.Listener != nil {
			_ = options.Replica.Listener.Close() // as replica.Open would
		}
		return nil, err
	}
	n := &Node{
		name:        options.Replica.Name,
		id:          rand.Text(),
		options:     options.Server,
		logger:      cmp.Or(options.Server.Logger, slog.New(slog.DiscardHandler)),
		opened:      make(chan struct{}),
		places:      make(chan struct{}, cmp.Or(options.Server.MaxConnections, amqp.DefaultMaxConnections)+surplusClients),
		termChanged: make(chan struct{}),
	}
	n.options.Node = n.name
	options.Replica.Lead = n.lead
	var err error
	n.replica, err = replica.Open(options.Replica)
	if err != nil {
		return nil, err
	}
	n.running, n.stop = context.WithCancel(context.Background())
	n.forwarding, n.stopForwarding = context.WithCancel(context.Background())
	n.api = n.newAPI()
	n.proxy = newProxy(n)
	close(n.opened)
	n.workers.start(n.acceptForwarded)
	return n, nil
}

// Serve accepts AMQP connections until the node is closed, and then returns nil. It closes the listener.
func (n *Node) Serve(listener net.Listener) error {
	return n.accept(listener, service{Protocol: protocolAMQP})
}

// ServeStream is Serve for RabbitMQ's stream protocol. Clients are told to find
// this node, whichever leads, at the address that [amqp.Server.ServeStream] describes.
func (n *Node) ServeStream(listener net.Listener, advertise string) error {
	if _, err := streamconnection.ParseAddress(advertise); err != nil {
		return errors.Join(err, listener.Close())
	}
	return n.accept(listener, service{Protocol: protocolStream, Advertised: advertise})
}

// Announce is [amqp.Server.Announce], for the server of every term.
func (n *Node) Announce(protocol string, address net.Addr, certificate func() *x509.Certificate) {
	announce := func(server *amqp.Server) { server.Announce(protocol, address, certificate) }
	n.mu.Lock()
	defer n.mu.Unlock()
	n.announcements = append(n.announcements, announce)
	if n.term != nil {
		announce(n.term.server)
	}
}

// Leading reports whether this node is the leader, and returns a channel that is closed when that may have changed.
func (n *Node) Leading() (leading bool, changed <-chan struct{}) {
	leader, changed := n.replica.Leader()
	return leader == n.name, changed
}

// Handler returns the HTTP API, the metrics and the page.
func (n *Node) Handler() http.Handler { return http.HandlerFunc(n.serveHTTP) }

// Close hands over the lead if the node has it, closes every connection, and stops the node.
func (n *Node) Close() error {
	n.stop()
	n.dismissClients()
	err := n.replica.Close()
	n.proxy.close()
	n.workers.wait()
	return err
}

// ready reports whether a client that connects now is served without a wait.
func (n *Node) ready() bool {
	status := n.replica.Status()
	if !status.Votes || status.Leader == "" || n.running.Err() != nil {
		return false
	}
	current, _ := n.currentTerm()
	return current != nil || status.Leader != n.name
}

// leader is where clients go: this node's own term, or else another node.
type leader struct {
	term *term
	name string
}

// awaitLeader waits until some node leads, or the context ends.
func (n *Node) awaitLeader(ctx context.Context) (leader, error) {
	for {
		name, leaderChanged := n.replica.Leader()
		current, termChanged := n.currentTerm()
		if current != nil || name != "" && name != n.name {
			return leader{term: current, name: name}, nil
		}
		select {
		case <-leaderChanged:
		case <-termChanged:
		case <-ctx.Done():
			return leader{}, errNoLeader
		}
	}
}

// whileLeading returns a context that ends soon after that node has stopped leading.
// A leader that is frozen or cut off closes nothing, so its clients would otherwise wait for ever.
func (n *Node) whileLeading(parent context.Context, name string) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(parent)
	started := n.workers.start(func() {
		defer cancel()
		for ctx.Err() == nil {
			current, changed := n.replica.Leader()
			if current != name {
				pause(ctx, farewellTime)
				if current, _ := n.replica.Leader(); current != name {
					return
				}
				continue
			}
			select {
			case <-changed:
			case <-ctx.Done():
			case <-n.forwarding.Done():
				return
			}
		}
	})
	if !started {
		cancel()
	}
	return ctx, cancel
}

func pause(ctx context.Context, duration time.Duration) {
	timer := time.NewTimer(duration)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-ctx.Done():
	}
}
