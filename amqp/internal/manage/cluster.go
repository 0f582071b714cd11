package manage

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/runnel/runnel/amqp/internal/refusal"
	"github.com/runnel/runnel/stream/replica"
)

// MembershipTimeout is how long a request to move the lead or to remove a node may take.
const MembershipTimeout = 20 * time.Second

// Cluster is the nodes, as one of them knows them. A *replica.Node is one.
type Cluster interface {
	Status() replica.Status
	Transfer(ctx context.Context, name string) error
	Remove(ctx context.Context, name string) error
}

// singleServer is a Cluster of one, so that the same routes serve it.
type singleServer struct{ *server }

func (s singleServer) Status() replica.Status {
	store := s.Broker.Store()
	disk, health := store.Metrics(), store.Health()
	return replica.Status{
		Leader: s.node, Role: replica.Leader, Votes: true,
		Members:   []replica.Member{{Name: s.node, Role: replica.Leader, Version: s.Version}},
		DiskBytes: disk.DiskBytes, DiskFreeBytes: disk.DiskFreeBytes, DiskFreeLimit: disk.DiskFreeLimit,
		LowDisk: health.LowDisk, Damage: health.Damage,
	}
}

func (s singleServer) Transfer(_ context.Context, name string) error {
	if name != s.node {
		return refusal.NotFound.Errorf("no node '%.64s'; the only one is '%s'", name, s.node)
	}
	return nil
}

func (s singleServer) Remove(ctx context.Context, name string) error {
	if err := s.Transfer(ctx, name); err != nil {
		return err
	}
	return refusal.InUse.Errorf("'%s' is a single server, not a cluster's node", name)
}

type clusterView struct {
	// Leader is null while there is none, and Waiting then says why.
	Leader  *string             `json:"leader"`
	Waiting string              `json:"waiting,omitempty"`
	Nodes   []clusterMemberView `json:"nodes"`
}

type clusterMemberView struct {
	Name     string       `json:"name"`
	Role     replica.Role `json:"role"`
	LagBytes int64        `json:"lag_bytes"`
	Version  string       `json:"version"`
	Address  string       `json:"address,omitempty"`
}

func (r *request) getCluster() error {
	status := r.cluster.Status()
	view := clusterView{Waiting: status.Waiting, Nodes: []clusterMemberView{}}
	if status.Leader != "" {
		view.Leader = &status.Leader
	} else if view.Waiting == "" {
		view.Waiting = "an election is under way, or no majority can be reached"
	}
	for _, m := range status.Members {
		view.Nodes = append(view.Nodes, clusterMemberView{Name: m.Name, Role: m.Role, LagBytes: m.LagBytes, Version: m.Version, Address: m.Address})
	}
	return r.reply(view)
}

func (r *request) transferLead() error {
	var fields struct {
		Node string `json:"node"`
	}
	if err := r.decodeStrict(&fields); err != nil {
		return err
	}
	if fields.Node == "" {
		return refusal.Invalid.Errorf("missing field 'node': name the node that is to lead")
	}
	return r.changeCluster(r.cluster.Transfer, fields.Node)
}

func (r *request) removeNode() error { return r.changeCluster(r.cluster.Remove, r.path["name"]) }

func (r *request) changeCluster(change func(context.Context, string) error, name string) error {
	ctx, cancel := context.WithTimeout(r.Context(), MembershipTimeout)
	defer cancel()
	switch err := change(ctx, name); {
	case err == nil || refusal.KindOf(err) != 0:
		return r.done(err)
	case errors.Is(err, replica.ErrUnknownMember):
		return refusal.NotFound.Errorf("no node '%.64s'", name)
	case errors.Is(err, replica.ErrRefused):
		return refusal.InUse.Errorf("%v", err)
	default:
		return unavailable(err.Error())
	}
}

func (r *request) checkQuorum() error {
	if r.cluster.Status().QuorumCritical {
		return r.reportCheck(checkResult{Reason: "stopping this node would leave the cluster without a majority"})
	}
	return r.reportCheck(checkResult{})
}

// checkLive answers a probe, which needs no login.
func (r *request) checkLive() error {
	r.response.Header().Set("Content-Type", "text/plain; charset=utf-8")
	r.write("ok\n")
	return nil
}

func (r *request) checkReady() error {
	if !r.ready() {
		return unavailable("this node cannot serve clients now")
	}
	return r.checkLive()
}

// Unavailable answers a request that no leader could take.
func Unavailable(w http.ResponseWriter, reason string) {
	setSafetyHeaders(w.Header())
	writeProblem(w, unavailable(reason))
}
