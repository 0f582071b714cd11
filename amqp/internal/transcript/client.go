package transcript

import (
	"errors"
	"os"
	"sync"
	"time"

	"github.com/runnel/runnel/amqp/internal/amqptest"
	"github.com/runnel/runnel/amqp/internal/wire"
)

// client is a connection that keeps all that it receives.
type client struct {
	*amqptest.Raw
	open map[uint16]bool
	// arrived is signalled after each method, and ended is closed when the socket has.
	arrived, ended chan struct{}

	mu       sync.Mutex
	received []amqptest.Received
}

func newClient(raw *amqptest.Raw) *client {
	c := &client{Raw: raw, open: map[uint16]bool{1: true}, arrived: make(chan struct{}, 1), ended: make(chan struct{})}
	go c.listen()
	return c
}

func (c *client) listen() {
	defer close(c.ended)
	for {
		received, err := c.Read()
		if errors.Is(err, os.ErrDeadlineExceeded) {
			continue
		} else if err != nil {
			return
		}
		if _, closing := received.Method.(*wire.ConnectionClose); closing {
			_, _ = c.Socket.Write(wire.AppendMethod(nil, 0, &wire.ConnectionCloseOk{})) // the server need not wait for it
		}
		c.mu.Lock()
		c.received = append(c.received, received)
		c.mu.Unlock()
		select {
		case c.arrived <- struct{}{}:
		default:
		}
	}
}

// call sends a method, and reports whether its answer or a close came.
func (c *client) call(channel uint16, method wire.Method) bool {
	c.mu.Lock()
	seen := len(c.received)
	c.mu.Unlock()
	c.Send(channel, method)
	timeout := time.NewTimer(amqptest.Patience)
	defer timeout.Stop()
	for !c.answeredSince(seen) {
		select {
		case <-c.arrived:
		case <-c.ended:
			return c.answeredSince(seen)
		case <-timeout.C:
			return false
		}
	}
	return true
}

func (c *client) answeredSince(seen int) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, each := range c.received[seen:] {
		switch each.Method.(type) {
		case *wire.BasicDeliver, *wire.BasicReturn, *wire.BasicCancel, *wire.BasicAck, *wire.BasicNack:
		default:
			return true
		}
	}
	return false
}

func (c *client) take() (received []amqptest.Received) {
	c.mu.Lock()
	defer c.mu.Unlock()
	received, c.received = c.received, nil
	return received
}

func (c *client) drop() {
	_ = c.Socket.Close() // the server may have closed it first
	<-c.ended
}
