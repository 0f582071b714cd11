package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"
	"github.com/urfave/cli/v2"
)

// closeTimeout is how long a server that has stopped answering can hold up a command's end.
const closeTimeout = 5 * time.Second

// session is an AMQP connection with one channel.
type session struct {
	*amqp091.Channel
	connection *amqp091.Connection
	// closed gives the reason why the channel ended, once.
	closed chan *amqp091.Error
}

func openSession(c *cli.Context) (*session, error) {
	t, err := readTarget(c)
	if err != nil {
		return nil, err
	}
	config := amqp091.Config{Vhost: t.uri.Vhost, TLSClientConfig: t.tls, Properties: amqp091.NewConnectionProperties()}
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

	s := &session{closed: make(chan *amqp091.Error, 1)}
	s.connection, err = amqp091.DialConfig(t.amqpURL.String(), config)
	address := net.JoinHostPort(t.uri.Host, strconv.Itoa(t.uri.Port))
	switch refusal, _ := errors.AsType[*amqp091.Error](err); {
	case err == nil:
	case errors.Is(err, amqp091.ErrCredentials):
		return nil, fmt.Errorf("%s refused the login of %q: check the user and password in --url", address, t.uri.Username)
	case errors.Is(err, amqp091.ErrVhost):
		return nil, fmt.Errorf("%s has no vhost %q that %q may use", address, t.uri.Vhost, t.uri.Username)
	case refusal != nil && refusal.Server:
		return nil, explain(err)
	default:
		return nil, cmp.Or(context.Cause(c.Context), unreachable(address, "url", explain(err)))
	}
	if s.Channel, err = s.connection.Channel(); err != nil {
		s.close()
		return nil, explain(err)
	}
	s.NotifyClose(s.closed)
	return s, nil
}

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
		return errors.New("the connection was lost")
	case !reason.Server:
		return fmt.Errorf("the connection was lost: %s", reason.Reason)
	}
	return explain(reason)
}

// explain gives the server's own words, without the client's wrapping.
func explain(err error) error {
	if refusal, ok := errors.AsType[*amqp091.Error](err); ok {
		return errors.New(refusal.Reason)
	}
	return err
}
