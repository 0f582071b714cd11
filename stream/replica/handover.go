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
		if r == nil || !r.working() || r.pulse.Stopping {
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
	for c.leads() {
		c.followProgress()
		to := c.successor()
		if to == nil {
			return false
		}
		// One that stops meanwhile is no successor the next time.
		if err := c.handOver(ctx, to.ID); err == nil || to.working() || ctx.Err() != nil || c.ctx.Err() != nil {
			return err == nil
		}
	}
	return false
}

// resign ends this node's leading for good, before it stops.
func (c *core) resign() {
	c.mu.Lock()
	c.resigned = true
	c.sendPulses()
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

// endTerm stops serving, and waits until the store has committed its last
// write. It reports false if that does not happen, as with no majority.
func (c *core) endTerm(ctx context.Context) bool {
	if t := c.term.Load(); t != nil {
		t.stopServing()
	}
	ended := func() bool {
		t := c.term.Load()
		return t == nil || t.committing.Err() != nil
	}
	c.await(ctx, func() bool { return ended() || !c.members.majority(c.working) })
	return ended()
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
			return c.leader != raft.None && (!c.leads() || !c.transferring()) || !c.working(to)
		})
	}
	if c.leader != to {
		return fmt.Errorf("node %s did not take the lead", name)
	}
	return nil
}

// transferring reports whether raft drops proposals, as it awaits a successor's election.
func (c *core) transferring() bool { return c.raft.BasicStatus().LeadTransferee != raft.None }

// awaitSuccessor makes sure that a member could lead, before any client is disturbed.
func (c *core) awaitSuccessor(ctx context.Context, id uint64) error {
	r := c.remotes[id]
	switch {
	case !c.leads():
		return errNotLeader
	case r == nil || !c.members.get(id).Voter:
		return fmt.Errorf("%w: node %s cannot vote yet", ErrRefused, c.known.get(id).Name)
	}
	ctx, cancel := context.WithTimeout(ctx, catchUpTime)
	defer cancel()
	caughtUp := c.await(ctx, func() bool {
		c.followProgress()
		// One that has just started is heard from a moment before the link to it is up.
		return !c.leads() || !r.willing() || r.working() && r.replicating && c.journal.BytesAfter(r.match) <= handOverLagBytes
	})
	switch {
	case !c.leads():
		return errNotLeader
	case !r.willing():
		return fmt.Errorf("%w: node %s is down, is copying the store, or has no room on its disk", ErrRefused, r.Name)
	case !r.working():
		return fmt.Errorf("%w: node %s cannot be reached at %s", ErrRefused, r.Name, r.Address)
	case !caughtUp:
		return fmt.Errorf("%w: node %s is too far behind", ErrRefused, r.Name)
	}
	return nil
}
