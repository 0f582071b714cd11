package auth

import (
	"maps"
	"slices"
	"strings"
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

// Guest is the user whose password everybody knows. It may log in only from loopback.
const Guest = "guest"

// User is who a client is, and what it may do. It is immutable: a change replaces it.
type User struct {
	Name string
	// Password is nil for a user who cannot log in with one.
	Password *Password
	Tags     []string
	// Permissions are by vhost.
	Permissions map[string]*Permission
	// Topics limit routing keys. An exchange that has no entry is not limited.
	Topics map[Topic]*TopicPermission
	// Token is set for a user who is not stored, and whose rights are a token's scopes.
	Token *Token
}

// HasTag reports whether the user has any of the tags.
func (u *User) HasTag(tags ...string) bool {
	return slices.ContainsFunc(tags, func(tag string) bool { return slices.Contains(u.Tags, tag) })
}

// LoopbackOnly reports whether the user may log in only from this machine.
func (u *User) LoopbackOnly() bool { return u.Name == Guest }

// MayOpen reports whether the user may connect to a vhost.
func (u *User) MayOpen(vhost string) bool {
	if u.Token != nil {
		return u.Token.opens(vhost)
	}
	return u.Permissions[vhost] != nil
}

// Allows reports whether the user has a right to the queue or exchange of that name.
func (u *User) Allows(vhost string, right Right, name string) bool {
	if u.Token != nil {
		return u.Token.allows(vhost, right, name)
	}
	return u.Permissions[vhost].Allows(right, name)
}

// Confined reports whether the user must keep to its own cursors and producers
// in a stream, and out of its groups. That is so for a token that may not configure it.
func (u *User) Confined(vhost, stream string) bool {
	return u.Token != nil && !u.Token.allows(vhost, Configure, stream)
}

// Owns reports whether the name of a cursor or a producer is the user's name, or begins with that and a slash.
func (u *User) Owns(name string) bool {
	owner, _, _ := strings.Cut(name, "/")
	return owner == u.Name
}

// WithPermission returns a copy with that permission in a vhost, or with none if it is nil.
func (u *User) WithPermission(vhost string, permission *Permission) *User {
	changed := *u
	changed.Permissions = withEntry(u.Permissions, vhost, permission)
	return &changed
}

// withEntry returns a copy of a map in which the key has the value, or is absent if that is nil.
func withEntry[Key comparable, Value any](entries map[Key]*Value, key Key, value *Value) map[Key]*Value {
	changed := map[Key]*Value{}
	maps.Copy(changed, entries)
	changed[key] = value
	if value == nil {
		delete(changed, key)
	}
	return changed
}
