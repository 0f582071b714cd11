package replica

import (
	"context"
	"fmt"
	"net"
	"time"

	"github.com/runnel/runnel/stream/internal/peer"
)

// confirmingTicks must pass with a member down before its streams are closed.
// If it was this process that paused, it hears from the member meanwhile.
const confirmingTicks = 2 * pulseTicks

// Dial opens a stream of bytes to a member, which that gets from Accept. It is
// encrypted, and both ends have shown the secret. It has a CloseWrite method.
func (n *Node) Dial(ctx context.Context, name string) (net.Conn, error) {
	to, err := n.member(name)
	if err != nil {
		return nil, err
	}
	conn, _, err := n.call(ctx, to.Address, hello{Purpose: purposeForward, To: to.ID})
	if err != nil {
		return nil, fmt.Errorf("node %s: %w", name, err)
	}
	return conn, nil
}

// Accept waits for a stream that another member has dialled. The caller closes
// it, and so does the node if that member goes down. Once the node is closed,
// the error is net.ErrClosed.
func (n *Node) Accept() (net.Conn, error) {
	select {
	case conn := <-n.forwarded:
		return conn, nil
	case <-n.ctx.Done():
		return nil, net.ErrClosed
	}
}

// presence lasts until a member goes down. A machine that is lost closes no
// socket, so the clients that it carried would keep their exclusive queues and
// unacked messages long after they had connected elsewhere.
type presence struct {
	ctx       context.Context
	end       context.CancelFunc
	downTicks int
}

func newPresence() *presence {
	p := new(presence)
	p.ctx, p.end = context.WithCancel(context.Background())
	return p
}

// endAfterRemoval leaves a member the time to hear the answer to its own removal.
func (p *presence) endAfterRemoval() { time.AfterFunc(downAfter, p.end) }

// watchPresence is called at each tick.
func (c *core) watchPresence() {
	for _, r := range c.remotes {
		r.presence.downTicks++
		if !r.down() {
			r.presence.downTicks = 0
		} else if r.presence.downTicks > confirmingTicks {
			r.presence.end()
			r.presence = newPresence()
		}
	}
}

// acceptedStream is what Accept returns.
type acceptedStream struct {
	*peer.Conn
	stopWatching func() bool
}

func (s acceptedStream) Close() error {
	s.stopWatching()
	return s.Conn.Close()
}

// offerStream answers a member that has dialled, and reports whether Accept has taken the stream.
func (n *Node) offerStream(conn *peer.Conn, from *presence) bool {
	if !n.answer(conn, nil) {
		return false
	}
	accepted := acceptedStream{conn, context.AfterFunc(from.ctx, func() { _ = conn.Close() })}
	select {
	case n.forwarded <- accepted:
		return true
	case <-n.ctx.Done():
		accepted.stopWatching()
		return false
	}
}
