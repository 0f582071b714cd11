package browser

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"sync"
	"time"

	"github.com/coder/websocket"
)

const (
	// pingInterval is under the minute after which proxies drop a quiet connection.
	pingInterval = 30 * time.Second
	// closeTime is how long Close waits for the peer to take and answer the close frame.
	closeTime = 250 * time.Millisecond
	// relayBytes is the buffer that each connection holds while it waits for a message.
	relayBytes = 4 << 10
)

// Conn is the binary messages of a WebSocket, as one stream of bytes. Each Write is one message.
//
// A read that times out can be repeated, as on TCP. The library ends a
// WebSocket whose read is interrupted, so a goroutine reads without a deadline
// and passes the bytes through a pipe, which has deadlines of its own.
type Conn struct {
	ws     *websocket.Conn
	socket net.Conn
	origin string
	// incoming is the end of the pipe that Read uses.
	incoming net.Conn

	stop      context.CancelFunc
	running   sync.WaitGroup
	closeOnce sync.Once
}

func newConn(ws *websocket.Conn, socket net.Conn, origin string) *Conn {
	ws.SetReadLimit(-1) // No message is held whole.
	incoming, relayed := net.Pipe()
	ctx, stop := context.WithCancel(context.Background())
	c := &Conn{ws: ws, socket: socket, origin: origin, incoming: incoming, stop: stop}
	c.running.Go(func() { c.relay(relayed) })
	c.running.Go(func() { c.ping(ctx) })
	return c
}

func (c *Conn) relay(to net.Conn) {
	defer func() { _ = to.Close() }()
	buffer := make([]byte, relayBytes)
	for {
		kind, message, err := c.ws.Reader(context.Background())
		if err != nil {
			return
		}
		if kind != websocket.MessageBinary {
			_ = c.ws.Close(websocket.StatusUnsupportedData, "send binary messages")
			return
		}
		if _, err := io.CopyBuffer(to, message, buffer); err != nil {
			return
		}
	}
}

// ping does not judge the peer by its answers, which wait whenever the server has stopped reading.
func (c *Conn) ping(ctx context.Context) {
	ticker := time.NewTicker(pingInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		answer, cancel := context.WithTimeout(ctx, pingInterval)
		_ = c.ws.Ping(answer)
		cancel()
	}
}

func (c *Conn) Read(into []byte) (int, error) { return c.incoming.Read(into) }

func (c *Conn) Write(data []byte) (int, error) {
	if err := c.ws.Write(context.Background(), websocket.MessageBinary, data); err != nil {
		return 0, err
	}
	return len(data), nil
}

// Close ends the WebSocket in good order if the peer is quick, and waits for the connection's goroutines.
func (c *Conn) Close() error {
	c.closeOnce.Do(func() {
		transport := c.socket
		if encrypted, ok := transport.(*tls.Conn); ok {
			transport = encrypted.NetConn()
		}
		defer time.AfterFunc(closeTime, func() { _ = transport.Close() }).Stop()
		_ = c.incoming.Close()
		_ = c.ws.Close(websocket.StatusNormalClosure, "")
		c.stop()
		c.running.Wait()
	})
	return nil
}

// Origin returns the origin of the page that opened the WebSocket. It is empty for a client that is no page.
func (c *Conn) Origin() (origin string, webSocket bool) { return c.origin, true }

// ConnectionState describes the TLS beneath the WebSocket. If there is none, it is the zero value.
func (c *Conn) ConnectionState() tls.ConnectionState {
	if encrypted, ok := c.socket.(interface{ ConnectionState() tls.ConnectionState }); ok {
		return encrypted.ConnectionState()
	}
	return tls.ConnectionState{}
}

// LocalAddr implements net.Conn.
func (c *Conn) LocalAddr() net.Addr { return c.socket.LocalAddr() }

// RemoteAddr implements net.Conn.
func (c *Conn) RemoteAddr() net.Addr { return c.socket.RemoteAddr() }

// SetDeadline implements net.Conn.
func (c *Conn) SetDeadline(at time.Time) error {
	if err := c.SetReadDeadline(at); err != nil {
		return err
	}
	return c.SetWriteDeadline(at)
}

// SetReadDeadline implements net.Conn.
func (c *Conn) SetReadDeadline(at time.Time) error { return c.incoming.SetReadDeadline(at) }

// SetWriteDeadline implements net.Conn. As over TLS, no write works after one has timed out.
func (c *Conn) SetWriteDeadline(at time.Time) error { return c.socket.SetWriteDeadline(at) }
