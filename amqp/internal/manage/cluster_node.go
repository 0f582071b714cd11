package manage

import (
	"context"
	"log/slog"
	"net/http"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/runnel/runnel/amqp/internal/auth"
	"github.com/runnel/runnel/amqp/internal/broker"
	"github.com/runnel/runnel/stream/replica"
)

// Scope says who answers a request in a cluster.
type Scope int

// The scopes.
const (
	// Term requests need the leader's broker. They are nearly all.
	Term Scope = iota
	// ThisNode requests are answered by the node that is asked, with or without a leader.
	ThisNode
	// LeadingNode requests go to the leader, and may end its term.
	LeadingNode
)

// NodeOptions configure the routes that outlast a term.
type NodeOptions struct {
	Name, Version string
	Logger        *slog.Logger
	Cluster       Cluster
	// Auth checks logins against this node's own copy of the Users.
	Auth  *auth.Authenticator
	Users *broker.StoredUsers
	// Ready reports whether a client that connects here is served.
	Ready func() bool
	// Leading returns the handler that New made for this term, or nil if this node does not lead.
	Leading func() http.Handler
	// AskPeer returns what Describe gives on another node.
	AskPeer func(ctx context.Context, name string) ([]byte, error)
}

// Node serves the routes of a cluster's node whose Scope is not Term.
type Node struct{ *server }

// NewNode returns their handler. It starts no goroutine.
func NewNode(options NodeOptions) *Node {
	s := &server{
		Options: Options{Logger: options.Logger, Version: options.Version},
		node:    options.Name, started: time.Now(), uploads: newUploadRoom(sharedUploadBytes),
		routes:  slices.Concat(ownRoutes(), membershipRoutes()),
		cluster: options.Cluster, logins: options.Auth, currentUser: options.Users.Current, ready: options.Ready, askPeer: options.AskPeer,
	}
	following := newRegistry(followerCollector{s})
	everywhere := prometheus.NewRegistry()
	everywhere.MustRegister(clusterCollector{s})
	s.metrics = func() prometheus.Gatherer {
		if term, leads := options.Leading().(*server); leads {
			return prometheus.Gatherers{term.metrics(), everywhere}
		}
		return prometheus.Gatherers{following, everywhere}
	}
	return &Node{s}
}

// Scope says who must answer the request.
func (n *Node) Scope(incoming *http.Request) Scope {
	r := request{server: n.server, Request: incoming}
	found, err := r.findRoute(incoming.Method)
	switch {
	case err != nil:
		return Term
	case slices.ContainsFunc(membershipRoutes(), func(e endpoint) bool { return e.pattern == found.pattern }):
		return LeadingNode
	}
	return ThisNode
}

// followerCollector gives a node that does not lead those of a server's metrics that it has too.
type followerCollector struct{ *server }

func (followerCollector) Describe(chan<- *prometheus.Desc) {}

func (c followerCollector) Collect(out chan<- prometheus.Metric) {
	s := newScrape(out)
	s.build(c.Version)
	s.disk(c.cluster.Status())
}

type clusterCollector struct{ *server }

func (clusterCollector) Describe(chan<- *prometheus.Desc) {}

func (c clusterCollector) Collect(out chan<- prometheus.Metric) {
	s, status := newScrape(out), c.cluster.Status()
	for _, role := range []replica.Role{replica.Leader, replica.Follower, replica.Learner} {
		s.labelled([]string{"role"}, string(role)).condition("cluster_role", "1 for this node's role.", status.Role == role)
	}
	s.condition("cluster_has_leader", "1 while this node knows of a leader.", status.Leader != "")
	s.condition("cluster_quorum_critical", "1 while stopping this node would lose the majority.", status.QuorumCritical)
	s.gauge("cluster_term", "Raft's term.", int64(status.Term))
	s.counter("cluster_elections_total", "Leaders that this node has seen since it started.", status.Elections)
	for _, member := range status.Members {
		of := s.labelled([]string{"node"}, member.Name)
		of.condition("cluster_member_up", "1 while the member is heard from.", member.Role != replica.Down)
		of.gauge("cluster_member_lag_bytes", "How far the member's copy is behind the leader's.", member.LagBytes)
	}
}
