package cluster

import (
	"context"
	"encoding/hex"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"time"

	"github.com/runnel/runnel/amqp/internal/manage"
)

const (
	// clientHeader carries a request's real address. Only a peer's is believed.
	clientHeader = "Runnel-Client"
	// maxIdleLinks is how many connections a follower keeps open for later requests.
	maxIdleLinks = 32
	// idleLinkTime is how long it keeps them.
	idleLinkTime = time.Minute
	// maxStall is how long a client may take nothing before it is dropped, as on the leader.
	maxStall = time.Minute
)

// errNotSent marks a request that never left this node, and so can go to the next leader.
var errNotSent = errors.New("the request was not sent")

// proxy carries HTTP requests from followers to the leader. Each node has both ends.
type proxy struct {
	node      *Node
	transport *http.Transport
	// links are the connections from followers, which server serves.
	links  *handoff
	server *http.Server
}

func newProxy(n *Node) *proxy {
	p := &proxy{node: n, links: newHandoff()}
	p.transport = &http.Transport{DialContext: p.dial, MaxIdleConnsPerHost: maxIdleLinks, IdleConnTimeout: idleLinkTime, DisableCompression: true}
	p.server = &http.Server{
		Handler:     http.HandlerFunc(p.serveForwarded),
		IdleTimeout: 2 * idleLinkTime,
		ErrorLog:    slog.NewLogLogger(n.logger.Handler(), slog.LevelDebug),
	}
	n.workers.start(func() {
		_ = p.server.Serve(p.links) // a handoff fails only by being closed
	})
	return p
}

func (p *proxy) close() {
	// A request to remove this node or to move the lead may be waiting for its answer.
	ctx, cancel := context.WithTimeout(context.Background(), farewellTime)
	defer cancel()
	_ = p.server.Shutdown(ctx)
	_ = p.server.Close()
	_ = p.links.Close()
	p.transport.CloseIdleConnections()
}

// serveHTTP answers what is this node's own, and takes the rest to the leader.
func (n *Node) serveHTTP(w http.ResponseWriter, r *http.Request) {
	if n.api.Scope(r) == manage.ThisNode {
		n.api.ServeHTTP(w, r)
		return
	}
	waiting, cancel := context.WithTimeout(r.Context(), leaderTimeout)
	defer cancel()
	stop := context.AfterFunc(n.running, cancel)
	defer stop()
	body := newRequestBody(r)
	for waiting.Err() == nil {
		to, err := n.awaitLeader(waiting)
		if err != nil {
			break
		}
		if to.term != nil && n.serveAsLeader(w, r, to.term) {
			return
		}
		if to.term == nil && n.proxy.forward(w, r, body, to.name) {
			return
		}
		r = r.WithContext(r.Context()) // a copy, since the server still needs the original's body
		r.Body = body.open()
		pause(waiting, retryPause)
	}
	manage.Unavailable(w, errNoLeader.Error())
}

// serveAsLeader reports false, and has done nothing, if the term is over.
func (n *Node) serveAsLeader(w http.ResponseWriter, r *http.Request, t *term) bool {
	if n.api.Scope(r) == manage.LeadingNode {
		n.api.ServeHTTP(w, r) // outside the term, which the request may end
		return true
	}
	return t.serveHTTP(w, r)
}

