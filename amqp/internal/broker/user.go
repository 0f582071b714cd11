package broker

import (
	"cmp"
	"maps"
	"slices"

	"github.com/runnel/runnel/amqp/internal/auth"
	"github.com/runnel/runnel/amqp/internal/refusal"
	"github.com/runnel/runnel/amqp/internal/wire"
)

// Users returns all users, by name.
func (b *Broker) Users() []*auth.User {
	b.mu.RLock()
	defer b.mu.RUnlock()
	return slices.SortedFunc(maps.Values(b.users), func(x, y *auth.User) int { return cmp.Compare(x.Name, y.Name) })
}

// User finds a user.
func (b *Broker) User(name string) (*auth.User, error) {
	b.mu.RLock()
	defer b.mu.RUnlock()
	return b.findUser(name)
}

func (b *Broker) userOrNil(name string) *auth.User {
	b.mu.RLock()
	defer b.mu.RUnlock()
	return b.users[name]
}

func (b *Broker) findUser(name string) (*auth.User, error) {
	if user := b.users[name]; user != nil {
		return user, nil
	}
	return nil, refusal.NotFound.Errorf("user '%s' not found", name)
}

// PutUser makes a user, or changes one. Edit is given a copy, which is empty
// but for its name if the user is new; it may set Password and Tags.
func (b *Broker) PutUser(name string, edit func(user *auth.User, created bool) error) (created bool, err error) {
	if err := checkName("user", name); err != nil {
		return false, err
	}
	err = b.change(&b.mu, func(c *change) error {
		user := auth.User{Name: name}
		created = b.users[name] == nil
		if !created {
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
		b.putUser(c, &auth.User{Name: name}) // so that nothing more is allowed while they close
		delete(b.users, name)
		c.forget(recordUser, name)
		b.evict("user '"+name+"' is deleted", func(s *Session) bool { return s.isOf(name) })
		return nil
	})
}

// SetPermission gives a user rights in a vhost, or with nil takes them away.
// Open connections are held to it from their next operation.
func (b *Broker) SetPermission(userName, vhostName string, permission *auth.Permission) (created bool, err error) {
	err = b.change(&b.mu, func(c *change) error {
		user, err := b.findUser(userName)
		if _, missing := b.findVHost(vhostName); err != nil || missing != nil {
			return cmp.Or(err, missing)
		}
		created = user.Permissions[vhostName] == nil
		if created && permission == nil {
			return refusal.NotFound.Errorf("user '%s' has no permissions in vhost '%s'", userName, vhostName)
		}
		b.putUser(c, user.WithPermission(vhostName, permission))
		return nil
	})
	return created, err
}

func (b *Broker) putUser(c *change, user *auth.User) {
	b.users[user.Name] = user
	for s := range b.sessions {
		if s.isOf(user.Name) {
			s.user.Store(user)
		}
	}
	permissions := wire.Table{}
	for vhost, p := range user.Permissions {
		permissions[vhost] = toArray([]string{p.Pattern(auth.Configure), p.Pattern(auth.Write), p.Pattern(auth.Read)})
	}
	fields := wire.Table{"name": user.Name, "tags": toArray(user.Tags), "permissions": permissions}
	if len(user.Topics) > 0 {
		fields["topics"] = encodeTopics(user)
	}
	if user.Password != nil {
		fields["algorithm"], fields["hash"] = string(user.Password.Algorithm), user.Password.Hash
	}
	c.save(recordUser, fields, user.Name)
}

func (b *Broker) loadUser(r record) error {
	user, err := decodeUser(r)
	if err != nil {
		return err
	}
	b.users[user.Name] = user
	return nil
}

func decodeUser(r record) (user *auth.User, err error) {
	user = &auth.User{Name: field[string](r, "name"), Tags: arrayField[string](r, "tags"), Permissions: map[string]*auth.Permission{}}
	if hash := field[[]byte](r, "hash"); hash != nil {
		user.Password = &auth.Password{Algorithm: auth.Algorithm(field[string](r, "algorithm")), Hash: hash}
	}
	permissions := record(field[wire.Table](r, "permissions"))
	for vhost := range permissions {
		var patterns [3]string
		copy(patterns[:], arrayField[string](permissions, vhost))
		user.Permissions[vhost], err = auth.NewPermission(patterns[auth.Configure], patterns[auth.Write], patterns[auth.Read])
		if err != nil {
			return nil, err
		}
	}
	return user, loadTopics(user, field[[]any](r, "topics"))
}
