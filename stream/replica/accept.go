package replica

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"time"

	"github.com/runnel/runnel/stream/internal/peer"
)

const (
	// maxHandshakes bounds the sockets that strangers can hold. More wait in the listener's backlog.
	maxHandshakes = 256
	// acceptPause follows a failure to accept, such as a lack of file descriptors.
	acceptPause = 100 * time.Millisecond
)

func (n *Node) acceptPeers() {
	handshakes := make(chan struct{}, maxHandshakes)
	for {
		select {
		case handshakes <- struct{}{}:
		case <-n.ctx.Done():
			return
		}
		raw, err := n.options.Listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			<-handshakes
			n.complain(slog.LevelError, "cannot accept a peer's connection", "error", err)
			sleep(n.ctx, acceptPause)
			continue
		}
		n.running.Go(func() {
			keep := context.AfterFunc(n.ctx, func() { _ = raw.Close() })
			defer keep()
			conn, h, err := n.readHello(raw)
			<-handshakes
			if err != nil {
				n.logStranger(raw, err)
			}
			if err != nil || !n.serve(conn, h) {
				_ = raw.Close()
			}
		})
	}
}

func (n *Node) readHello(raw net.Conn) (*peer.Conn, hello, error) {
	_ = raw.SetDeadline(time.Now().Add(handshakeTimeout))
	conn, err := n.network.Server(n.ctx, raw)
	if err != nil {
		return nil, hello{}, err
	}
	h, err := peer.ReadNote[hello](conn)
	if err == nil {
		err = h.From.check()
	}
	return conn, h, err
}

// logStranger passes over connections that merely ended, as a port check's does.
func (n *Node) logStranger(raw net.Conn, err error) {
	if !peer.Ended(err) && n.ctx.Err() == nil {
		n.complain(slog.LevelWarn, "refused a connection that did not speak as a peer with this cluster's secret", "from", raw.RemoteAddr(), "error", err)
	}
}

// serve does what a hello asks, and reports whether the connection now has another owner.
func (n *Node) serve(conn *peer.Conn, h hello) (given bool) {
	if h.Purpose == purposeGreet {
		n.answer(conn, nil)
		return false
	}
	c := n.currentCore()
	if c == nil || !c.enter() {
		n.answer(conn, errNotMember)
		return false
	}
	from, err := c.recognise(h)
	if err != nil {
		c.running.Done()
		n.answer(conn, err)
		return false
	}
	if h.Purpose == purposeForward {
		c.running.Done()
		return n.offerStream(conn, from)
	}
	defer c.running.Done()
	switch h.Purpose {
	case purposeControl, purposeEntries:
		c.serveLink(conn, h)
	case purposeSnapshot:
		c.receiveSnapshot(conn, h)
	default:
		n.answer(conn, c.serveRequest(c.ctx, h))
	}
	return false
}

// recognise makes sure that a hello is from this cluster, and is meant for this directory.
// It returns the presence of the member that sent it, or nil for a node that asks to join.
func (c *core) recognise(h hello) (*presence, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if h.From.Members != nil && h.From.Members.Cluster != c.known.Cluster {
		return nil, errForeign
	}
	c.learn(h.From.Members)
	switch {
	case h.Purpose == purposeJoin:
		return nil, nil
	case h.To != c.id:
		return nil, fmt.Errorf("node %s is at that address, with another data directory than was meant", c.node.options.Name)
	case c.remotes[h.From.ID] == nil:
		return nil, fmt.Errorf("%s is no member of the cluster", h.From.Name)
	}
	r := c.remotes[h.From.ID]
	r.version, r.format = h.From.Version, h.From.Format
	r.presence.downTicks = 0 // one that has just come back may dial before its links are up
	return r.presence, nil
}

var errForeign = errors.New("the two nodes belong to different clusters")