// forward reports false if no leader has acted on the request, and it can be sent again.
func (p *proxy) forward(w http.ResponseWriter, r *http.Request, body *requestBody, leader string) bool {
	ctx, cancel := p.requestContext(r.Context(), leader, p.node.api.Scope(r))
	defer cancel()
	outgoing := r.WithContext(ctx)
	outgoing.Body = body.open()
	sent := true
	reverse := httputil.ReverseProxy{
		Transport: p.transport,
		Rewrite: func(request *httputil.ProxyRequest) {
			request.Out.URL = forwardedURL(request.In.URL, leader)
			request.Out.Header = request.Out.Header.Clone()
			for _, name := range []string{"Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto"} {
				if values, given := request.In.Header[name]; given {
					request.Out.Header[name] = values
				}
			}
			request.Out.Header.Set(clientHeader, r.RemoteAddr)
		},
		ModifyResponse: func(response *http.Response) error {
			if response.StatusCode == http.StatusMisdirectedRequest {
				return errNotSent
			}
			return nil
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			safe := r.Method == http.MethodGet || r.Method == http.MethodHead
			sent = body.spent.Load() || !safe && !errors.Is(err, errNotSent)
			if sent {
				manage.Unavailable(w, "the leader changed during the request, which may or may not have taken effect")
			}
		},
		ErrorLog:      p.server.ErrorLog,
		FlushInterval: -1,
	}
	response := patientResponse{w}
	reverse.ServeHTTP(response, outgoing)
	if sent {
		response.setDeadline(time.Now().Add(maxStall)) // for what net/http still holds
	}
	return sent
}

// patientResponse gives each write a deadline of its own, as a whole response may rightly take hours.
// There is none between writes, where HTTP/2 would enforce it too.
type patientResponse struct{ http.ResponseWriter }

func (w patientResponse) Write(data []byte) (int, error) {
	w.setDeadline(time.Now().Add(maxStall))
	defer w.setDeadline(time.Time{})
	return w.ResponseWriter.Write(data)
}

// FlushError is how an http.ResponseController flushes.
func (w patientResponse) FlushError() error {
	w.setDeadline(time.Now().Add(maxStall))
	defer w.setDeadline(time.Time{})
	return http.NewResponseController(w.ResponseWriter).Flush()
}

// Unwrap is how an http.ResponseController finds the other methods.
func (w patientResponse) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w patientResponse) setDeadline(at time.Time) {
	_ = http.NewResponseController(w.ResponseWriter).SetWriteDeadline(at) // not every writer has deadlines
}

// requestContext lets a request outlive the term only if it may itself be what ends the term.
func (p *proxy) requestContext(parent context.Context, leader string, scope manage.Scope) (context.Context, context.CancelFunc) {
	if scope == manage.LeadingNode {
		return context.WithTimeout(parent, manage.MembershipTimeout+leaderTimeout)
	}
	return p.node.whileLeading(parent, leader)
}

// forwardedURL keeps the path and the query exactly, even a malformed one, which the leader must refuse.
func forwardedURL(original *url.URL, leader string) *url.URL {
	forwarded := *original
	forwarded.Scheme = "http"
	forwarded.Host = hex.EncodeToString([]byte(leader)) // any name makes a valid host, and so has its own idle links
	return &forwarded
}

func (p *proxy) dial(ctx context.Context, _, target string) (net.Conn, error) {
	host, _, _ := strings.Cut(target, ":")
	leader, _ := hex.DecodeString(host) // forwardedURL made it
	ctx, cancel := context.WithTimeout(ctx, leaderTimeout)
	defer cancel()
	ctx, stop := p.node.whileLeading(ctx, string(leader))
	defer stop()
	link, err := p.node.openLink(ctx, string(leader), introduction{service: service{Protocol: protocolHTTP}})
	if err != nil {
		return nil, errors.Join(errNotSent, err)
	}
	return link, nil
}

// serveForwarded never forwards again, so requests cannot go round while the nodes disagree on who leads.
func (p *proxy) serveForwarded(w http.ResponseWriter, r *http.Request) {
	r.RemoteAddr = r.Header.Get(clientHeader)
	ctx, cancel := context.WithTimeout(r.Context(), leaderTimeout)
	defer cancel()
	to, err := p.node.awaitLeader(ctx)
	served := err == nil && to.term != nil && p.node.serveAsLeader(w, r, to.term)
	if !served {
		w.Header().Set("Connection", "close")
		w.WriteHeader(http.StatusMisdirectedRequest)
	}
}
