package replica

import (
	"errors"

	"github.com/runnel/runnel/stream"
	"github.com/runnel/runnel/stream/internal/format"
)

// Role is a member's part in the cluster.
type Role string

// The roles.
const (
	Leader   Role = "leader"
	Follower Role = "follower"
	// Learner is a member that has yet to catch up, and does not vote.
	Learner Role = "learner"
	// Down is a member that has been silent for 5 s, or this node while it is no working member.
	Down Role = "down"
)

// Member is one of the cluster's nodes, as this one sees it.
type Member struct {
	Name, Address string
	Role          Role
	// LagBytes is how much of the leader's log and store it lacks.
	LagBytes int64
	// Version is that of its program, and Format the newest stored format that it
	// reads. Both are unset until it has been heard from.
	Version string
	Format  int
}

// Status is a node's state at one moment.
type Status struct {
	// Leader is as Node.Leader returns it, and Term is raft's.
	Leader string
	Term   uint64
	// Elections counts the leaders that this node has seen since it was opened.
	Elections int64
	// Role is this node's own.
	Role Role
	// Votes is set once this node is a voter of a cluster that has been founded.
	Votes bool
	// QuorumCritical is set if this node votes, and the others that work are no majority.
	QuorumCritical bool
	// Removed is set for good once the cluster has removed this node.
	Removed bool
	// Waiting says why this node does not vote, if it does not.
	Waiting string
	// Members are in order of name.
	Members []Member

	// DiskBytes is the size of this node's database and log. DiskFreeBytes is its
	// volume's free space, and LowDisk is set while that is below DiskFreeLimit.
	DiskBytes, DiskFreeBytes, DiskFreeLimit int64
	LowDisk                                 bool
	// Damage is what this node has found, until it has set that data aside.
	Damage error
}

// Status returns the node's state. It waits for no disk and no other node.
func (n *Node) Status() Status {
	n.mu.Lock()
	status := Status{Leader: n.leader, Elections: n.elections, Role: Down, Waiting: n.waiting}
	c, id := n.core, n.identity
	if errors.Is(n.unfit, stream.ErrDamaged) {
		status.Damage = n.unfit
	}
	n.mu.Unlock()
	status.Removed = id != nil && id.removed() && !id.awaitsReplacement()
	if c != nil && c.ctx.Err() == nil {
		c.describe(&status)
	} else if status.Waiting == "" {
		status.Waiting = errNotMember.Error()
	}
	return status
}

func (c *core) describe(status *Status) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.leads() {
		c.view = c.makeView()
	}
	status.Term = c.state.Term
	status.DiskBytes, status.DiskFreeBytes, status.DiskFreeLimit = c.room.store+c.room.log, c.room.free, c.room.limit
	status.LowDisk = c.room.low
	switch {
	case len(c.known.Founders) > 0:
		status.Waiting = "the cluster is being founded, and waits for node " + c.known.Founders[0]
	case !c.members.get(c.id).Voter:
		status.Waiting = "this node is copying the store, and votes once it has caught up"
	default:
		status.Votes = true
	}
	status.QuorumCritical = c.known.get(c.id).Voter && !c.known.majority(func(id uint64) bool { return id != c.id && c.working(id) })
	for _, each := range c.known.Members {
		described := Member{Name: each.Name, Address: each.Address, Role: c.roleOf(each), LagBytes: c.view.Lags[each.ID]}
		if each.ID == c.id {
			described.Version, described.Format, status.Role = c.node.options.Version, format.Version, described.Role
		} else if r := c.remotes[each.ID]; r != nil {
			described.Version, described.Format = r.version, r.format
		}
		status.Members = append(status.Members, described)
	}
}

func (c *core) roleOf(m member) Role {
	switch {
	case c.down(m.ID):
		return Down
	case m.ID == c.leader:
		return Leader
	case m.Voter:
		return Follower
	}
	return Learner
}
