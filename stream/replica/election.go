package replica

import (
	"context"
	"slices"
	"time"

	"go.etcd.io/raft/v3"
)

const (
	// tickInterval is raft's unit of time, and how often a leader sends a heartbeat.
	tickInterval = 100 * time.Millisecond
	// electionTicks of silence, or up to twice that at random, start an election.
	// So a frozen leader is replaced within 3 s.
	electionTicks   = 15
	electionTimeout = electionTicks * tickInterval

	// candidateStagger parts the voters' early campaigns, so that they seldom split the vote.
	candidateStagger = 40 * time.Millisecond
	// voteTime is left to a vote that is under way, which waits for two fsyncs.
	voteTime = 300 * time.Millisecond

	// slowDiskTime is how long a leader's own fsync may hold up what the others have committed.
	slowDiskTime = 5 * time.Second
)

// tickUntilStopped drives raft's clock. A process that was paused gets one tick
// for all that time, and so hears from the others before it suspects them.
func (c *core) tickUntilStopped() {
	ticker := time.NewTicker(tickInterval)
	defer ticker.Stop()
	for count := 0; ; count++ {
		select {
		case <-c.ctx.Done():
			return
		case <-ticker.C:
			c.tick(count%pulseTicks == 0)
		}
	}
}

func (c *core) tick(withPulse bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.raft.Tick()
	c.advance()
	if c.leads() {
		own := c.followProgress()
		c.promoteLearner()
		c.watchOwnDisk(own)
		c.changed.Broadcast()
	}
	c.watchPresence()
	if withPulse {
		c.sendPulses()
	}
	c.announceLeader()
}

// leaderChanged follows any change of raft's leader or term.
func (c *core) leaderChanged() {
	if t := c.term.Load(); t != nil && (!c.leads() || t.number != c.state.Term) {
		t.abandon(errDeposed)
	}
	now := time.Now()
	c.syncedAt = now
	for _, r := range c.remotes {
		r.match, r.replicating, r.progressed = 0, false, now
	}
	if c.leader != raft.None {
		name, term := c.known.get(c.leader).Name, c.state.Term
		c.spawn(func() { c.logger.Info("the cluster has a leader", "leader", name, "term", term) })
	}
	c.announceLeader()
	c.changed.Broadcast()
}

func (c *core) announceLeader() {
	name := c.known.get(c.leader).Name
	// A learner never campaigns, so raft would name a silent leader for ever.
	if r := c.remotes[c.leader]; r != nil && time.Since(r.heard) > 2*electionTimeout {
		name = ""
	}
	if name != *c.leaderName.Load() {
		c.leaderName.Store(new(name))
	}
	if len(c.known.Founders) > 0 || c.ctx.Err() != nil {
		name = ""
	}
	c.node.setLeader(name, c.state.Term)
}

// leaderHungUp takes a closed socket as news, since the kernel closes those of a
// process that dies. If the leader lives, the others refuse the votes.
func (c *core) leaderHungUp() {
	lost := c.leader
	_ = c.raft.ForgetLeader()
	c.advance()
	c.spawn(func() { c.hastenElection(lost) })
}

// hastenElection campaigns sooner than raft would, until there is a leader or
// raft's own timer takes over.
func (c *core) hastenElection(lost uint64) {
	ctx, cancel := context.WithTimeout(c.ctx, electionTimeout)
	defer cancel()
	c.mu.Lock()
	voters := slices.DeleteFunc(c.members.voters(), func(id uint64) bool { return id == lost })
	rank, term := slices.Index(voters, c.id), c.state.Term
	c.mu.Unlock()
	if rank < 0 {
		return
	}
	turn := time.Duration(rank) * candidateStagger
	// The first waits a little too, for the others to see their sockets close.
	for pause := turn + candidateStagger/8; sleep(ctx, pause); {
		c.mu.Lock()
		switch {
		case c.leader != raft.None:
			cancel()
		case c.state.Term != term:
			term, pause = c.state.Term, voteTime+2*turn
		default:
			_ = c.raft.Campaign()
			c.advance()
			pause = time.Duration(len(voters)) * candidateStagger
		}
		c.mu.Unlock()
	}
}

// watchOwnDisk gives up the lead if this node's disk holds everyone up. The
// store cannot close in good order then.
func (c *core) watchOwnDisk(synced uint64) {
	if synced >= c.state.Commit || synced != c.synced {
		c.synced, c.syncedAt = synced, time.Now()
	}
	if time.Since(c.syncedAt) < slowDiskTime || c.handingOver || c.successor() == nil {
		return
	}
	c.syncedAt = time.Now()
	if t := c.term.Load(); t != nil {
		t.abandon(errDeposed)
	}
	c.spawn(func() {
		c.logger.Warn("giving up the lead, since this node's disk does not answer")
		c.handOverToAny()
	})
}
