package broker

import (
	"cmp"
	"slices"
	"sync/atomic"
	"time"

	"github.com/runnel/runnel/amqp/internal/auth"
	"github.com/runnel/runnel/amqp/internal/refusal"
	"github.com/runnel/runnel/amqp/internal/wire"
)

// Peer is the connection behind a session.
type Peer interface {
	// Describe may take the connection's locks, so the broker holds none when it asks.
	Describe() ConnectionInfo
	// Evict asks the connection to close. It must not block or call the broker.
	Evict(reason string)
}

// ConnectionInfo describes a connection at one moment.
type ConnectionInfo struct {
	Name, LocalAddress, RemoteAddress string
	Mechanism                         string
	TLS, Blocked                      bool
	ConnectedAt                       time.Time
	ClientProperties                  wire.Table
	ChannelMax, FrameMax, Heartbeat   int
	BytesReceived, BytesSent          int64
	Channels                          []ChannelInfo
	// Stream is nil unless the connection speaks the stream protocol.
	Stream *StreamInfo
}

// ChannelInfo describes a channel at one moment.
type ChannelInfo struct {
	Number                            int
	Confirm, Transactional            bool
	Prefetch, GlobalPrefetch          int
	Consumers                         int
	Unacked, Unconfirmed, Uncommitted int64
}

// Session is one user's access to one vhost. It is safe for concurrent use.
type Session struct {
	broker *Broker
	vhost  *VHost
	peer   Peer
	// user is replaced whenever the user changes.
	user atomic.Pointer[auth.User]
	// expiry closes the connection of a token. It is guarded by Broker.mu.
	expiry *time.Timer
	// owned are its exclusive queues, guarded by VHost.mu.
	owned map[*Queue]struct{}
}

// Open starts a session for a user who has logged in. One with a peer is listed, follows
// changes to its user and must be closed; one without is for a single request.
func (b *Broker) Open(loggedIn *auth.User, vhostName string, peer Peer) (*Session, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	user, v := b.current(loggedIn), b.vhosts[vhostName]
	if v == nil {
		return nil, refusal.NotAllowed.Errorf("vhost '%s' not found", vhostName)
	}
	if user == nil || !user.MayOpen(vhostName) {
		return nil, errVHostRefused(vhostName, loggedIn.Name)
	}
	s := &Session{broker: b, vhost: v, peer: peer}
	s.user.Store(user)
	if peer != nil {
		b.sessions[s] = struct{}{}
		s.watchExpiry()
	}
	return s, nil
}

func errVHostRefused(vhost, user string) error {
	return refusal.NotAllowed.Errorf("access to vhost '%s' refused for user '%s'", vhost, user)
}

// Close ends the session and deletes its exclusive queues.
func (s *Session) Close() error {
	b, v := s.broker, s.vhost
	b.mu.Lock()
	delete(b.sessions, s)
	s.stopExpiry()
	b.mu.Unlock()
	v.mu.RLock()
	owns := len(s.owned) > 0
	v.mu.RUnlock()
	if b.stopped() || !owns {
		return nil
	}
	return b.apply(&v.mu, func(c *change) error {
		for q := range s.owned {
			v.removeQueue(c, q)
		}
		return nil
	})
}

// User is the session's user as it is now.
func (s *Session) User() *auth.User { return s.user.Load() }

// VHost is the session's vhost.
func (s *Session) VHost() *VHost { return s.vhost }

// Peer is the session's connection, or nil.
func (s *Session) Peer() Peer { return s.peer }

// Sessions returns the sessions that have connections, by vhost and user.
func (b *Broker) Sessions() []*Session {
	b.mu.RLock()
	defer b.mu.RUnlock()
	sessions := make([]*Session, 0, len(b.sessions))
	for s := range b.sessions {
		sessions = append(sessions, s)
	}
	slices.SortFunc(sessions, func(x, y *Session) int {
		return cmp.Or(cmp.Compare(x.vhost.name, y.vhost.name), cmp.Compare(x.User().Name, y.User().Name))
	})
	return sessions
}

func (b *Broker) evict(reason string, chosen func(*Session) bool) {
	for s := range b.sessions {
		if chosen(s) {
			s.peer.Evict(reason)
		}
	}
}

// permissionName is what permissions call an exchange.
func permissionName(exchange string) string { return cmp.Or(exchange, "amq.default") }

// require refuses unless the user has the right to a queue or an exchange.
func (s *Session) require(right auth.Right, kind, name string) error {
	if kind == exchangeKind {
		name = permissionName(name)
	}
	user := s.User()
	if user.Allows(s.vhost.name, right, name) {
		return nil
	}
	return refusal.Forbidden.Errorf("%s access to %s refused for user '%s'", right, s.vhost.label(kind, name), user.Name)
}
