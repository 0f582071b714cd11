package broker

import (
	"context"
	"time"

	"github.com/runnel/runnel/amqp/internal/argument"
	"github.com/runnel/runnel/amqp/internal/auth"
	"github.com/runnel/runnel/amqp/internal/refusal"
)

// Current returns a user who has logged in as it is now, or nil if it is deleted or its token has expired.
func (b *Broker) Current(loggedIn *auth.User) *auth.User {
	b.mu.RLock()
	defer b.mu.RUnlock()
	return b.current(loggedIn)
}

func (b *Broker) current(loggedIn *auth.User) *auth.User {
	return currentUser(loggedIn, b.users[loggedIn.Name])
}

// currentUser takes the stored user of the same name, if there is one.
func currentUser(loggedIn, stored *auth.User) *auth.User {
	switch {
	case loggedIn.Token == nil:
		return stored
	case time.Now().Before(loggedIn.Token.Expires):
		return loggedIn
	}
	return nil
}

// isOf reports whether the session is that of a stored user. A token may have
// the same name, if the user was made after it logged in, but never gets its rights.
func (s *Session) isOf(stored string) bool {
	user := s.User()
	return user.Token == nil && user.Name == stored
}

// watchExpiry has the connection closed when its token expires. The caller holds Broker.mu.
func (s *Session) watchExpiry() {
	s.stopExpiry()
	if token := s.User().Token; token != nil {
		s.expiry = time.AfterFunc(time.Until(token.Expires), func() { s.peer.Evict("the token has expired") })
	}
}

func (s *Session) stopExpiry() {
	if s.expiry != nil {
		s.expiry.Stop()
	}
}

// Renew replaces the session's token with another for the same user. The caller
// must then end each consumer that MayConsume refuses, or after an error the
// connection. A stored user's login does not expire, so there it does nothing.
func (s *Session) Renew(ctx context.Context, token, remote string) error {
	b, old := s.broker, s.User()
	if old.Token == nil {
		return nil
	}
	renewed, err := b.Auth.Login(ctx, auth.Credentials{Name: old.Name, Password: token, Bearer: true, Remote: remote})
	switch {
	case err != nil:
		return err
	case renewed.Name != old.Name:
		return refusal.Forbidden.Errorf("the new token is for '%s', and this connection for '%s'", renewed.Name, old.Name)
	case !renewed.MayOpen(s.vhost.name):
		return errVHostRefused(s.vhost.name, old.Name)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	s.user.Store(renewed)
	s.watchExpiry()
	return nil
}

// MayConsume refuses a consumer that the user's rights do not allow.
func (s *Session) MayConsume(options *ConsumerOptions) error {
	if options.Queue == ReplyQueue {
		return nil
	}
	if err := s.require(auth.Read, queueKind, options.Queue); err != nil {
		return err
	}
	if _, joins := argument.Text(options.Arguments[argument.GroupArgument]); joins {
		return s.MayUseGroups(options.Queue)
	}
	if cursor, named := argument.Text(options.Arguments[argument.CursorArgument]); named {
		return s.MayUseName(options.Queue, "cursor", cursor)
	}
	return nil
}

// MayUseGroups refuses a token that may not configure the stream.
func (s *Session) MayUseGroups(stream string) error {
	if user := s.User(); user.Confined(s.vhost.name, stream) {
		return refusal.Forbidden.Errorf("access to the groups of %s refused for user '%s': a token needs configure to use them",
			s.vhost.label(queueKind, stream), user.Name)
	}
	return nil
}

// MayUseName refuses another's cursor or producer, as kind says, to a token that may not configure the stream.
func (s *Session) MayUseName(stream, kind, name string) error {
	if user := s.User(); user.Token != nil && !user.Owns(name) && user.Confined(s.vhost.name, stream) {
		return refusal.Forbidden.Errorf("access to %s '%.64s' of %s refused for user '%s': use the name '%[4]s', or one that begins '%[4]s/'",
			kind, name, s.vhost.label(queueKind, stream), user.Name)
	}
	return nil
}
