package cluster

import (
	"context"
	"errors"
	"fmt"
	"net"
)

// acceptForwarded serves the links that followers open, until the node is closed.
func (n *Node) acceptForwarded() {
	for {
		link, err := n.replica.Accept()
		if err != nil {
			return
		}
		started := n.workers.start(func() {
			if err := n.receive(link); err != nil {
				n.logger.Debug("refused a forwarded connection", "error", err)
				_ = innermost(link).Close()
			}
		})
		if !started {
			_ = innermost(link).Close()
		}
	}
}

var errNotLeader = errors.New("this node does not lead")

// receive gives a link to the server that it is for.
func (n *Node) receive(link net.Conn) error {
	ctx, cancel := context.WithTimeout(n.running, leaderTimeout)
	defer cancel()
	keep := context.AfterFunc(ctx, func() { _ = innermost(link).Close() })
	defer keep()
	client, err := readIntroduction(link)
	if err != nil {
		return err
	}
	if client.Protocol == protocolDescribe {
		_, err := link.Write(append([]byte{accepted}, n.api.Describe()...))
		return errors.Join(err, link.Close())
	}
	state, err := client.TLS.state()
	if err != nil {
		return err
	}
	to, err := n.awaitLeader(ctx)
	if err != nil || to.term == nil {
		return errNotLeader
	}
	follower := to.term.follower(client.Follower)
	listener := to.term.listener(client.service)
	switch client.Protocol {
	case protocolHTTP:
		listener = n.proxy.links
	case protocolStopping:
		follower.stop()
		return innermost(link).Close()
	}
	if listener == nil {
		return fmt.Errorf("the protocol %q is unknown to this release", client.Protocol)
	}
	if _, err := link.Write([]byte{accepted}); err != nil {
		return err
	}
	if !listener.give(&forwardedConn{Conn: link, client: client, tls: state, follower: follower.running}) {
		return errNotLeader
	}
	return nil
}
