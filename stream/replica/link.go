package replica

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/runnel/runnel/stream/internal/journal"
	"github.com/runnel/runnel/stream/internal/peer"
)

const (
	// redialInterval parts the tries to reach a member, unless that is heard from first.
	redialInterval = 250 * time.Millisecond
	// receiptInterval is how often the far end of a link writes a byte back. A link
	// with none for downAfter is dialled anew, since TCP may take minutes to recover.
	receiptInterval = time.Second
	// unreachableAfter is how long dials to a member that is heard from may fail before that is logged.
	// It outlasts a dial that began while the member was down.
	unreachableAfter = handshakeTimeout + downAfter

	// maxQueuedAppends leaves room for a full window, and for probes beside it.
	maxQueuedAppends = 2 * maxAppendsInFlight
	// maxQueuedControl is seconds' worth of acknowledgements, heartbeats and pulses.
	maxQueuedControl = 4096
)

// link carries frames one way, to one member, for one purpose. What cannot be sent is dropped.
type link struct {
	core    *core
	to      *remote
	purpose purpose
	limit   int
	frames  *queue[peer.Frame]
	up      atomic.Bool
	redial  signal
}

func newLink(c *core, to *remote, p purpose) *link {
	l := &link{core: c, to: to, purpose: p, limit: maxQueuedControl, frames: newQueue[peer.Frame](), redial: newSignal()}
	if p == purposeEntries {
		l.limit = maxQueuedAppends
	}
	return l
}

func (l *link) send(frame peer.Frame) {
	if l.up.Load() && l.frames.len() < l.limit {
		l.frames.add(frame)
	}
}

func (l *link) keepConnected() {
	c, ctx := l.core, l.to.ctx
	// explained is when the link was last up, or the member was silent, which is reason enough for it to be down.
	explained := time.Now()
	for ctx.Err() == nil {
		conn, r, err := c.node.call(ctx, l.to.Address, hello{Purpose: l.purpose, To: l.to.ID})
		c.mu.Lock()
		c.learn(r.From.Members) // which is how a removed node finds out
		foreign := r.From.Members != nil && r.From.Members.Cluster != c.known.Cluster
		speaking := l.to.speaking()
		c.mu.Unlock()
		switch {
		case err == nil:
			l.carry(conn)
			c.mu.Lock()
			c.raft.ReportUnreachable(l.to.ID)
			c.mu.Unlock()
			explained = time.Now()
		case foreign:
			c.node.complain(slog.LevelError, fmt.Sprintf("the node at the address of %s belongs to another cluster", l.to.Name), "address", l.to.Address)
		case errors.Is(err, peer.ErrSecret):
			c.node.complain(slog.LevelError, fmt.Sprintf("the node at the address of %s has another cluster secret", l.to.Name), "address", l.to.Address)
		case !speaking:
			explained = time.Now()
		case time.Since(explained) >= unreachableAfter && ctx.Err() == nil:
			c.node.complain(slog.LevelError, fmt.Sprintf("node %s is heard from, but cannot be reached at its address", l.to.Name), "address", l.to.Address, "error", err)
		}
		pause, cancel := context.WithTimeout(ctx, redialInterval)
		l.redial.await(pause)
		cancel()
	}
}

// carry sends frames until the connection fails.
func (l *link) carry(conn *peer.Conn) {
	ctx, cancel := context.WithCancel(l.to.ctx)
	var watching sync.WaitGroup
	defer watching.Wait()
	defer cancel()
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	watching.Go(func() {
		defer cancel()
		for receipts := make([]byte, 16); conn.SetReadDeadline(time.Now().Add(downAfter)) == nil; {
			if _, err := conn.Read(receipts); err != nil {
				return
			}
		}
	})
	l.up.Store(true)
	defer l.frames.takeNow()
	defer l.up.Store(false)
	if l.purpose == purposeControl {
		l.core.mu.Lock()
		l.core.sendPulse(l.to)
		l.core.mu.Unlock()
	}
	writer := peer.NewWriter(conn)
	for frames := l.frames.take(ctx); frames != nil; frames = l.frames.take(ctx) {
		for _, frame := range frames {
			if l.load(frame.Message) {
				writer.Write(frame)
			}
			if frame.Message != nil {
				frame.Message.Entries = nil // or all that was loaded would stay until the flush
			}
		}
		if writer.Flush() != nil {
			return
		}
	}
}

// load reads the entries that are only on disk, and reports whether the message can be sent.
func (l *link) load(m *raftpb.Message) bool {
	if len(m.GetEntries()) == 0 {
		return true
	}
	entries, err := l.core.journal.Load(m.Entries)
	if err != nil && !errors.Is(err, journal.ErrGone) {
		l.core.node.complain(slog.LevelError, "cannot read the raft log", "error", l.core.engine.Inspect(err))
	}
	m.Entries = entries
	return err == nil
}
