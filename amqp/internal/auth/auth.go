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
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"strings"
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
	// Password may be a token, and then the Name is ignored.
	Name, Password string
	// Bearer says that the Password can only be a token.
	Bearer bool
	// ByCertificate asks for a login by the certificate in TLS, and not by a password.
	ByCertificate bool
	// TLS is nil if the client uses none.
	TLS *tls.ConnectionState
	// Origin is the site whose page is the client, if it is one.
	Origin string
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
	// Tokens is nil if no token is accepted.
	Tokens *Tokens
	// Certificates allows logins by certificate.
	Certificates bool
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

var (
	// ErrRemoteGuest is wrapped by that refusal, for which the stream protocol has a code of its own.
	ErrRemoteGuest = refusal.Forbidden.Errorf("guest may log in only from loopback")
	errGuestInPage = refusal.Forbidden.Errorf("guest may not log in from a web page")
)

// AcceptsCertificate reports whether a client with that TLS state should be offered a login by certificate.
func (a *Authenticator) AcceptsCertificate(state *tls.ConnectionState) bool {
	return a.options.Certificates && state != nil && len(state.VerifiedChains) > 0
}

// Login returns the user that the credentials prove. A refusal is slow, and
// logged; a repeat of a good login is cheap.
func (a *Authenticator) Login(ctx context.Context, c Credentials) (*User, error) {
	refuseAt := time.NewTimer(failedLoginTime)
	defer refuseAt.Stop()
	user, cause := a.identify(ctx, c)
	if cause == nil {
		return user, nil
	}
	a.options.Logger.Warn("login refused", "user", loggedName(c.Name), "remote", c.Remote, "cause", cause.Error())
	select {
	case <-refuseAt.C:
	case <-ctx.Done():
	}
	if errors.Is(cause, ErrRemoteGuest) {
		return nil, fmt.Errorf("login refused: %w", cause)
	}
	if refusal.KindOf(cause) == 0 {
		return nil, refusal.Forbidden.Errorf("login refused: wrong user name or password")
	}
	return nil, refusal.Forbidden.Errorf("login refused: %v", cause)
}

// identify chooses the kind of login. The client is told an error only if it is a refusal.
func (a *Authenticator) identify(ctx context.Context, c Credentials) (*User, error) {
	switch {
	case c.ByCertificate:
		return a.byCertificate(c.TLS)
	case c.Bearer || a.options.Tokens != nil && isToken(c.Password):
		return a.byToken(ctx, c.Password)
	default:
		return a.byPassword(ctx, c)
	}
}

// loggedName hides a token that was given in place of a name.
func loggedName(name string) string {
	if isToken(name) || strings.HasPrefix(name, "eyJ") { // That is how base64 begins a JSON object.
		return "(a token)"
	}
	return name[:min(len(name), maxLoggedNameBytes)]
}

func (a *Authenticator) byToken(ctx context.Context, text string) (*User, error) {
	if a.options.Tokens == nil {
		return nil, refusal.Forbidden.Errorf("this server accepts no tokens")
	}
	user, err := a.options.Tokens.verify(ctx, text)
	if err != nil {
		return nil, err
	}
	if user.Name == Guest || a.options.FindUser(user.Name) != nil {
		return nil, refusal.Forbidden.Errorf("the token's sub '%s' is the name of a stored user", user.Name)
	}
	return user, nil
}

func (a *Authenticator) byCertificate(state *tls.ConnectionState) (*User, error) {
	if !a.AcceptsCertificate(state) {
		return nil, refusal.Forbidden.Errorf("EXTERNAL needs a verified client certificate, and a server that takes those as logins")
	}
	certificate := state.VerifiedChains[0][0]
	subject := distinguishedName(certificate)
	user := cmp.Or(a.options.FindUser(subject), a.options.FindUser(certificate.Subject.CommonName))
	switch {
	case user == nil:
		return nil, refusal.Forbidden.Errorf("no user has the name %.200q, or its common name", subject)
	case user.Name == Guest:
		return nil, refusal.Forbidden.Errorf("guest may not log in by certificate")
	}
	return user, nil
}

func (a *Authenticator) byPassword(ctx context.Context, c Credentials) (*User, error) {
	user, host := a.options.FindUser(c.Name), hostOf(c.Remote)
	switch {
	case c.Name == Guest && !host.IsLoopback():
		return nil, ErrRemoteGuest
	case c.Name == Guest && c.Origin != "":
		return nil, errGuestInPage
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
