package replica

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"github.com/runnel/runnel/stream"
	"github.com/runnel/runnel/stream/internal/engine"
)

// Why a core stops, apart from damage and the node's closing.
var (
	errRemoved  = errors.New("this node has been removed from the cluster")
	errSnapshot = errors.New("a snapshot has arrived")
	errNoRoom   = errors.New("there is no room to catch up beside the data that is here")
	// errReplaced is what is left of damage or errNoRoom after a restart.
	errReplaced = errors.New("this node has asked to be replaced")
)

// openDirectory locks the directory, and opens a core if it is a sound member's.
func (n *Node) openDirectory() (*core, error) {
	if err := n.checkList(); err != nil {
		return nil, err
	}
	d, err := lockDirectory(n.options.Store)
	if err != nil {
		return nil, err
	}
	n.directory = d
	n.identity, err = d.readIdentity()
	var first *core
	switch {
	case errors.Is(err, stream.ErrDamaged):
		n.unfit, err = err, nil
	case err != nil:
	case n.identity == nil:
		n.hasData, err = d.hasDatabase()
	case n.identity.Name != n.options.Name:
		err = fmt.Errorf("it belongs to node %q, not to %q", n.identity.Name, n.options.Name)
	case n.identity.detaching():
		err = errors.New(`it was being detached from its cluster: run "runnel cluster detach" again`)
	default:
		first, err = n.openMember()
	}
	if err != nil {
		return nil, errors.Join(err, d.close())
	}
	return first, nil
}

// checkList refuses a list that is too short or too long to found a cluster, unless
// it names a member of a running one. A member goes by the stored membership instead.
func (n *Node) checkList() error {
	count := len(n.options.Members)
	if count >= minFounders && count <= maxMembers || engine.IsNode(engineOptions(n.options.Store)) {
		return nil
	}
	if slices.ContainsFunc(n.greet(n.options.Members), func(other greeting) bool { return other.Members != nil }) {
		return nil
	}
	return fmt.Errorf("it is no member's yet, no listed node answers as a member of a running cluster, and a new one has 3 or 5 nodes, not %d", count)
}

// openMember opens a core, unless the node has been removed or its data is damaged.
func (n *Node) openMember() (*core, error) {
	id := n.currentIdentity()
	if id.removed() {
		return nil, nil
	}
	id, err := n.directory.finishStep(id)
	n.setIdentity(id)
	var c *core
	if err == nil {
		c, err = openCore(n, id)
	}
	if errors.Is(err, stream.ErrDamaged) {
		n.setUnfit(err)
		return nil, nil
	}
	return c, err
}

// live takes the node from one state to the next, until it is closed. It and
// the core that it runs are the only ones to change the directory.
func (n *Node) live(c *core) {
	var err error
	for c != nil || n.ctx.Err() == nil {
		id, unfit := n.standing()
		switch {
		case c != nil:
			c, err = nil, n.runCore(c)
		case id != nil && id.removed() && !id.awaitsReplacement():
			n.setWaiting(slog.LevelError, errRemoved.Error()+", and serves nothing: to join again, stop it and empty its data directory")
			<-n.ctx.Done()
		case id != nil && id.removed() && unfit == nil:
			n.setUnfit(errReplaced)
		case id == nil || unfit != nil:
			err = n.seekCluster(id, unfit)
		default:
			c, err = n.openMember()
		}
		if err != nil {
			n.directory.options.Fatal(err)
		}
	}
}

// runCore runs a core until it stops, and acts on why it did.
func (n *Node) runCore(c *core) error {
	n.mu.Lock()
	n.core, n.waiting = c, ""
	n.mu.Unlock()
	cause := c.run()
	n.mu.Lock()
	n.core = nil
	n.mu.Unlock()
	n.setLeader("", 0)

	if errors.Is(cause, stream.ErrDamaged) || errors.Is(cause, errNoRoom) {
		n.setUnfit(cause)
		_ = c.close() // the data is about to be given up
		return nil
	}
	// With everything in tables, a start or a verify has no log to replay.
	err := errors.Join(c.engine.Flush(), n.saveIdentity())
	if err == nil && errors.Is(cause, errSnapshot) {
		err = n.acceptSnapshot(c)
	}
	err = errors.Join(err, c.close())
	if n.ctx.Err() != nil {
		n.stopErr = err
		return nil
	}
	return err
}

// standing returns the identity, and why the data is unfit if it is.
func (n *Node) standing() (*identity, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.identity, n.unfit
}

func (n *Node) currentIdentity() *identity {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.identity
}

func (n *Node) setIdentity(id *identity) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.identity = id
}

// setMembers notes a newer membership, in memory.
func (n *Node) setMembers(members *membership) {
	n.mu.Lock()
	defer n.mu.Unlock()
	changed := *n.identity
	changed.Members = members
	n.identity = &changed
}

func (n *Node) saveIdentity() error { return n.directory.saveIdentity(n.currentIdentity()) }

func (n *Node) setUnfit(cause error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.unfit = cause
}

// setWaiting says why the node is no working member.
func (n *Node) setWaiting(level slog.Level, reason string, attributes ...any) {
	n.mu.Lock()
	n.waiting = reason
	n.mu.Unlock()
	n.complain(level, reason, attributes...)
}
