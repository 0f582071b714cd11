package amqp_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"sync"
	"time"
)

// network is TCP as a program sees it: bytes come in order, or late, or the connection ends.
// A write never waits, since TLS holds a mutex over it, which would stop the simulated clock.
type network struct {
	mu     sync.Mutex
	random *rand.Rand
	// hosts are the newest process at each address.
	hosts map[string]*host
	// sockets are those that are open.
	sockets []*socket
	weather weather
	// blocked are the directions that hold back all bytes, and frozen the addresses that neither send nor receive.
	blocked map[direction]bool
	frozen  map[string]bool
	relays  []*relay
	// relaying waits for the relays' goroutines.
	relaying sync.WaitGroup
}

type direction struct{ from, to string }

// weather is what befalls all traffic between nodes.
type weather struct {
	// delay is the longest that bytes take.
	delay time.Duration
	// These are the chances, in percent, of each message on a link that has a relay.
	lost, doubled, late int
}

func newNetwork(random *rand.Rand) *network {
	return &network{random: random, hosts: map[string]*host{}, blocked: map[direction]bool{}, frozen: map[string]bool{}}
}

// change alters the network under its lock, and has every reader look again.
func (n *network) change(alter func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	alter()
	for _, s := range n.sockets {
		s.wake()
	}
}

// heal ends every fault. What was held back then arrives.
func (n *network) heal() {
	n.change(func() {
		clear(n.blocked)
		clear(n.frozen)
		n.weather = weather{}
		for _, s := range n.sockets {
			s.peer.host.unplugged = false
		}
		for _, h := range n.hosts {
			h.unplugged = false
		}
	})
}

// drainTime is how long it takes until all that is under way has arrived.
func (n *network) drainTime() (longest time.Duration) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, s := range n.sockets {
		for _, each := range s.incoming {
			longest = max(longest, time.Until(each.due))
		}
	}
	return longest
}

// breakLinks resets about half of the connections between nodes, and loses what is in them.
func (n *network) breakLinks() {
	n.change(func() {
		for _, s := range n.sockets {
			if s.betweenNodes() && n.random.IntN(4) == 0 {
				s.reset, s.peer.reset = true, true
			}
		}
	})
}

// host is the sockets of one process. The network's lock guards it.
type host struct {
	network *network
	// address is empty for a client or a relay, which no partition affects.
	address string
	peers   *listener
	dead    bool
	// unplugged is set while no kernel is left to tell other nodes of the death.
	unplugged bool
}

func (n *network) newHost(address string) *host {
	h := &host{network: n, address: address, peers: newListener()}
	n.change(func() {
		if old := n.hosts[address]; old != nil {
			old.unplugged = false
		}
		n.hosts[address] = h
	})
	return h
}

var errReset = &net.OpError{Op: "read", Err: errors.New("connection reset or refused")}

// find returns nil if a connection is refused at once.
func (h *host) find(address string) *host {
	h.network.mu.Lock()
	defer h.network.mu.Unlock()
	to := h.network.hosts[address]
	if to == nil || h.dead || to.dead && !to.unplugged {
		return nil
	}
	return to
}

// dial connects to another node.
func (h *host) dial(_ context.Context, address string) (net.Conn, error) {
	to := h.find(address)
	if to == nil {
		return nil, errReset
	}
	near, far := h.network.connect(h, to)
	to.peers.offer(far)
	return near, nil
}

func (n *network) connect(from, to *host) (near, far *socket) {
	near = &socket{host: from, woken: make(chan struct{}, 1)}
	far = &socket{host: to, woken: make(chan struct{}, 1), peer: near}
	near.peer = far
	n.mu.Lock()
	defer n.mu.Unlock()
	n.sockets = append(n.sockets, near, far)
	return near, far
}

// listener hands out the sockets that it is offered.
type listener struct {
	arrivals chan net.Conn
	open     context.Context
	stop     context.CancelFunc
}

func newListener() *listener {
	l := &listener{arrivals: make(chan net.Conn)}
	l.open, l.stop = context.WithCancel(context.Background())
	return l
}

func (l *listener) offer(s *socket) {
	select {
	case l.arrivals <- s:
	case <-l.open.Done():
		_ = s.Close()
	}
}

func (l *listener) Accept() (net.Conn, error) {
	select {
	case s := <-l.arrivals:
		return s, nil
	case <-l.open.Done():
		return nil, net.ErrClosed
	}
}

