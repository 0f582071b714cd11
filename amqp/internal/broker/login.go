package broker

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"net/netip"
	"sync"
	"time"

	"github.com/runnel/runnel/amqp/internal/refusal"
)

// failedLoginTime is how long every refusal takes, whatever its cause. That
// slows guessing, and hides whether the user exists.
const failedLoginTime = 500 * time.Millisecond

type fingerprint [sha256.Size]byte

func (f *fingerprint) equals(other *fingerprint) bool { return f != nil && hmac.Equal(f[:], other[:]) }

type logins struct {
	// key lives only in memory, so fingerprints are of no use outside the process.
	key string
	// hashing lets bcrypt have at most half of the cores.
	hashing Turnstile

	mu    sync.Mutex
	lines map[applicant]*line
}

// applicant is one host trying one user's password.
type applicant struct {
	password *Password
	host     netip.Addr
}

// line holds an applicant to one hash at a time, so that a flood of guesses
// waits for itself and puts only one hash ahead of anyone else's.
type line struct {
	front   Turnstile
	waiting int
}

func newLogins() logins {
	return logins{key: rand.Text(), hashing: newTurnstile(), lines: map[applicant]*line{}}
}

func (l *logins) join(who applicant) (front Turnstile, leave func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	joined := l.lines[who]
	if joined == nil {
		joined = &line{front: make(Turnstile, 1)}
		l.lines[who] = joined
	}
	joined.waiting++
	return joined.front, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		if joined.waiting--; joined.waiting == 0 {
			delete(l.lines, who)
		}
	}
}

func (l *logins) fingerprint(password string) *fingerprint {
	digest := hmac.New(sha256.New, []byte(l.key))
	digest.Write([]byte(password))
	return (*fingerprint)(digest.Sum(nil))
}

// verify pays for the hash only until the right password has been seen once.
func (l *logins) verify(ctx context.Context, who applicant, text string) bool {
	p, offered := who.password, l.fingerprint(text)
	undecided := func() bool { return p.verified.Load() == nil && !p.refused.Load().equals(offered) }
	if undecided() {
		front, leave := l.join(who)
		defer leave()
		if !front.Enter(ctx.Done()) {
			return false
		}
		defer front.Leave()
	}
	if undecided() && l.hashing.Enter(ctx.Done()) {
		defer l.hashing.Leave()
		if p.matches(text) {
			p.verified.Store(offered)
		} else {
			p.refused.Store(offered)
		}
	}
	return p.verified.Load().equals(offered)
}

// Login checks a password from a remote address. A refusal is slow, and logged;
// a repeat of a good login is cheap.
func (b *Broker) Login(ctx context.Context, name, password, remote string) (*User, error) {
	refuseAt := time.NewTimer(failedLoginTime)
	defer refuseAt.Stop()
	user, err := b.User(name)
	host := hostOf(remote)
	var cause string
	switch {
	case err != nil:
		cause = "no such user"
	case name == guest && !host.IsLoopback():
		cause = "guest may log in only from loopback"
	case password == "": // which RabbitMQ hashes for users who must not log in by password
		cause = "no password"
	case user.Password == nil || !b.logins.verify(ctx, applicant{user.Password, host}, password):
		cause = "wrong password"
	default:
		return user, nil
	}
	b.logger.Warn("login refused", "user", name[:min(len(name), 64)], "remote", remote, "cause", cause)
	select {
	case <-refuseAt.C:
	case <-ctx.Done():
	}
	if name == guest && !host.IsLoopback() {
		return nil, refusal.Forbidden.Errorf("login refused: %s", cause)
	}
	return nil, refusal.Forbidden.Errorf("login refused: wrong user name or password")
}

// hostOf counts what has no IP address, a Unix socket or a pipe, as loopback.
func hostOf(remote string) netip.Addr {
	if address, err := netip.ParseAddrPort(remote); err == nil {
		return address.Addr().Unmap()
	}
	if address, err := netip.ParseAddr(remote); err == nil {
		return address.Unmap()
	}
	return netip.IPv6Loopback()
}
