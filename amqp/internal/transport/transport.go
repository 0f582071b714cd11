// Package transport is what every protocol needs of a client's connection,
// whether that came over TCP, TLS or a WebSocket, or through another node.
//
// A [Socket] wraps any net.Conn, and believes what that says of itself. So a
// connection that another party carries for a client reports the client's
// address as its RemoteAddr, and the client's TLS by being [Secured]. It must
// honour deadlines, and stay usable after a read has timed out.
package transport

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"sync/atomic"
	"time"
)

// alertTime is how long Close waits to send the end of TLS.
const alertTime = 250 * time.Millisecond

// ignoredBytes may arrive unannounced. Much more would make Linux resize the socket's buffer.
const ignoredBytes = 32 << 10

// Secured is a net.Conn whose client may have used TLS, as a *tls.Conn is. If the
// client did not, HandshakeComplete is false.
type Secured interface {
	ConnectionState() tls.ConnectionState
}

// Transparent is a net.Conn that wraps a TCP connection and writes to it
// unchanged, so that a Socket may write to that directly.
type Transparent interface {
	PlainTCP() *net.TCPConn
}

// Carried is a net.Conn whose client is connected to another node. The context ends
// when that node begins to stop, and the client should then be told so.
type Carried interface {
	Carrier() context.Context
}

// Socket is a client's connection. It counts what it moves, and keeps heavy
// traffic from delaying other sockets. One goroutine may read while another writes.
type Socket struct {
	net.Conn
	poller *Poller
	// tryWrite is nil if every write may wait.
	tryWrite func([]byte) int
	// setLowWater is nil unless the socket is plain TCP.
	setLowWater    func(bytes int)
	received, sent atomic.Int64
}

// NewSocket wraps a connection. All of a server's sockets share one poller.
func NewSocket(conn net.Conn, poller *Poller) *Socket {
	return &Socket{Conn: conn, poller: poller, tryWrite: nonblockingWriter(conn), setLowWater: lowWaterSetter(conn)}
}

// Name is how logs and the management API call the connection.
func (s *Socket) Name() string { return s.RemoteAddr().String() + " -> " + s.LocalAddr().String() }

// TLS returns the state of the client's TLS, or nil if it uses none. Call it only after a read has succeeded.
func (s *Socket) TLS() *tls.ConnectionState {
	secured, ok := s.Conn.(Secured)
	if !ok {
		return nil
	}
	state := secured.ConnectionState()
	if !state.HandshakeComplete {
		return nil
	}
	return &state
}

// Origin reports whether the client came by a WebSocket, and if it is a web page, which site's.
func (s *Socket) Origin() (origin string, webSocket bool) {
	if page, ok := s.Conn.(interface{ Origin() (string, bool) }); ok {
		return page.Origin()
	}
	return "", false
}

// Received is the bytes that have been read so far.
func (s *Socket) Received() int64 { return s.received.Load() }

// Sent is the bytes that have been written so far.
func (s *Socket) Sent() int64 { return s.sent.Load() }

func (s *Socket) Read(buffer []byte) (int, error) {
	count, err := s.Conn.Read(buffer)
	s.received.Add(int64(count))
	s.poller.moved(count)
	return count, err
}

func (s *Socket) Write(bytes []byte) (int, error) {
	count, err := s.Conn.Write(bytes)
	s.countSent(count)
	return count, err
}

// CanTryWrite reports whether TryWrite may be called, which is so for plain TCP.
func (s *Socket) CanTryWrite() bool { return s.tryWrite != nil }

// TryWrite writes what the socket takes without waiting, and returns how much
// that was. It leaves any error for a Write to meet.
func (s *Socket) TryWrite(bytes []byte) int {
	count := s.tryWrite(bytes)
	s.countSent(count)
	return count
}

// IgnoreArrivals is for a reader that will not read for a while. Go wakes a thread
// for every packet, even with nobody waiting, unless the kernel keeps quiet about
// them. It must be called with false before the next Read.
func (s *Socket) IgnoreArrivals(ignore bool) {
	switch {
	case s.setLowWater == nil:
	case ignore:
		s.setLowWater(ignoredBytes)
	default:
		s.setLowWater(1)
	}
}

// NoteBusy is for a reader that works much for the few bytes that it moves, and so may not wait again for long.
func (s *Socket) NoteBusy() { s.poller.moved(heavyBytes) }

func (s *Socket) countSent(bytes int) {
	s.sent.Add(int64(bytes))
	s.poller.moved(bytes)
}

// CloseWrite tells the client that nothing more will come, if the connection has a way to say so.
func (s *Socket) CloseWrite() {
	if half, ok := s.Conn.(interface{ CloseWrite() error }); ok {
		_ = half.CloseWrite() // a client that has gone needs no telling
	}
}

// Discard drops input until the client hangs up or the read deadline passes.
// Closing a socket that has unread data resets it, and the client might then
// never see the last that it was sent.
func (s *Socket) Discard() {
	_, _ = io.Copy(io.Discard, s.Conn) // either way the input is over
}

// Close does not let TLS wait long to tell a peer that has stopped reading.
func (s *Socket) Close() error {
	if layered, ok := s.Conn.(interface{ NetConn() net.Conn }); ok {
		cut := time.AfterFunc(alertTime, func() { _ = layered.NetConn().Close() })
		defer cut.Stop()
	}
	return s.Conn.Close()
}
