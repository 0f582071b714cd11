package replica

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.etcd.io/raft/v3"
)

const (
	// handOverLagBytes is how far behind a successor may be when the term is ended.
	// Nobody is served while it catches up.
	handOverLagBytes = 64 << 20
	// catchUpTime is how long a hand-over waits for that.
	catchUpTime = 5 * time.Second
	// resignTimeout bounds a stopping leader's hand-over.
	resignTimeout = 10 * time.Second
)

var errNotLeader = errors.New("the node that was asked does not lead the cluster")

// successor returns the voter that is fittest to lead next, or nil.
func (c *core) successor() (best *remote) {
	for _, id := range c.members.voters() {
		r := c.remotes[id]
		if r == nil || !r.working() {
			continue
		}
		if best == nil || best.pulse.Low && !r.pulse.Low || best.pulse.Low == r.pulse.Low && r.match > best.match {
			best = r
		}
	}
	return best
}

// handOverToAny hands the lead over if anyone can take it, and reports whether it did.
func (c *core) handOverToAny() bool {
	ctx, cancel := context.WithTimeout(c.ctx, resignTimeout)
	defer cancel()
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.leads() {
		return false
	}
	c.followProgress()
	to := c.successor()
	return to != nil && c.handOver(ctx, to.ID) == nil
}

// resign ends this node's leading for good, before it stops.
func (c *core) resign() {
	c.mu.Lock()
	c.resigned = true
	c.mu.Unlock()
	if c.handOverToAny() {
		return
	}
	ctx, cancel := context.WithTimeout(c.ctx, resignTimeout)
	defer cancel()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.endTerm(ctx)
}

// endTerm stops serving, and waits until the store has committed its last write.
func (c *core) endTerm(ctx context.Context) bool {
	if t := c.term.Load(); t != nil {
		t.stopServing()
	}
	return c.await(ctx, func() bool {
		t := c.term.Load()
		return t == nil || t.committing.Err() != nil
	})
}

// handOver closes the store in good order, and then has a voter elected. If that
// fails, this node serves again from a new store. The caller holds mu.
func (c *core) handOver(ctx context.Context, to uint64) error {
	if !c.await(ctx, func() bool { return !c.handingOver }) {
		return errors.New("another hand-over is under way")
	}
	if c.leader == to {
		return nil
	}
	c.handingOver = true
	defer func() {
		c.handingOver = false
		c.changed.Broadcast()
	}()
	if err := c.awaitSuccessor(ctx, to); err != nil {
		return err
	}
	name := c.known.get(to).Name
	if c.endTerm(ctx) && c.leads() {
		c.raft.TransferLeader(to)
		c.advance()
		c.await(ctx, func() bool {
			return c.leader != raft.None && (!c.leads() || c.raft.BasicStatus().LeadTransferee == raft.None)
		})
	}
	if c.leader != to {
		return fmt.Errorf("node %s did not take the lead", name)
	}
	return nil
}

// awaitSuccessor makes sure that a member could lead, before any client is disturbed.
func (c *core) awaitSuccessor(ctx context.Context, id uint64) error {
	r := c.remotes[id]
	switch {
	case !c.leads():
		return errNotLeader
	case r == nil || !c.members.get(id).Voter:
		return fmt.Errorf("%w: node %s cannot vote yet", ErrRefused, c.known.get(id).Name)
	case !r.working():
		return fmt.Errorf("%w: node %s is down, or has no room on its disk", ErrRefused, r.Name)
	}
	ctx, cancel := context.WithTimeout(ctx, catchUpTime)
	defer cancel()
	caughtUp := c.await(ctx, func() bool {
		c.followProgress()
		return !c.leads() || r.replicating && c.journal.BytesAfter(r.match) <= handOverLagBytes
	})
	if !c.leads() {
		return errNotLeader
	} else if !caughtUp {
		return fmt.Errorf("%w: node %s is too far behind", ErrRefused, r.Name)
	}
	return nil
}
