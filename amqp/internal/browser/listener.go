package browser

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/coder/websocket"
)

const (
	// upgradeTime is how long a client has for TLS, for its request, and to read a refusal.
	upgradeTime = 10 * time.Second
	// maxHeaderBytes leaves room for a site's cookies.
	maxHeaderBytes = 32 << 10
	// maxLoggedOriginBytes keeps a stranger from filling the log.
	maxLoggedOriginBytes = 128
)

// ListenerOptions configure Listen.
type ListenerOptions struct {
	Origins Origins
	// Subprotocol is echoed to a client that offers it.
	Subprotocol string
	Logger      *slog.Logger
}

type listener struct {
	inner    net.Listener
	options  ListenerOptions
	server   *http.Server
	upgraded chan *Conn
	// stopped is closed when the HTTP server has stopped accepting.
	stopped chan struct{}
	// upgrading is held, shared, by each request, and for good by Close.
	upgrading sync.RWMutex
	closeOnce sync.Once
}

// socketKey finds a request's connection in its context.
type socketKey struct{}

// Listen answers WebSocket requests for any path on the inner listener, and
// returns a listener that accepts each as a *Conn. Closing it closes the inner
// one, but not the connections that have been accepted.
func Listen(inner net.Listener, options ListenerOptions) net.Listener {
	l := &listener{inner: inner, options: options, upgraded: make(chan *Conn), stopped: make(chan struct{})}
	l.server = &http.Server{
		Handler: http.HandlerFunc(l.upgrade),
		ConnContext: func(ctx context.Context, socket net.Conn) context.Context {
			return context.WithValue(ctx, socketKey{}, socket)
		},
		ReadTimeout:    upgradeTime,
		WriteTimeout:   upgradeTime,
		MaxHeaderBytes: maxHeaderBytes,
		ErrorLog:       slog.NewLogLogger(options.Logger.Handler(), slog.LevelDebug),
	}
	l.server.SetKeepAlivesEnabled(false)
	go func() {
		defer close(l.stopped)
		_ = l.server.Serve(inner) // It retries what can be retried, so the listener is closed.
	}()
	return l
}

func (l *listener) upgrade(w http.ResponseWriter, r *http.Request) {
	if !l.upgrading.TryRLock() {
		panic(http.ErrAbortHandler)
	}
	defer l.upgrading.RUnlock()
	origins := r.Header.Values("Origin")
	if len(origins) > 1 || len(origins) == 1 && !l.options.Origins.Allow(origins[0]) {
		l.options.Logger.Warn("refused a WebSocket from an origin that is not allowed", "origin", origins[0][:min(len(origins[0]), maxLoggedOriginBytes)], "remote", r.RemoteAddr)
		http.Error(w, "this origin is not allowed", http.StatusForbidden)
		return
	}
	// The library's own check of the origin would allow only pages of this host.
	ws, err := websocket.Accept(w, r, &websocket.AcceptOptions{Subprotocols: []string{l.options.Subprotocol}, InsecureSkipVerify: true})
	if err != nil {
		return // Accept has answered.
	}
	socket, _ := r.Context().Value(socketKey{}).(net.Conn)
	conn := newConn(ws, socket, r.Header.Get("Origin"))
	select {
	case l.upgraded <- conn:
	case <-l.stopped:
		_ = conn.Close()
	}
}

func (l *listener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.upgraded:
		return conn, nil
	case <-l.stopped:
		return nil, net.ErrClosed
	}
}

func (l *listener) Addr() net.Addr { return l.inner.Addr() }

func (l *listener) Close() error {
	err := l.server.Close()
	<-l.stopped
	l.closeOnce.Do(l.upgrading.Lock)
	return err
}
