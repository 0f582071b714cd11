package replica

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/runnel/runnel/stream"
	"github.com/runnel/runnel/stream/internal/peer"
)

// maxUnappliedBytes bounds how far a follower's engine falls behind its log, and
// so how long it would take to lead.
const maxUnappliedBytes = 32 << 20

// serveLink takes frames from a member until its connection fails, or sends what makes no sense.
func (c *core) serveLink(conn *peer.Conn, h hello) {
	if !c.node.answer(conn, nil) {
		return
	}
	r := c.attach(conn, h)
	if r == nil {
		return
	}
	defer c.detach(r, conn, h.Purpose)
	ctx, cancel := context.WithCancel(r.ctx)
	var writing sync.WaitGroup
	defer writing.Wait()
	defer cancel()
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	writing.Go(func() {
		defer cancel()
		for sleep(ctx, receiptInterval) {
			if _, err := conn.Write([]byte{0}); err != nil {
				return
			}
		}
	})
	conn.ReadAhead()
	for {
		frame, err := peer.ReadFrame(conn)
		if err == nil {
			err = c.receive(ctx, r, frame)
		}
		if errors.Is(err, peer.ErrMalformed) {
			c.node.complain(slog.LevelError, "closed a link from node "+r.Name, "error", err)
		}
		if err != nil {
			return
		}
	}
}

// attach makes a connection the member's, in place of any that it has given up.
func (c *core) attach(conn *peer.Conn, h hello) *remote {
	c.mu.Lock()
	defer c.mu.Unlock()
	r := c.remotes[h.From.ID]
	if r == nil {
		return nil
	}
	if old := r.inbound[h.Purpose]; old != nil {
		_ = old.Close()
	}
	r.inbound[h.Purpose], r.heard = conn, time.Now()
	if h.Purpose == purposeControl {
		for _, l := range []*link{r.control, r.entries} {
			if !l.up.Load() {
				l.redial.raise()
			}
		}
	}
	return r
}

func (c *core) detach(r *remote, conn *peer.Conn, p purpose) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if r.inbound[p] != conn {
		return
	}
	delete(r.inbound, p)
	if p == purposeControl && r.ID == c.leader && c.ctx.Err() == nil {
		c.leaderHungUp()
	}
}

func (c *core) receive(ctx context.Context, r *remote, frame peer.Frame) error {
	if frame.Message != nil {
		return c.step(ctx, r, frame.Message)
	}
	p, err := peer.DecodeNote[pulse](frame)
	if err == nil {
		err = introduction{Members: p.Members}.check()
	}
	if err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	r.pulse, r.heard = p, time.Now()
	c.learn(p.Members)
	if p.View != nil && r.ID == c.leader {
		c.view = *p.View
	}
	return nil
}

func (c *core) step(ctx context.Context, r *remote, m *raftpb.Message) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	r.heard = time.Now()
	if len(m.Entries) > 0 && c.applierLags() {
		c.throttled++
		c.await(ctx, func() bool { return !c.applierLags() })
		c.throttled--
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	current := m.GetTerm() >= c.state.Term
	switch kind := m.GetType(); {
	case kind == raftpb.MsgApp && c.paused():
		return nil
	case kind == raftpb.MsgHeartbeat && current && m.GetCommit() > c.lastIndex:
		// A leader says no more than this node has acknowledged, so the directory has gone back in time.
		c.stop(fmt.Errorf("%w: the raft log ends with entry %d, but entry %d was synced", stream.ErrDamaged, c.lastIndex, m.GetCommit()))
		return c.ctx.Err()
	case kind == raftpb.MsgAppResp && c.leads() && m.GetTerm() == c.state.Term && !m.GetReject() && m.GetIndex() > c.lastIndex:
		return fmt.Errorf("%w: it acknowledges entry %d of %d", peer.ErrMalformed, m.GetIndex(), c.lastIndex)
	}
	m.From, m.To = &r.ID, &c.id
	_ = c.raft.Step(m) // it refuses only answers from a member that it does not know yet
	c.advanceSending(m.GetType() != raftpb.MsgAppResp || m.GetReject())
	return nil
}

func (c *core) applierLags() bool { return c.unappliedBytes() > maxUnappliedBytes }
