package auth

import (
	"regexp"

	"github.com/runnel/runnel/amqp/internal/pattern"
	"github.com/runnel/runnel/amqp/internal/refusal"
)

// KeyRule reports whether a routing key may be used. A nil KeyRule stands for no limit.
type KeyRule func(key string) bool

// Topic names the exchange that a TopicPermission is for.
type Topic struct{ VHost, Exchange string }

// TopicPermission limits the routing keys with which one user may publish to a
// topic exchange, and bind to it. It is immutable.
type TopicPermission struct {
	// Write and Read are the regular expressions as they were given.
	Write, Read string
	write, read KeyRule
}

// NewTopicPermission takes a regular expression for each right, in which
// {username} and {vhost} stand for those names. An empty one allows only the empty key.
func NewTopicPermission(user, vhost, write, read string) (*TopicPermission, error) {
	variables := map[string]string{"username": user, "vhost": vhost}
	p := &TopicPermission{Write: write, Read: read}
	var err error
	p.write, err = compileKeyRule(Write, write, variables)
	if err != nil {
		return nil, err
	}
	p.read, err = compileKeyRule(Read, read, variables)
	if err != nil {
		return nil, err
	}
	return p, nil
}

func compileKeyRule(right Right, source string, variables map[string]string) (KeyRule, error) {
	if source == "" {
		source = "^$"
	}
	compiled, err := pattern.Compile(expand(source, func(name string) (string, bool) {
		value, found := variables[name]
		return regexp.QuoteMeta(value), found
	}))
	if err != nil {
		return nil, refusal.Invalid.Errorf("invalid %s pattern: %v", right, err)
	}
	return compiled.Matches, nil
}

// KeyRule returns the limit on the routing keys with which the user may write
// to an exchange, or bind to it. A token's scopes limit every exchange, whereas
// topic permissions limit only those that route by topic.
func (u *User) KeyRule(exchange Topic, routesByTopic bool, right Right) KeyRule {
	if u.Token != nil {
		return u.Token.keyRule(exchange.VHost, right, exchange.Exchange)
	}
	switch p := u.Topics[exchange]; {
	case p == nil || !routesByTopic:
		return nil
	case right == Write:
		return p.write
	default:
		return p.read
	}
}

// WithTopicPermission returns a copy with that permission for an exchange, or with none if it is nil.
func (u *User) WithTopicPermission(exchange Topic, permission *TopicPermission) *User {
	changed := *u
	changed.Topics = withEntry(u.Topics, exchange, permission)
	return &changed
}

// WithoutTopics returns a copy that has no topic permission in a vhost, or the user itself if it has none.
func (u *User) WithoutTopics(vhost string) *User {
	changed := u
	for exchange := range u.Topics {
		if exchange.VHost == vhost {
			changed = changed.WithTopicPermission(exchange, nil)
		}
	}
	return changed
}
