package auth

import (
	"github.com/runnel/runnel/amqp/internal/pattern"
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
type Permission struct{ patterns [3]pattern.Pattern }

// NewPermission takes a regular expression for each right, which allows the
// names that it occurs in. An empty one allows none.
func NewPermission(configure, write, read string) (*Permission, error) {
	p := &Permission{}
	for right, source := range []string{configure, write, read} {
		compiled, err := pattern.Compile(source)
		if err != nil {
			return nil, refusal.Invalid.Errorf("invalid %s pattern: %v", Right(right), err)
		}
		p.patterns[right] = compiled
	}
	return p, nil
}

// Pattern returns the expression for a right.
func (p *Permission) Pattern(right Right) string { return p.patterns[right].String() }

// Allows reports whether the right covers a name. A nil Permission allows nothing.
func (p *Permission) Allows(right Right, name string) bool {
	return p != nil && p.patterns[right].String() != "" && p.patterns[right].Matches(name)
}
