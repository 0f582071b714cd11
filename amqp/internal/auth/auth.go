// Package auth decides who a client is, and what it may do. It stores nothing
// and knows no protocol.
//
// A protocol gathers what the client has shown into [Credentials], and
// [Authenticator.Login] turns those into a [User] or a refusal. Every question
// of access is then a method of that User. Users are immutable, so those
// methods take no lock; a change of rights replaces the User.
//
// A new kind of login is a field of Credentials, and a case in
// Authenticator.identify. It then works on every protocol, and its refusals
// are slowed and logged like the others. No secret ever reaches a log or an error.
package auth

import (
	"context"
	"errors"
	"log/slog"
	"net/netip"
	"time"

	"github.com/runnel/runnel/amqp/internal/refusal"
)

const (
	// failedLoginTime is how long every refusal takes, whatever its cause. That
	// slows guessing, and hides whether the user exists.
	failedLoginTime = 500 * time.Millisecond
	// maxLoggedNameBytes keeps a stranger from filling the log.
	maxLoggedNameBytes = 64
)

// Credentials are what a client has shown, and where it is.
type Credentials struct {
	Name, Password string
	// Remote is the client's address, with or without a port.
	Remote string
}

// Options configure an Authenticator.
type Options struct {
	// FindUser returns the stored user of that name, or nil.
	FindUser func(name string) *User
	Logger   *slog.Logger
	// MaxHashes is how many passwords may be hashed at once. Each keeps a core busy.
	MaxHashes int
}

// Authenticator checks logins. It is safe for concurrent use.
type Authenticator struct {
	options   Options
	passwords *passwordChecker
}

// New returns an Authenticator.
func New(options Options) *Authenticator {
	return &Authenticator{options: options, passwords: newPasswordChecker(options.MaxHashes)}
}

// The causes of a refusal that only the log is told, since they would show which users exist.
var (
	errNoSuchUser    = errors.New("no such user")
	errNoPassword    = errors.New("no password")
	errWrongPassword = errors.New("wrong password")
)

var errRemoteGuest = refusal.Forbidden.Errorf("guest may log in only from loopback")

// Login returns the user that the credentials prove. A refusal is slow, and
// logged; a repeat of a good login is cheap.
func (a *Authenticator) Login(ctx context.Context, c Credentials) (*User, error) {
	refuseAt := time.NewTimer(failedLoginTime)
	defer refuseAt.Stop()
	user, cause := a.identify(ctx, c)
	if cause == nil {
		return user, nil
	}
	a.options.Logger.Warn("login refused", "user", c.Name[:min(len(c.Name), maxLoggedNameBytes)], "remote", c.Remote, "cause", cause.Error())
	select {
	case <-refuseAt.C:
	case <-ctx.Done():
	}
	if refusal.KindOf(cause) == 0 {
		return nil, refusal.Forbidden.Errorf("login refused: wrong user name or password")
	}
	return nil, refusal.Forbidden.Errorf("login refused: %v", cause)
}

// identify chooses the kind of login. The client is told an error only if it is a refusal.
func (a *Authenticator) identify(ctx context.Context, c Credentials) (*User, error) {
	return a.byPassword(ctx, c)
}

func (a *Authenticator) byPassword(ctx context.Context, c Credentials) (*User, error) {
	user, host := a.options.FindUser(c.Name), hostOf(c.Remote)
	switch {
	case c.Name == Guest && !host.IsLoopback():
		return nil, errRemoteGuest
	case user == nil:
		return nil, errNoSuchUser
	case c.Password == "": // RabbitMQ hashes this for users who must not log in by password.
		return nil, errNoPassword
	case user.Password == nil || !a.passwords.verify(ctx, attempt{user.Password, host}, c.Password):
		return nil, errWrongPassword
	}
	return user, nil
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
