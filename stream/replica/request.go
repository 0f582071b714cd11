package replica

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/runnel/runnel/stream/internal/format"
)

const (
	// retryPause parts the tries of a request while the lead changes.
	retryPause = 50 * time.Millisecond
	// promotionRound is the time in which a learner must reach where the log was
	// when the round began. One that does would not hold up a majority.
	promotionRound = time.Second
)

var errNoMajority = errors.New("the cluster has no leader, or no majority answers")

// Transfer hands the lead to a member, and returns once that leads. It may be
// called on any node. It waits for the leader's Lead to return, so Lead must not
// wait for it. The error wraps ErrRefused for a member that cannot vote.
func (n *Node) Transfer(ctx context.Context, name string) error {
	return n.request(ctx, purposeTransfer, name)
}

// Remove removes a member, which then stops serving. It may be called on any
// node. A leader first hands over, as in Transfer. The error wraps ErrRefused if
// no working majority would be left.
func (n *Node) Remove(ctx context.Context, name string) error {
	return n.request(ctx, purposeRemove, name)
}

// request has the leader do something about a member, whichever node that is by then.
func (n *Node) request(ctx context.Context, what purpose, name string) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	subject, err := n.member(name)
	if errors.Is(err, ErrUnknownMember) {
		subject = member{Name: name} // the leader may know better
	} else if err != nil {
		return err
	}
	for {
		err := n.askLeader(ctx, hello{Purpose: what, Subject: subject})
		if err == nil || errors.Is(err, ErrUnknownMember) || errors.Is(err, ErrRefused) {
			return err
		}
		// A node that removes itself may hear of that before the answer.
		if what == purposeRemove && subject.ID != 0 && !n.members().has(subject.ID) {
			return nil
		}
		if !sleep(ctx, retryPause) || n.ctx.Err() != nil {
			return err
		}
	}
}

func (n *Node) askLeader(ctx context.Context, h hello) error {
	name, _ := n.Leader()
	leader, err := n.member(name)
	if err != nil {
		return errNoMajority
	}
	if name != n.options.Name {
		h.To = leader.ID
		_, err := n.ask(ctx, leader.Address, h)
		return err
	}
	c := n.currentCore()
	if c == nil || !c.enter() {
		return errNotMember
	}
	defer c.running.Done()
	return c.serveRequest(ctx, h)
}

// serveRequest does, as the leader, what a node has asked.
func (c *core) serveRequest(ctx context.Context, h hello) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.await(ctx, func() bool { return c.settled() || !c.leads() }) || !c.leads() {
		return errNotLeader
	}
	if h.Purpose == purposeJoin {
		return c.admit(ctx, h)
	}
	if h.Purpose == purposeRemove && h.Subject.ID != 0 {
		return c.remove(ctx, h.Subject.ID)
	}
	subject, err := c.members.find(h.Subject.Name)
	switch {
	case err != nil:
		return err
	case h.Purpose == purposeRemove:
		return c.remove(ctx, subject.ID)
	case h.Purpose == purposeTransfer:
		return c.handOver(ctx, subject.ID)
	}
	return fmt.Errorf("this version of Runnel does not know the request %q", h.Purpose)
}

func (c *core) admit(ctx context.Context, h hello) error {
	a := applicant{member: h.Subject, replaces: h.From.ID}
	if a.ID == 0 || a.ID > math.MaxInt64 || a.Name == "" || a.Address == "" || a.Voter {
		return fmt.Errorf("%w: the request to join is malformed", ErrRefused)
	}
	if h.From.Format < format.Version {
		return fmt.Errorf("%w: the cluster's data is in format %d, and node %s reads up to %d: upgrade it", ErrRefused, format.Version, a.Name, h.From.Format)
	}
	return c.changeMembers(ctx, func() (*change, error) { return c.members.admission(a, c.down) })
}

func (c *core) remove(ctx context.Context, id uint64) error {
	plan := func() (*change, error) { return c.members.removal(id, c.working) }
	if id != c.id {
		return c.changeMembers(ctx, plan)
	}
	// A leader that removed itself could stop before the others knew that they no
	// longer need its vote. So it hands over, and the request is made again.
	if _, err := plan(); err != nil {
		return err
	}
	c.followProgress()
	next := c.successor()
	if next == nil {
		return fmt.Errorf("%w: the other nodes are stopping, so none can take the lead", ErrRefused)
	}
	if err := c.handOver(ctx, next.ID); err != nil {
		return err
	}
	return errNotLeader
}

// changeMembers takes the steps that a plan gives, until it gives none. The caller holds mu.
func (c *core) changeMembers(ctx context.Context, plan func() (*change, error)) error {
	for {
		if !c.await(ctx, func() bool { return !c.leads() || c.mayChange() }) {
			return errNoMajority
		} else if !c.leads() {
			return errNotLeader
		}
		next, err := plan()
		if next == nil {
			return err
		}
		if err := c.propose(next); err != nil {
			return err
		}
	}
}

// mayChange reports whether raft would take a change of membership now.
func (c *core) mayChange() bool {
	t := c.term.Load()
	underWay := c.proposedChange.term == c.state.Term && c.proposedChange.version > c.members.Version
	return c.settled() && !underWay && !c.handingOver && (t == nil || !t.splitting)
}

func (c *core) propose(next *change) error {
	if err := c.raft.ProposeConfChange(&raftpb.ConfChange{Type: &next.kind, NodeId: &next.id, Context: next.result.encode()}); err != nil {
		return err
	}
	c.proposedChange.term, c.proposedChange.version = c.state.Term, next.result.Version
	c.advance()
	return nil
}

// promoteLearner gives the vote to a learner that has caught up.
func (c *core) promoteLearner() {
	for _, each := range c.members.Members {
		r := c.remotes[each.ID]
		if each.Voter || r == nil || !r.replicating || !r.working() {
			continue
		}
		if time.Since(r.roundBegan) > promotionRound {
			r.roundBegan, r.roundGoal = time.Now(), c.state.Commit
		}
		if r.match >= r.roundGoal && c.mayChange() {
			_ = c.propose(c.members.promotion(each.ID)) // the next tick tries again
		}
	}
}
