package broker

import (
	"cmp"
	"maps"
	"regexp"
	"time"

	"github.com/dlclark/regexp2"

	"github.com/runnel/runnel/amqp/internal/refusal"
)

// Right is something that a user may do to a queue or an exchange.
type Right uint8

// The rights.
const (
	Configure Right = iota
	Write
	Read
)

func (r Right) String() string { return [...]string{"configure", "write", "read"}[r] }

// Permission is a user's rights in one vhost. It is immutable.
type Permission struct{ patterns [3]pattern }

// NewPermission takes a regular expression for each right, which allows the
// names that it occurs in. An empty one allows none.
func NewPermission(configure, write, read string) (*Permission, error) {
	p := &Permission{}
	for right, source := range []string{configure, write, read} {
		compiled, err := compilePattern(source)
		if err != nil {
			return nil, refusal.Invalid.Errorf("invalid %s pattern: %v", Right(right), err)
		}
		p.patterns[right] = compiled
	}
	return p, nil
}

// Pattern returns the expression for a right.
func (p *Permission) Pattern(right Right) string { return p.patterns[right].source }

// Allows reports whether the right covers a name. A nil Permission allows nothing.
func (p *Permission) Allows(right Right, name string) bool {
	return p != nil && p.patterns[right].source != "" && p.patterns[right].matches(name)
}

// maxBacktrackTime is how long a pattern may try one name before it counts as no match.
const maxBacktrackTime = 250 * time.Millisecond

// pattern is a regular expression of a permission or a policy.
type pattern struct {
	source  string
	matches func(name string) bool
}

// compilePattern prefers Go's engine, which takes linear time. RabbitMQ's
// patterns are Perl's, and lookahead, as in ^(?!amq\.).*, needs backtracking.
func compilePattern(source string) (pattern, error) {
	if source == ".*" {
		return pattern{source, func(string) bool { return true }}, nil
	}
	if linear, err := regexp.Compile(source); err == nil {
		return pattern{source, linear.MatchString}, nil
	}
	backtracking, err := regexp2.Compile(source, regexp2.RE2)
	if err != nil {
		return pattern{}, err
	}
	backtracking.MatchTimeout = maxBacktrackTime
	return pattern{source, func(name string) bool {
		matched, err := backtracking.MatchString(name)
		return matched && err == nil
	}}, nil
}

// SetPermission gives a user rights in a vhost, or with nil takes them away.
// Open connections are held to it from their next operation.
func (b *Broker) SetPermission(userName, vhostName string, permission *Permission) (created bool, err error) {
	err = b.change(&b.mu, func(c *change) error {
		user, err := b.findUser(userName)
		if _, missing := b.findVHost(vhostName); err != nil || missing != nil {
			return cmp.Or(err, missing)
		}
		if created = user.Permissions[vhostName] == nil; created && permission == nil {
			return refusal.NotFound.Errorf("user '%s' has no permissions in vhost '%s'", userName, vhostName)
		}
		b.putUser(c, user.withPermission(vhostName, permission))
		return nil
	})
	return created, err
}

func (u *User) withPermission(vhost string, permission *Permission) *User {
	changed := *u
	changed.Permissions = map[string]*Permission{}
	maps.Copy(changed.Permissions, u.Permissions)
	if changed.Permissions[vhost] = permission; permission == nil {
		delete(changed.Permissions, vhost)
	}
	return &changed
}
