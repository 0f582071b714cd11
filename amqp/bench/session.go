package bench

import (
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"strconv"
	"sync"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/runnel/runnel/amqp/internal/wire"
)

// cleanupTimeout bounds the deleting of a run's queues.
const cleanupTimeout = time.Minute

// A session owns the connections and queues of one run. When its context ends
// it closes every socket, which is how all waiting is bounded.
type session struct {
	ctx       context.Context
	abort     context.CancelCauseFunc
	stopTimer context.CancelFunc
	broker    amqp091.URI
	open      opener

	prefix  string
	queues  []string
	clients []client
}

func newSession(ctx context.Context, broker amqp091.URI, open opener, timeout time.Duration) *session {
	s := &session{broker: broker, open: open, prefix: "runnel-bench-" + rand.Text()[:10] + "-"}
	ctx, s.stopTimer = context.WithTimeoutCause(ctx, timeout, fmt.Errorf("%w after %v", context.DeadlineExceeded, timeout))
	s.ctx, s.abort = context.WithCancelCause(ctx)
	return s
}

func (s *session) address() string {
	return net.JoinHostPort(s.broker.Host, strconv.Itoa(s.broker.Port))
}

// cause replaces the error from a socket that the session closed with the reason that it did.
func (s *session) cause(err error) error {
	if s.ctx.Err() != nil {
		return context.Cause(s.ctx)
	}
	return err
}

func (s *session) connect() (client, error) {
	socket, err := new(net.Dialer).DialContext(s.ctx, "tcp", s.address())
	if err != nil {
		return nil, fmt.Errorf("connecting: %w", s.cause(err))
	}
	context.AfterFunc(s.ctx, func() { _ = socket.Close() })
	c, err := s.open(socket, s.broker)
	if err != nil {
		return nil, fmt.Errorf("logging in: %w", s.cause(err))
	}
	s.clients = append(s.clients, c)
	return c, nil
}

// declare makes that many queues, and returns a route to each.
func (s *session) declare(c client, count int, arguments wire.Table) ([]route, error) {
	var routes []route
	for range count {
		// Noted first, since a declaration that gets no answer may still succeed.
		queue := s.prefix + strconv.Itoa(len(s.queues))
		s.queues = append(s.queues, queue)
		if err := c.declare(queue, arguments); err != nil {
			return nil, fmt.Errorf("declaring %s: %w", queue, s.cause(err))
		}
		routes = append(routes, route{queue: queue})
	}
	return routes, nil
}

// together runs the tasks at once and waits for them all. The first to fail
// aborts the session, and its error is returned.
func (s *session) together(tasks ...func() error) (first error) {
	var running sync.WaitGroup
	var failing sync.Once
	for _, task := range tasks {
		running.Go(func() {
			if err := task(); err != nil {
				failing.Do(func() { first = err; s.abort(err) })
			}
		})
	}
	running.Wait()
	return first
}

// end closes the connections and deletes the queues of a run that failed so, or did not.
func (s *session) end(failure error) error {
	s.disconnect(failure)
	if len(s.queues) == 0 {
		return nil
	}
	cleanup := newSession(context.WithoutCancel(s.ctx), s.broker, s.open, cleanupTimeout)
	err := cleanup.remove(s.queues)
	cleanup.disconnect(err)
	if err != nil {
		return fmt.Errorf("queues named %s* may remain: %w", s.prefix, err)
	}
	return nil
}

func (s *session) remove(queues []string) error {
	c, err := s.connect()
	if err != nil {
		return err
	}
	for _, queue := range queues {
		if err := c.remove(queue); err != nil {
			return s.cause(err)
		}
	}
	return nil
}

// disconnect says goodbye only after a success: a failure may have left a
// connection in the middle of anything.
func (s *session) disconnect(failure error) {
	if failure == nil {
		for _, c := range s.clients {
			_ = c.close() // all is checked, and the socket closes either way
		}
	}
	s.abort(failure)
	s.stopTimer()
}