func (l *listener) Close() error {
	l.stop()
	return nil
}

// loopback is everyone's address, so that guest may log in.
var loopback = &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 1}

func (*listener) Addr() net.Addr { return loopback }

// socket is one end of a connection. The network's lock guards it.
type socket struct {
	host  *host
	peer  *socket
	woken chan struct{}

	incoming                    []segment
	closed, finished, reset     bool
	readDeadline, writeDeadline time.Time
}

type segment struct {
	data []byte
	due  time.Time
}

func (s *socket) wake() {
	select {
	case s.woken <- struct{}{}:
	default:
	}
}

func (s *socket) betweenNodes() bool { return s.host.address != "" && s.peer.host.address != "" }

func passed(deadline time.Time) bool { return !deadline.IsZero() && !time.Now().Before(deadline) }

func (s *socket) Read(into []byte) (int, error) {
	for {
		count, retryAt, err := s.tryRead(into)
		if count > 0 || err != nil || len(into) == 0 {
			return count, err
		}
		var retry <-chan time.Time
		if !retryAt.IsZero() {
			retry = time.After(time.Until(retryAt))
		}
		select {
		case <-s.woken:
		case <-retry:
		}
	}
}

func (s *socket) tryRead(into []byte) (count int, retryAt time.Time, _ error) {
	n, from := s.host.network, s.peer.host
	n.mu.Lock()
	defer n.mu.Unlock()
	switch {
	case s.closed:
		return 0, retryAt, net.ErrClosed
	case s.reset || s.host.dead:
		return 0, retryAt, errReset
	case passed(s.readDeadline):
		return 0, retryAt, &net.OpError{Op: "read", Err: os.ErrDeadlineExceeded}
	case n.frozen[s.host.address] || n.frozen[from.address] || n.blocked[direction{from.address, s.host.address}]:
		return 0, s.readDeadline, nil
	case len(s.incoming) == 0 && (s.peer.finished || from.dead) && (!from.unplugged || !s.betweenNodes()):
		return 0, retryAt, io.EOF
	}
	for len(s.incoming) > 0 && count < len(into) && passed(s.incoming[0].due) {
		copied := copy(into[count:], s.incoming[0].data)
		count, s.incoming[0].data = count+copied, s.incoming[0].data[copied:]
		if len(s.incoming[0].data) == 0 {
			s.incoming = s.incoming[1:]
		}
	}
	if len(s.incoming) > 0 && (s.readDeadline.IsZero() || s.incoming[0].due.Before(s.readDeadline)) {
		return count, s.incoming[0].due, nil
	}
	return count, s.readDeadline, nil
}

func (s *socket) Write(data []byte) (int, error) {
	n := s.host.network
	n.mu.Lock()
	defer n.mu.Unlock()
	switch {
	case s.finished:
		return 0, net.ErrClosed
	case s.reset || s.host.dead:
		return 0, errReset
	case passed(s.writeDeadline):
		return 0, &net.OpError{Op: "write", Err: os.ErrDeadlineExceeded}
	case s.peer.closed || len(data) == 0:
		return len(data), nil
	}
	due := time.Now()
	if n.weather.delay > 0 && s.betweenNodes() {
		due = due.Add(time.Duration(n.random.Int64N(int64(n.weather.delay))))
	}
	s.peer.incoming = append(s.peer.incoming, segment{bytes.Clone(data), due})
	s.peer.wake()
	return len(data), nil
}

// set alters the socket, and has both ends look again.
func (s *socket) set(alter func()) error {
	s.host.network.mu.Lock()
	defer s.host.network.mu.Unlock()
	alter()
	s.wake()
	s.peer.wake()
	return nil
}

func (s *socket) Close() error {
	n := s.host.network
	return s.set(func() {
		s.closed, s.finished, s.incoming = true, true, nil
		n.sockets = without(n.sockets, s)
	})
}

func (s *socket) CloseWrite() error { return s.set(func() { s.finished = true }) }

func (s *socket) SetDeadline(at time.Time) error {
	return s.set(func() { s.readDeadline, s.writeDeadline = at, at })
}

func (s *socket) SetReadDeadline(at time.Time) error  { return s.set(func() { s.readDeadline = at }) }
func (s *socket) SetWriteDeadline(at time.Time) error { return s.set(func() { s.writeDeadline = at }) }
func (*socket) LocalAddr() net.Addr                   { return loopback }
func (*socket) RemoteAddr() net.Addr                  { return loopback }
