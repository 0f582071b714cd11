package replica

import (
	"context"
	"errors"
	"time"

	"github.com/runnel/runnel/stream"
	"github.com/runnel/runnel/stream/internal/apply"
	"github.com/runnel/runnel/stream/internal/commit"
)

const (
	// maxSmallEntriesInFlight may await a majority. Further commits gather in one
	// entry meanwhile, so the cost of a round is shared with no timer to tune.
	maxSmallEntriesInFlight = 2
	// largeEntryBytes are worth a round of their own.
	largeEntryBytes = 256 << 10
	// failedTermPause follows a term that ended by itself.
	failedTermPause = time.Second
)

var errDeposed = errors.New("this node no longer leads the cluster")

// term is one spell as leader, and its store's journal. A failed hand-over can
// give one of raft's terms more than one.
type term struct {
	core   *core
	number uint64
	// listener is set before the store's first commit.
	listener commit.Listener
	// committing ends when no more commits can be promised, and serving no later.
	committing, serving context.Context
	abandon             context.CancelCauseFunc
	stopServing         context.CancelFunc
	// abandoned is closed once the store no longer touches the engine.
	abandoned chan struct{}

	// These are guarded by the core's lock.
	pending apply.Proposal
	// splitting is set while the pieces of one commit are proposed, which nothing may come between.
	splitting bool
}

// leadWhenElected runs a term whenever this node leads, and has applied all of its log.
func (c *core) leadWhenElected() {
	for t := c.awaitTerm(); t != nil; t = c.awaitTerm() {
		err := t.lead()
		c.mu.Lock()
		c.term.Store(nil)
		c.changed.Broadcast()
		c.mu.Unlock()
		if err != nil && c.ctx.Err() == nil {
			c.logger.Error("cannot serve as the leader", "error", err)
			c.handOverToAny()
			sleep(c.ctx, failedTermPause)
		}
	}
}

func (c *core) awaitTerm() *term {
	c.mu.Lock()
	defer c.mu.Unlock()
	due := c.await(c.ctx, func() bool {
		staying := !c.handingOver && !c.resigned && !c.transferring()
		return staying && c.settled() && c.applied.Index == c.lastIndex && len(c.members.Founders) == 0
	})
	if !due {
		return nil
	}
	t := &term{core: c, number: c.state.Term, abandoned: make(chan struct{})}
	t.committing, t.abandon = context.WithCancelCause(c.ctx)
	t.serving, t.stopServing = context.WithCancel(t.committing)
	c.term.Store(t)
	c.engine.SetLowDisk(c.blocked())
	return t
}

// settled reports whether this node leads, and has applied all that earlier leaders committed.
func (c *core) settled() bool { return c.leads() && c.applied.Term == c.state.Term }

// lead serves from a new store. It returns an error if nobody asked it to end.
func (t *term) lead() error {
	c := t.core
	store, err := stream.Attach(c.engine, t, c.node.options.Store)
	if err != nil {
		deposed := t.committing.Err() != nil
		t.abandon(err)
		close(t.abandoned)
		if deposed {
			return nil
		}
		return err
	}
	context.AfterFunc(t.committing, func() {
		t.listener.Abandon(errDeposed)
		close(t.abandoned)
	})
	c.node.options.Lead(t.serving, store)
	if t.serving.Err() == nil {
		err = errors.New("the server stopped")
	}
	if closing := store.Close(); t.committing.Err() == nil {
		err = errors.Join(err, closing)
	}
	t.abandon(stream.ErrClosed)
	<-t.abandoned
	return err
}

// Start is that of commit.Journal.
func (t *term) Start(listener commit.Listener) { t.listener = listener }

// Append is that of commit.Journal.
func (t *term) Append(entry commit.Entry) error {
	if entry.Batch.Len() > apply.PieceBytes {
		return t.appendInPieces(entry)
	}
	c := t.core
	c.mu.Lock()
	defer c.mu.Unlock()
	if !t.pending.Fits(entry) {
		t.proposePending()
	}
	t.pending.Add(t.number, entry)
	t.proposeIfDue()
	c.advance()
	return t.failure()
}

// appendInPieces takes the lock for one piece at a time, so that heartbeats go on.
func (t *term) appendInPieces(entry commit.Entry) error {
	c := t.core
	for piece := range apply.Pieces(t.number, entry) {
		c.mu.Lock()
		t.splitting = true
		t.proposePending()
		t.propose(piece)
		c.advance()
		c.mu.Unlock()
		if t.failure() != nil {
			break
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	t.splitting = false
	return t.failure()
}

func (t *term) failure() error {
	if t.committing.Err() != nil {
		return errDeposed
	}
	return nil
}

func (t *term) proposeIfDue() {
	c := t.core
	if c.lastIndex-c.state.Commit < maxSmallEntriesInFlight || t.pending.Len() >= largeEntryBytes {
		t.proposePending()
	}
}

func (t *term) proposePending() {
	if t.pending.Len() > 0 {
		t.propose(t.pending.Take())
	}
}

// propose gives raft an entry, which that copies. One that is dropped ends the
// term, since later commits were evaluated on top of it.
func (t *term) propose(data []byte) {
	c := t.core
	if t.committing.Err() != nil {
		return
	}
	if err := c.raft.Propose(data); err != nil {
		t.abandon(err)
		return
	}
	c.lastIndex++
}
