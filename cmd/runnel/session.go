package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"
	"github.com/urfave/cli/v2"
)

const (
	// closeTimeout is how long a server that has stopped answering can hold up a command's end.
	closeTimeout = 5 * time.Second
	// reconnectTimeout is how long a command looks for a cluster's next leader. An election takes seconds.
	reconnectTimeout = time.Minute
	reconnectPause   = 100 * time.Millisecond
	// maxLoginRetries is how often a login that has worked before is tried again when it seems to be refused.
	maxLoginRetries = 4
)

// session is an AMQP connection with one channel.
type session struct {
	*amqp091.Channel
	connection *amqp091.Connection
	// closed gives the reason why the channel ended, once.
	closed chan *amqp091.Error
	// clustered says that another node may take over if this connection is lost.
	clustered bool
}

// lostError is a failure that another connection may not meet: the node is away, or has stopped leading.
type lostError struct{ error }

func (e lostError) Unwrap() error { return e.error }

func isLost(err error) bool {
	_, lost := errors.AsType[lostError](err)
	return lost
}

// loginError is a refused login or vhost. The client says the same of a socket that drops during the handshake.
type loginError struct{ error }

// openSession connects to the first node that answers.
func openSession(c *cli.Context) (*session, error) {
	t, err := readTarget(c)
	if err != nil {
		return nil, err
	}
	var failures []error
	for _, node := range t.nodes {
		s, err := t.connect(c, node)
		if !isLost(err) {
			return s, err
		}
		failures = append(failures, err)
	}
	return nil, errors.Join(failures...)
}

// reopenSession replaces a connection to a cluster that was lost, and waits for a leader if need be.
func reopenSession(c *cli.Context, cause error) (*session, error) {
	note(c, "%v; connecting again", cause)
	deadline := time.Now().Add(reconnectTimeout)
	retries := 0
	for {
		select {
		case <-c.Done():
			return nil, context.Cause(c.Context)
		case <-time.After(reconnectPause):
		}
		s, err := openSession(c)
		_, refused := errors.AsType[loginError](err)
		if refused && retries < maxLoginRetries {
			retries++
			continue
		}
		if !isLost(err) || time.Now().After(deadline) {
			return s, err
		}
	}
}

func (t target) connect(c *cli.Context, node targetNode) (*session, error) {
	config := amqp091.Config{Vhost: node.uri.Vhost, TLSClientConfig: t.tls.Clone(), Properties: amqp091.NewConnectionProperties()}
	config.Properties.SetClientConnectionName(c.Command.HelpName)
	config.Dial = func(network, address string) (net.Conn, error) {
		socket, err := (&net.Dialer{Timeout: connectTimeout}).DialContext(c.Context, network, address)
		if err != nil {
			return nil, err
		}
		// No call of the client's takes a context, so after a signal the socket is cut from under it.
		context.AfterFunc(c.Context, func() { time.AfterFunc(closeTimeout, func() { _ = socket.Close() }) })
		return socket, socket.SetDeadline(time.Now().Add(connectTimeout)) // until the handshake ends
	}

	connection, err := amqp091.DialConfig(node.url.String(), config)
	switch refusal, _ := errors.AsType[*amqp091.Error](err); {
	case err == nil:
	case errors.Is(err, amqp091.ErrCredentials):
		return nil, loginError{fmt.Errorf("%s refused the login of %q: check the user and password in --url", node.address(), node.uri.Username)}
	case errors.Is(err, amqp091.ErrVhost):
		return nil, loginError{fmt.Errorf("%s has no vhost %q that %q may use", node.address(), node.uri.Vhost, node.uri.Username)}
	case refusal != nil && refusal.Server:
		return nil, explain(err)
	default:
		return nil, cmp.Or(context.Cause(c.Context), error(lostError{unreachable(node.address(), "url", explain(err))}))
	}
	s := &session{
		connection: connection,
		closed:     make(chan *amqp091.Error, 1),
		clustered:  len(t.nodes) > 1 || connection.Properties["runnel_node"] != nil,
	}
	s.Channel, err = connection.Channel()
	if err != nil {
		s.close()
		return nil, explain(err)
	}
	s.NotifyClose(s.closed)
	return s, nil
}

// product is the name that the server gives itself.
func (s *session) product() string {
	name, _ := s.connection.Properties["product"].(string)
	return name
}

func (s *session) isRunnel() bool { return s.product() == "Runnel" }

// close returns once the server has read all that was sent, acks included, or has failed to.
func (s *session) close() {
	_ = s.connection.CloseDeadline(time.Now().Add(closeTimeout))
}

// depth returns how many messages a stream holds. It fails if there is no such stream.
func (s *session) depth(name string) (int64, error) {
	queue, err := s.QueueDeclarePassive(name, true, false, false, false, nil)
	return int64(queue.Messages), s.explain(err)
}

// explain is as the function, but knows why a closed channel was closed.
func (s *session) explain(err error) error {
	if errors.Is(err, amqp091.ErrClosed) && s.IsClosed() {
		return closeError(<-s.closed)
	}
	return explain(err)
}

func closeError(reason *amqp091.Error) error {
	switch {
	case reason == nil:
		return lostError{errors.New("the connection was lost")}
	case !reason.Server:
		return lostError{fmt.Errorf("the connection was lost: %s", reason.Reason)}
	}
	return explain(reason)
}

// explain gives the server's own words, without the client's wrapping, and marks a lost connection as one.
func explain(err error) error {
	refusal, isRefusal := errors.AsType[*amqp091.Error](err)
	_, isNetwork := errors.AsType[*net.OpError](err)
	switch {
	case isRefusal && (!refusal.Server || refusal.Code == amqp091.ConnectionForced):
		return lostError{errors.New(refusal.Reason)}
	case isRefusal:
		return errors.New(refusal.Reason)
	case isNetwork:
		return lostError{err}
	}
	return err
}
