package manage

import (
	"cmp"
	"encoding/base64"
	"slices"

	"github.com/runnel/runnel/amqp/internal/auth"
	"github.com/runnel/runnel/amqp/internal/broker"
	"github.com/runnel/runnel/amqp/internal/refusal"
)

type userView struct {
	Name string `json:"name"`
	// Password is only ever received.
	Password  *string        `json:"password,omitempty"`
	Hash      *string        `json:"password_hash"`
	Algorithm auth.Algorithm `json:"hashing_algorithm"`
	Tags      words          `json:"tags"`
	Limits    table          `json:"limits"`
}

func describeUser(user *auth.User) userView {
	password := cmp.Or(user.Password, &auth.Password{Algorithm: auth.RabbitSHA256})
	return userView{Name: user.Name, Hash: new(base64.StdEncoding.EncodeToString(password.Hash)), Algorithm: password.Algorithm, Tags: user.Tags}
}

// password returns nil for an empty one, with which nobody can log in.
func (u userView) password(b *broker.Broker) (*auth.Password, error) {
	text, encoded := *cmp.Or(u.Password, new("")), *cmp.Or(u.Hash, new(""))
	switch {
	case text != "" && encoded != "":
		return nil, refusal.Invalid.Errorf("give a password or a password_hash, not both")
	case text != "":
		return b.Auth.HashPassword(text)
	case encoded == "":
		return nil, nil
	}
	hash, err := base64.StdEncoding.DecodeString(encoded)
	if err != nil {
		return nil, refusal.Invalid.Errorf("invalid password_hash: %v", err)
	}
	return auth.ImportPassword(u.Algorithm, hash)
}

func (r *request) answerUsers(users []*auth.User) error {
	name := func(user *auth.User) string { return user.Name }
	return listing[*auth.User, userView]{items: sequenceOf(users), name: name, describe: describeUser}.answer(r)
}

func (r *request) listUsers() error { return r.answerUsers(r.Broker.Users()) }

func (r *request) listUsersWithoutPermissions() error {
	return r.answerUsers(slices.DeleteFunc(r.Broker.Users(), func(user *auth.User) bool { return len(user.Permissions) > 0 }))
}

func (r *request) getUser() error {
	user, err := r.Broker.User(r.path["user"])
	if err != nil {
		return err
	}
	return r.show(describeUser(user))
}

func (r *request) getSelf() error {
	return r.reply(struct {
		Name     string `json:"name"`
		Tags     words  `json:"tags"`
		Internal bool   `json:"is_internal_user"`
	}{r.user.Name, r.user.Tags, r.user.Token == nil})
}

// putUser keeps the password, or the tags, if the body leaves them out.
func (r *request) putUser() error {
	var body userView
	if err := r.decode(&body); err != nil {
		return err
	}
	password, err := body.password(r.Broker) // before the lock, as hashing is slow
	if err != nil {
		return err
	}
	return r.changed(r.Broker.PutUser(r.path["user"], func(user *auth.User, _ bool) error {
		if body.Password != nil || body.Hash != nil {
			user.Password = password
		}
		if body.Tags != nil {
			user.Tags = body.Tags
		}
		return nil
	}))
}

// deleteUsers passes over the names of users who do not exist.
func (r *request) deleteUsers() error {
	var body struct {
		Users []string `json:"users"`
	}
	if err := r.decode(&body); err != nil {
		return err
	}
	if body.Users == nil {
		return refusal.Invalid.Errorf(`give the names, as in {"users": ["ada", "bob"]}`)
	}
	for _, name := range body.Users {
		err := r.Broker.DeleteUser(name)
		if err != nil && refusal.KindOf(err) != refusal.NotFound {
			return err
		}
	}
	return r.done(nil)
}

func (r *request) deleteUser() error { return r.done(r.Broker.DeleteUser(r.path["user"])) }
