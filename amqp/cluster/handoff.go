package cluster

import (
	"net"
	"sync"
)

// handoff is a listener whose connections were accepted elsewhere.
type handoff struct {
	connections chan net.Conn
	closed      chan struct{}
	closeOnce   sync.Once
}

func newHandoff() *handoff {
	return &handoff{connections: make(chan net.Conn), closed: make(chan struct{})}
}

// give reports whether the connection was accepted. If not, it is still the caller's.
func (h *handoff) give(conn net.Conn) bool {
	select {
	case h.connections <- conn:
		return true
	case <-h.closed:
		return false
	}
}

func (h *handoff) Accept() (net.Conn, error) {
	select {
	case conn := <-h.connections:
		return conn, nil
	case <-h.closed:
		return nil, net.ErrClosed
	}
}

func (h *handoff) Close() error {
	h.closeOnce.Do(func() { close(h.closed) })
	return nil
}

// Addr is empty, which keeps a handoff out of a server's list of listeners.
func (h *handoff) Addr() net.Addr { return address{} }
