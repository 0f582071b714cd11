package cluster

import (
	"context"
	"io"
	"net/http"

	"github.com/runnel/runnel/amqp/internal/auth"
	"github.com/runnel/runnel/amqp/internal/broker"
	"github.com/runnel/runnel/amqp/internal/manage"
)

// maxDescriptionBytes is far more than a node has to say of itself.
const maxDescriptionBytes = 64 << 10

// newAPI makes the routes that must work with no leader, such as probes and metrics.
func (n *Node) newAPI() *manage.Node {
	users := broker.NewStoredUsers(n.replica.Metadata)
	return manage.NewNode(manage.NodeOptions{
		Name:    n.name,
		Version: n.options.Version,
		Logger:  n.logger,
		Cluster: n.replica,
		Auth:    auth.New(auth.Options{FindUser: users.Find, Logger: n.logger, MaxHashes: 1, Tokens: (*auth.Tokens)(n.options.Tokens)}),
		Users:   users,
		Ready:   n.ready,
		Leading: n.termHandler,
		AskPeer: n.askDescription,
	})
}

func (n *Node) termHandler() http.Handler {
	if current, _ := n.currentTerm(); current != nil {
		return current.server.Handler()
	}
	return nil
}

func (n *Node) askDescription(ctx context.Context, peer string) ([]byte, error) {
	link, err := n.openLink(ctx, peer, introduction{service: service{Protocol: protocolDescribe}})
	if err != nil {
		return nil, err
	}
	defer func() { _ = innermost(link).Close() }()
	stop := context.AfterFunc(ctx, func() { _ = innermost(link).Close() })
	defer stop()
	return io.ReadAll(io.LimitReader(link, maxDescriptionBytes))
}
