package replica

import (
	"context"
	"errors"
	"net"
	"sync"
)

// network joins nodes by pipes. An address is a node's name.
type network struct {
	mu       sync.Mutex
	changed  sync.Cond
	hosts    map[string]*host
	isolated map[string]bool
	relays   sync.WaitGroup
}

func newNetwork() *network {
	n := &network{hosts: map[string]*host{}, isolated: map[string]bool{}}
	n.changed.L = &n.mu
	return n
}

// isolate holds back all that a node sends or is sent. As on a real network,
// nothing is closed, and it all arrives late.
func (n *network) isolate(address string, on bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.isolated[address] = on
	n.changed.Broadcast()
}

// hide refuses those who dial an address, whose host can still dial out.
func (n *network) hide(address string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	delete(n.hosts, address)
}

// reveal lets a host be dialled.
func (n *network) reveal(h *host) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.hosts[h.address] = h
}

// host is one process's listener and sockets.
type host struct {
	network  *network
	address  string
	arrivals chan net.Conn
	// listening ends with the listener, and alive with the process.
	listening, alive    context.Context
	stopListening, kill context.CancelFunc
}

func (n *network) listen(address string) *host {
	h := &host{network: n, address: address, arrivals: make(chan net.Conn)}
	h.alive, h.kill = context.WithCancel(context.Background())
	h.listening, h.stopListening = context.WithCancel(h.alive)
	n.reveal(h)
	return h
}

func (h *host) Accept() (net.Conn, error) {
	select {
	case conn := <-h.arrivals:
		return conn, nil
	case <-h.listening.Done():
		return nil, net.ErrClosed
	}
}

func (h *host) Close() error {
	h.stopListening()
	return nil
}

func (h *host) Addr() net.Addr { return &net.UnixAddr{Name: h.address} }

func (h *host) dial(_ context.Context, address string) (net.Conn, error) {
	n := h.network
	n.mu.Lock()
	to := n.hosts[address]
	n.mu.Unlock()
	refused := errors.New("connection refused")
	if to == nil || h.alive.Err() != nil {
		return nil, refused
	}
	near, nearRelay := net.Pipe()
	far, farRelay := net.Pipe()
	select {
	case to.arrivals <- far:
	case <-to.listening.Done():
		return nil, refused
	}
	hangUp := func() {
		_ = nearRelay.Close()
		_ = farRelay.Close()
	}
	context.AfterFunc(h.alive, hangUp)
	context.AfterFunc(to.alive, hangUp)
	n.relays.Go(func() { n.relay(farRelay, nearRelay, h, to) })
	n.relays.Go(func() { n.relay(nearRelay, farRelay, h, to) })
	return near, nil
}

// relay carries one direction, its end included.
func (n *network) relay(to, from net.Conn, x, y *host) {
	defer to.Close()
	for buffer := make([]byte, 16<<10); ; {
		size, err := from.Read(buffer)
		n.mu.Lock()
		for n.isolated[x.address] || n.isolated[y.address] {
			n.changed.Wait()
		}
		n.mu.Unlock()
		if err != nil || x.alive.Err() != nil || y.alive.Err() != nil {
			return
		}
		if _, err := to.Write(buffer[:size]); err != nil {
			_ = from.Close()
			return
		}
	}
}
