package cluster

import (
	"context"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/runnel/runnel/amqp"
	"github.com/runnel/runnel/stream"
)

// term is the server that a node runs for one spell as leader.
type term struct {
	server *amqp.Server
	// leading ends with the term. Its workers are the HTTP requests and the server's listeners.
	leading context.Context
	workers workers

	mu        sync.Mutex
	listeners map[service]*handoff
	followers map[string]follower
}

// follower is one run of a node that has forwarded clients during a term.
type follower struct {
	running context.Context
	stop    context.CancelFunc
}

func (t *term) follower(id string) follower {
	t.mu.Lock()
	defer t.mu.Unlock()
	f, known := t.followers[id]
	if !known {
		f.running, f.stop = context.WithCancel(context.Background())
		t.followers[id] = f
	}
	return f
}

// lead serves clients until the context ends. If it returns sooner, another node gets the lead.
func (n *Node) lead(ctx context.Context, store *stream.Store) {
	<-n.opened
	server, err := n.newServer(store)
	if err != nil {
		if ctx.Err() == nil {
			n.logger.Error("cannot serve as the leader", "error", err)
		}
		return
	}
	t := &term{server: server, listeners: map[service]*handoff{}, leading: ctx, followers: map[string]follower{}}
	n.setTerm(t)
	<-ctx.Done()
	n.setTerm(nil)
	_ = server.Close() // it has no failure to report
	t.workers.wait()
}

// newServer first commits something, which shows that a majority follows this node.
func (n *Node) newServer(store *stream.Store) (*amqp.Server, error) {
	ticket, err := store.CommitEmpty()
	if err != nil {
		return nil, err
	}
	if err := store.Await(ticket); err != nil {
		return nil, err
	}
	return amqp.NewServer(store, n.options)
}

// listener returns the way to give the server a client of that service, or nil if the server has no such service.
func (t *term) listener(s service) *handoff {
	t.mu.Lock()
	defer t.mu.Unlock()
	if listener := t.listeners[s]; listener != nil {
		return listener
	}
	serve := t.server.Serve
	if s.Protocol == protocolStream {
		serve = func(listener net.Listener) error { return t.server.ServeStream(listener, s.Advertised) }
	} else if s.Protocol != protocolAMQP {
		return nil
	}
	listener := newHandoff()
	t.listeners[s] = listener
	started := t.workers.start(func() {
		_ = serve(listener) // a handoff fails only by being closed
		_ = listener.Close()
	})
	if !started {
		_ = listener.Close()
	}
	return listener
}

func (n *Node) setTerm(t *term) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.term = t
	for index := 0; t != nil && index < len(n.announcements); index++ {
		n.announcements[index](t.server)
	}
	close(n.termChanged)
	n.termChanged = make(chan struct{})
}

// currentTerm returns nil unless this node leads, and has loaded its server.
func (n *Node) currentTerm() (*term, <-chan struct{}) {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.term, n.termChanged
}

// serveHTTP reports false, and has done nothing, if the term is over. The end
// of the term cancels the request, and soon fails its reads and writes.
func (t *term) serveHTTP(w http.ResponseWriter, r *http.Request) bool {
	if t.leading.Err() != nil || !t.workers.enter() {
		return false
	}
	defer t.workers.leave()
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	response := &limitedResponse{ResponseWriter: w}
	defer response.release()
	stop := context.AfterFunc(t.leading, func() {
		cancel()
		response.limit(time.Now().Add(farewellTime))
	})
	defer stop()
	t.server.Handler().ServeHTTP(response, r.WithContext(ctx))
	return true
}

// limitedResponse can be given a last deadline, which its handler cannot put off.
// A stalled client would otherwise keep a former leader's store open.
type limitedResponse struct {
	http.ResponseWriter
	mu sync.Mutex
	// fixed is set once the deadlines may not change: they are the last, or the handler has returned.
	fixed bool
}

func (w *limitedResponse) limit(last time.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.fixed {
		return
	}
	w.fixed = true
	control := http.NewResponseController(w.ResponseWriter)
	_ = control.SetReadDeadline(last) // not every writer has deadlines
	_ = control.SetWriteDeadline(last)
}

func (w *limitedResponse) release() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.fixed = true
}

func (w *limitedResponse) SetReadDeadline(at time.Time) error {
	return w.unlessFixed(http.NewResponseController(w.ResponseWriter).SetReadDeadline, at)
}

func (w *limitedResponse) SetWriteDeadline(at time.Time) error {
	return w.unlessFixed(http.NewResponseController(w.ResponseWriter).SetWriteDeadline, at)
}

func (w *limitedResponse) unlessFixed(setDeadline func(time.Time) error, at time.Time) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.fixed {
		return nil
	}
	return setDeadline(at)
}

// Unwrap is how an http.ResponseController finds the other methods.
func (w *limitedResponse) Unwrap() http.ResponseWriter { return w.ResponseWriter }
