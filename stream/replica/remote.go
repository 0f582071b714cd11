package replica

import (
	"context"
	"time"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"
	"go.etcd.io/raft/v3/tracker"

	"github.com/runnel/runnel/stream/internal/peer"
)

// downAfter is the silence after which a member counts as down.
const downAfter = 5 * time.Second

// remote is another member, as this one knows it. All but its first fields are guarded by the core's lock.
type remote struct {
	ID            uint64
	Name, Address string
	// ctx ends when it is removed.
	ctx              context.Context
	stop             context.CancelFunc
	control, entries *link

	// inbound is the connection that it has dialled for each purpose.
	inbound map[purpose]*peer.Conn
	// heard is when it last sent anything, or else when this node learnt of it.
	heard    time.Time
	presence *presence
	pulse    pulse
	version  string
	format   int

	// The rest is known only to a leader.
	match       uint64
	replicating bool
	// progressed is when it was last seen to have all the log, or to be getting there.
	progressed      time.Time
	sendingSnapshot bool
	// A learner is promoted once it reaches roundGoal within a round.
	roundBegan time.Time
	roundGoal  uint64
}

func (r *remote) down() bool { return time.Since(r.heard) >= downAfter }

// speaking reports whether the member is heard from now. That ends as soon as
// its socket closes, so that two are never stopped on the strength of each other.
func (r *remote) speaking() bool {
	return r.inbound[purposeControl] != nil && time.Since(r.heard) < electionTimeout
}

// willing reports whether the member says that it takes entries.
func (r *remote) willing() bool { return r.speaking() && !r.pulse.Paused && !r.pulse.Copying }

// working reports whether the member could be counted on now, which needs a link to it as well.
func (r *remote) working() bool { return r.willing() && r.control.up.Load() }

func (c *core) down(id uint64) bool {
	return id != c.id && (c.remotes[id] == nil || c.remotes[id].down())
}

func (c *core) working(id uint64) bool {
	return id == c.id || c.remotes[id] != nil && c.remotes[id].working()
}

// learn takes in a membership, if it is this cluster's and is news. The caller holds mu.
func (c *core) learn(members *membership) {
	if members == nil || members.Cluster != c.known.Cluster || members.Version <= c.known.Version {
		return
	}
	before := c.known
	c.known = members
	c.node.setMembers(members)
	c.spawn(func() { c.logChanges(before, members) })
	if !members.has(c.id) {
		c.stop(errRemoved)
		return
	}
	c.connectRemotes()
	c.announceLeader()
	c.sendPulses()
}

func (c *core) logChanges(before, after *membership) {
	for _, each := range before.Members {
		if !after.has(each.ID) {
			c.logger.Warn("a member was removed", "member", each.Name)
		}
	}
	for _, each := range after.Members {
		if each.Voter && !before.get(each.ID).Voter {
			c.logger.Info("a member has caught up, and votes", "member", each.Name)
		} else if !before.has(each.ID) {
			c.logger.Info("a member has joined as a learner", "member", each.Name, "address", each.Address)
		}
	}
}

// connectRemotes keeps links to the known members, and to no others.
func (c *core) connectRemotes() {
	for id, r := range c.remotes {
		if !c.known.has(id) {
			r.stop()
			r.presence.endAfterRemoval()
			delete(c.remotes, id)
		}
	}
	for _, each := range c.known.Members {
		if each.ID == c.id || c.remotes[each.ID] != nil {
			continue
		}
		r := &remote{ID: each.ID, Name: each.Name, Address: each.Address, inbound: map[purpose]*peer.Conn{}, heard: time.Now(), progressed: time.Now()}
		r.ctx, r.stop = context.WithCancel(c.ctx)
		r.presence = newPresence()
		r.control, r.entries = newLink(c, r, purposeControl), newLink(c, r, purposeEntries)
		c.remotes[r.ID] = r
		c.spawn(r.control.keepConnected)
		c.spawn(r.entries.keepConnected)
	}
}

// send queues a raft message, or drops it, which raft allows for. The caller holds mu.
func (c *core) send(m *raftpb.Message) {
	r := c.remotes[m.GetTo()]
	switch {
	case r == nil:
	case m.GetType() == raftpb.MsgSnap:
		c.startSnapshot(r)
	case m.GetType() != raftpb.MsgApp:
		r.control.send(peer.Frame{Message: m})
	case !r.pulse.Paused:
		r.entries.send(peer.Frame{Message: m})
	}
}

// followProgress notes how far each member has got, and returns how far this one has.
func (c *core) followProgress() (own uint64) {
	c.raft.WithProgress(func(id uint64, _ raft.ProgressType, progress tracker.Progress) {
		r := c.remotes[id]
		if id == c.id {
			own = progress.Match
		} else if r != nil {
			if !r.down() && (progress.Match > r.match || progress.Match >= c.state.Commit || r.pulse.Copying) {
				r.progressed = time.Now()
			}
			r.match, r.replicating = progress.Match, progress.State == tracker.StateReplicate
		}
	})
	return own
}
