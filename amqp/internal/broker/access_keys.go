package broker

import (
	"cmp"

	"github.com/runnel/runnel/amqp/internal/argument"
	"github.com/runnel/runnel/amqp/internal/auth"
	"github.com/runnel/runnel/amqp/internal/refusal"
	"github.com/runnel/runnel/amqp/internal/route"
	"github.com/runnel/runnel/amqp/internal/wire"
)

// SetTopicPermission limits the routing keys that a user may use with an exchange, which need not exist.
// As in RabbitMQ, created means that this is the user's first limit in the vhost.
func (b *Broker) SetTopicPermission(userName string, exchange auth.Topic, permission *auth.TopicPermission) (created bool, err error) {
	if err := checkName(exchangeKind, exchange.Exchange); err != nil {
		return false, err
	}
	err = b.change(&b.mu, func(c *change) error {
		user, err := b.findUser(userName)
		if _, missing := b.findVHost(exchange.VHost); err != nil || missing != nil {
			return cmp.Or(err, missing)
		}
		created = user.WithoutTopics(exchange.VHost) == user
		b.putUser(c, user.WithTopicPermission(exchange, permission))
		return nil
	})
	return created, err
}

// ClearTopicPermissions lifts a user's limits on an exchange or, if that has no name, on all of its vhost's.
func (b *Broker) ClearTopicPermissions(userName string, exchange auth.Topic) error {
	return b.change(&b.mu, func(c *change) error {
		user, err := b.findUser(userName)
		if err != nil {
			return err
		}
		changed := user.WithoutTopics(exchange.VHost)
		if changed == user {
			return refusal.NotFound.Errorf("user '%s' has no topic permissions in vhost '%s'", userName, exchange.VHost)
		}
		if exchange.Exchange != "" {
			changed = user.WithTopicPermission(exchange, nil)
		}
		b.putUser(c, changed)
		return nil
	})
}

// encodeTopics gives a user's topic permissions as they are stored, with a table for each.
func encodeTopics(user *auth.User) (entries []any) {
	for exchange, p := range user.Topics {
		entries = append(entries, wire.Table{"vhost": exchange.VHost, "exchange": exchange.Exchange, "write": p.Write, "read": p.Read})
	}
	return entries
}

func loadTopics(user *auth.User, entries []any) error {
	user.Topics = map[auth.Topic]*auth.TopicPermission{}
	for _, entry := range entries {
		table, _ := entry.(wire.Table)
		r := record(table)
		exchange := auth.Topic{VHost: field[string](r, "vhost"), Exchange: field[string](r, "exchange")}
		permission, err := auth.NewTopicPermission(user.Name, exchange.VHost, field[string](r, "write"), field[string](r, "read"))
		if err != nil {
			return err
		}
		user.Topics[exchange] = permission
	}
	return nil
}

// keyRule returns the user's limit on routing keys for an exchange, or nil.
func (v *VHost) keyRule(user *auth.User, right auth.Right, e *Exchange) auth.KeyRule {
	return user.KeyRule(auth.Topic{VHost: v.name, Exchange: permissionName(e.Name)}, e.settings.Routing == route.Topic, right)
}

func (s *Session) errKeyRefused(right auth.Right, exchange, key string) error {
	return refusal.Forbidden.Errorf("%s access to topic '%.255s' in %s refused for user '%s'",
		right, key, s.vhost.label(exchangeKind, permissionName(exchange)), s.User().Name)
}

// requireBindingKey refuses a key that the user may not bind with. An exchange that is missing is left to the caller.
func (s *Session) requireBindingKey(d BindingDefinition) error {
	source, err := s.vhost.Exchange(d.Source)
	if err != nil {
		source = &Exchange{ExchangeDefinition: ExchangeDefinition{Name: d.Source}}
	}
	if allowed := s.vhost.keyRule(s.User(), auth.Read, source); allowed != nil && !allowed(d.Key) {
		return s.errKeyRefused(auth.Read, d.Source, d.Key)
	}
	return nil
}

// requireToForward guards making an exchange the target of a binding, of dead
// letters or of unroutable messages. Those may bring any routing key, so a
// token's scope must not limit the keys.
func (s *Session) requireToForward(exchange string) error {
	if err := s.require(auth.Write, exchangeKind, exchange); err != nil {
		return err
	}
	user, target := s.User(), auth.Topic{VHost: s.vhost.name, Exchange: permissionName(exchange)}
	if user.KeyRule(target, false, auth.Write) != nil {
		return refusal.Forbidden.Errorf("write access to %s refused for user '%s': to forward messages there, a scope must allow every routing key",
			s.vhost.label(exchangeKind, target.Exchange), user.Name)
	}
	return nil
}

// requireToAppend guards publishing to a stream with no exchange between. The
// stream's name stands for the routing key, as it would on the default exchange.
func (s *Session) requireToAppend(q *Queue) error {
	if err := s.require(auth.Write, queueKind, q.Name); err != nil {
		return err
	}
	user := s.User()
	if allowed := user.KeyRule(auth.Topic{VHost: s.vhost.name, Exchange: q.Name}, false, auth.Write); allowed != nil && !allowed(q.Name) {
		return refusal.Forbidden.Errorf("write access to %s refused for user '%s': the scope allows only other routing keys", q.label(), user.Name)
	}
	return nil
}

// checkKeys refuses a message that has a routing key, CC and BCC included, which the rule does not allow.
func (s *Session) checkKeys(m *Message, allowed auth.KeyRule) error {
	keys := [][]byte{m.Envelope.RoutingKey()}
	keys = appendCopyKeys(keys, m.Envelope.Properties().Headers(), argument.CopyHeader, wire.BlindCopyHeader)
	for _, key := range keys {
		if !allowed(string(key)) {
			return s.errKeyRefused(auth.Write, m.exchange.Name, string(key))
		}
	}
	return nil
}
