package broker

import (
	"cmp"
	"maps"
	"slices"

	"github.com/runnel/runnel/amqp/internal/refusal"
	"github.com/runnel/runnel/amqp/internal/wire"
)

// The tags that mean something.
const (
	Administrator = "administrator"
	Monitoring    = "monitoring"
	PolicyMaker   = "policymaker"
	Management    = "management"
	// Impersonator may publish under another's user_id.
	Impersonator = "impersonator"
)

// guest may log in only from loopback.
const guest = "guest"

// User is immutable: a change replaces it.
type User struct {
	Name string
	// Password is nil for a user who cannot log in.
	Password *Password
	Tags     []string
	// Permissions are by vhost.
	Permissions map[string]*Permission
}

// HasTag reports whether the user has any of the tags.
func (u *User) HasTag(tags ...string) bool {
	return slices.ContainsFunc(tags, func(tag string) bool { return slices.Contains(u.Tags, tag) })
}

// LoopbackOnly reports whether the user may log in only from this machine.
func (u *User) LoopbackOnly() bool { return u.Name == guest }

// Users returns all users, by name.
func (b *Broker) Users() []*User {
	b.mu.RLock()
	defer b.mu.RUnlock()
	return slices.SortedFunc(maps.Values(b.users), func(x, y *User) int { return cmp.Compare(x.Name, y.Name) })
}

// User finds a user.
func (b *Broker) User(name string) (*User, error) {
	b.mu.RLock()
	defer b.mu.RUnlock()
	return b.findUser(name)
}

func (b *Broker) findUser(name string) (*User, error) {
	if user := b.users[name]; user != nil {
		return user, nil
	}
	return nil, refusal.NotFound.Errorf("user '%s' not found", name)
}

// PutUser makes a user, or changes one. Edit is given a copy, which is empty
// but for its name if the user is new; it may set Password and Tags.
func (b *Broker) PutUser(name string, edit func(user *User, created bool) error) (created bool, err error) {
	if err := checkName("user", name); err != nil {
		return false, err
	}
	err = b.change(&b.mu, func(c *change) error {
		user := User{Name: name}
		if created = b.users[name] == nil; !created {
			user = *b.users[name]
		}
		if err := edit(&user, created); err != nil {
			return err
		}
		b.putUser(c, &user)
		return nil
	})
	return created, err
}

// DeleteUser deletes a user, and closes their connections.
func (b *Broker) DeleteUser(name string) error {
	return b.change(&b.mu, func(c *change) error {
		if _, err := b.findUser(name); err != nil {
			return err
		}
		b.putUser(c, &User{Name: name}) // so that nothing more is allowed while they close
		delete(b.users, name)
		c.forget(recordUser, name)
		b.evict("user '"+name+"' is deleted", func(s *Session) bool { return s.User().Name == name })
		return nil
	})
}

func (b *Broker) putUser(c *change, user *User) {
	b.users[user.Name] = user
	for s := range b.sessions {
		if s.User().Name == user.Name {
			s.user.Store(user)
		}
	}
	permissions := wire.Table{}
	for vhost, p := range user.Permissions {
		permissions[vhost] = toArray([]string{p.Pattern(Configure), p.Pattern(Write), p.Pattern(Read)})
	}
	fields := wire.Table{"name": user.Name, "tags": toArray(user.Tags), "permissions": permissions}
	if user.Password != nil {
		fields["algorithm"], fields["hash"] = string(user.Password.Algorithm), user.Password.Hash
	}
	c.save(recordUser, fields, user.Name)
}

func (b *Broker) loadUser(r record) (err error) {
	user := &User{Name: field[string](r, "name"), Tags: arrayField[string](r, "tags"), Permissions: map[string]*Permission{}}
	if hash := field[[]byte](r, "hash"); hash != nil {
		user.Password = &Password{Algorithm: Algorithm(field[string](r, "algorithm")), Hash: hash}
	}
	permissions := record(field[wire.Table](r, "permissions"))
	for vhost := range permissions {
		var patterns [3]string
		copy(patterns[:], arrayField[string](permissions, vhost))
		if user.Permissions[vhost], err = NewPermission(patterns[Configure], patterns[Write], patterns[Read]); err != nil {
			return err
		}
	}
	b.users[user.Name] = user
	return nil
}
