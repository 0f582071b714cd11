package cluster

import (
	"context"
	"io"
	"net"
	"time"

	"github.com/runnel/runnel/amqp/internal/transport"
)

// lingerTime is how long a client that the leader has finished with may take to read the rest and hang up.
const lingerTime = 5 * time.Second

// accept sends each of a listener's clients to the leader, until the node stops.
func (n *Node) accept(listener net.Listener, s service) error {
	defer func() { _ = listener.Close() }()
	stop := context.AfterFunc(n.running, func() { _ = listener.Close() })
	defer stop()
	stopping := func() bool { return n.running.Err() != nil }
	return transport.Accept(listener, n.logger, stopping, func(client net.Conn) bool {
		return n.workers.start(func() { n.direct(client, s) })
	})
}

// direct gives a client to this node's server, or else forwards it until it ends.
func (n *Node) direct(client net.Conn, s service) {
	select {
	case n.places <- struct{}{}:
		defer func() { <-n.places }()
	default:
		_ = innermost(client).Close()
		return
	}
	ctx, cancel := context.WithTimeout(n.running, leaderTimeout)
	defer cancel()
	for ctx.Err() == nil {
		to, err := n.awaitLeader(ctx)
		if err != nil {
			break
		}
		if to.term != nil && to.term.listener(s).give(client) {
			return
		}
		if to.term == nil && n.forward(ctx, client, s, to.name) {
			return
		}
		pause(ctx, retryPause)
	}
	n.logger.Debug("closing a connection", "remote", client.RemoteAddr().String(), "reason", errNoLeader)
	_ = innermost(client).Close()
}

// forward reports false if the leader did not take the client, which can then try another.
// Otherwise it returns when the client's connection is closed. The context bounds only the wait to be taken.
func (n *Node) forward(ctx context.Context, client net.Conn, s service, leader string) bool {
	if secured, ok := client.(interface{ HandshakeContext(context.Context) error }); ok {
		if err := secured.HandshakeContext(ctx); err != nil {
			n.logger.Info("a TLS handshake failed", "remote", client.RemoteAddr().String(), "error", err)
			_ = innermost(client).Close()
			return true
		}
	}
	if !n.forwarded.enter() {
		return false
	}
	defer n.forwarded.leave()
	leading, stop := n.whileLeading(n.forwarding, leader)
	defer stop()
	keepLeading := context.AfterFunc(ctx, stop)
	link, err := n.openLink(leading, leader, introduce(client, s))
	keepLeading()
	if err != nil {
		return false
	}
	splice(leading, client, link)
	return true
}

// dismissClients has the leader close this node's clients as a stopping server
// would, since only the leader knows where their frames begin. It cuts off any that stay.
func (n *Node) dismissClients() {
	defer n.stopForwarding()
	cut := time.AfterFunc(2*farewellTime, n.stopForwarding)
	defer cut.Stop()
	if leader, _ := n.replica.Leader(); leader != "" && leader != n.name && len(n.places) > 0 {
		if link, err := n.openLink(n.forwarding, leader, introduction{service: service{Protocol: protocolStopping}}); err == nil {
			_ = innermost(link).Close()
		}
	}
	n.forwarded.wait()
}

// openLink returns a connection to the leader, which has answered that it will serve the client.
func (n *Node) openLink(ctx context.Context, leader string, client introduction) (net.Conn, error) {
	link, err := n.replica.Dial(ctx, leader)
	if err != nil {
		return nil, err
	}
	keep := context.AfterFunc(ctx, func() { _ = innermost(link).Close() })
	defer keep()
	client.Follower = n.id
	err = client.write(link)
	if err == nil {
		_, err = io.ReadFull(link, make([]byte, 1))
	}
	if err != nil {
		_ = innermost(link).Close()
		return nil, err
	}
	return link, nil
}

// splice copies both ways until the leader has finished or the context ends, and closes both connections.
// Each end is passed on, so that the server can tell a client that said goodbye from one that vanished.
func splice(ctx context.Context, client, link net.Conn) {
	cut := func() {
		_ = innermost(client).Close()
		_ = innermost(link).Close()
	}
	stop := context.AfterFunc(ctx, cut)
	defer stop()

	clientDone := make(chan struct{})
	go func() {
		defer close(clientDone)
		copyBytes(link, client)
		_ = closeWrite(link) // a leader that has gone needs no telling
		// The leader has hung up, or the client has. A client that has stopped reading must not hold the other copy for ever.
		_ = client.SetDeadline(time.Now().Add(lingerTime))
		// Closing a socket with unread data would reset it, and might lose the leader's last words.
		copyBytes(io.Discard, client)
	}()
	copyBytes(client, link)
	_ = innermost(link).Close()
	_ = client.SetDeadline(time.Now().Add(lingerTime))
	if _, half := client.(interface{ CloseWrite() error }); half {
		_ = closeWrite(client) // a client that has gone needs no telling
		<-clientDone
	}
	_ = client.Close()
	<-clientDone
}
