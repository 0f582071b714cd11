package broker

import (
	"cmp"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/runnel/runnel/amqp/internal/argument"
	"github.com/runnel/runnel/amqp/internal/auth"
	"github.com/runnel/runnel/amqp/internal/memory"
	"github.com/runnel/runnel/amqp/internal/refusal"
	"github.com/runnel/runnel/amqp/internal/route"
	"github.com/runnel/runnel/amqp/internal/wire"
)

const (
	exchangeKind   = "exchange"
	queueKind      = "queue"
	reservedPrefix = "amq."
)

var errDefaultExchange = refusal.Forbidden.Errorf("operation not permitted on the default exchange")

func errReservedName(kind, name string) error {
	return refusal.Forbidden.Errorf("%s name '%s' contains reserved prefix 'amq.*'", kind, name)
}

// ExchangeDefinition describes an exchange. Each survives a restart, Durable or not.
type ExchangeDefinition struct {
	Name, Type                    string
	Durable, AutoDelete, Internal bool
	Arguments                     wire.Table
}

// Exchange routes messages. Its definition never changes.
type Exchange struct {
	ExchangeDefinition
	settings argument.Exchange
	policy   atomic.Pointer[Policy]
	// removed lets a publisher that remembers the exchange do without the vhost's lock.
	removed atomic.Bool

	// These are guarded by VHost.mu.
	table             route.Table[destination]
	outbound, inbound bindingSet
}

// Policy returns the policy that applies to the exchange, or nil.
func (e *Exchange) Policy() *Policy { return e.policy.Load() }

// System reports whether the exchange is one that every vhost has.
func (e *Exchange) System() bool { return e.Name == "" || strings.HasPrefix(e.Name, reservedPrefix) }

func (e *Exchange) alternate() *string {
	if policy := e.Policy(); policy != nil {
		return cmp.Or(e.settings.Alternate, policy.settings.Alternate)
	}
	return e.settings.Alternate
}

func (v *VHost) addSystemExchanges() {
	const trace = "amq.rabbitmq.trace"
	for name, routing := range map[string]string{
		"": route.Direct, "amq.direct": route.Direct, "amq.fanout": route.Fanout, "amq.topic": route.Topic,
		"amq.headers": route.Headers, "amq.match": route.Headers, trace: route.Topic,
	} {
		definition := ExchangeDefinition{Name: name, Type: routing, Durable: true, Internal: name == trace, Arguments: wire.Table{}}
		v.insertExchange(definition, argument.Exchange{Routing: routing})
	}
}

// Exchanges returns the vhost's exchanges, by name.
func (v *VHost) Exchanges() []*Exchange { return slices.Collect(v.ExchangeSnapshot().All) }

// ExchangeSnapshot is Exchanges without the copy.
func (v *VHost) ExchangeSnapshot() Snapshot[*Exchange] { return v.exchangeOrder.snapshot() }

// Exchange finds an exchange.
func (v *VHost) Exchange(name string) (*Exchange, error) {
	v.mu.RLock()
	defer v.mu.RUnlock()
	return v.findExchange(name)
}

func (v *VHost) findExchange(name string) (*Exchange, error) {
	if e := v.exchanges[name]; e != nil {
		return e, nil
	}
	return nil, refusal.NotFound.Errorf("no %s", v.label(exchangeKind, name))
}

// InspectExchange is a passive declare, which as in RabbitMQ 4.2 needs no permission.
func (s *Session) InspectExchange(name string) error {
	if name == "" {
		return errDefaultExchange
	}
	if err := s.broker.awaitChanges(); err != nil {
		return err
	}
	_, err := s.vhost.Exchange(name)
	return err
}

// DeclareExchange makes an exchange, or checks that the one of its name means the same.
func (s *Session) DeclareExchange(definition ExchangeDefinition) (created bool, err error) {
	v := s.vhost
	settings, _, invalid := argument.ParseExchange(definition.Type, definition.Arguments)
	err = s.require(auth.Configure, exchangeKind, definition.Name)
	if err == nil && invalid == nil && settings.Alternate != nil {
		err = cmp.Or(s.require(auth.Read, exchangeKind, definition.Name), s.requireToForward(*settings.Alternate))
	}
	if err != nil {
		return false, err
	}
	err = v.change(func(c *change) error {
		settings, exists, err := v.checkExchange(definition)
		created = err == nil && !exists
		if created {
			v.addExchange(c, definition, settings)
		}
		return err
	})
	return created, err
}

// checkExchange reports whether a declare can succeed, and changes nothing.
func (v *VHost) checkExchange(d ExchangeDefinition) (settings argument.Exchange, exists bool, err error) {
	settings, meanings, err := argument.ParseExchange(d.Type, d.Arguments)
	current := v.exchanges[d.Name]
	switch {
	case d.Name == "":
		err = errDefaultExchange
	case err != nil:
	case current != nil:
		_, held, _ := argument.ParseExchange(current.Type, current.Arguments)
		err = v.checkEquivalent(exchangeKind, d.Name, current.meanings(held), d.meanings(meanings))
	case strings.HasPrefix(d.Name, reservedPrefix):
		err = errReservedName(exchangeKind, d.Name)
	case len(v.exchanges)+v.omitted.exchanges >= MaxExchanges:
		err = refusal.Invalid.Errorf("vhost '%s' has reached its limit of %d exchanges", v.name, MaxExchanges)
	default:
		err = cmp.Or(checkName(exchangeKind, d.Name), v.checkRoom(memory.ExchangeCost(d.Arguments)))
	}
	return settings, current != nil, err
}

func (d ExchangeDefinition) meanings(arguments argument.Meanings) argument.Meanings {
	arguments["type"] = "'" + d.Type + "'"
	return withFlags(arguments, map[string]bool{"durable": d.Durable, "auto_delete": d.AutoDelete, "internal": d.Internal})
}

func withFlags(meanings argument.Meanings, flags map[string]bool) argument.Meanings {
	for name, set := range flags {
		meanings[name] = "'false'"
		if set {
			meanings[name] = "'true'"
		}
	}
	return meanings
}

func (v *VHost) checkEquivalent(kind, name string, current, received argument.Meanings) error {
	if differing, description, differs := current.Difference(received); differs {
		// A long name comes last, where a close text is cut.
		if len(name)+len(v.name) > 80 {
			return refusal.Invalid.Errorf("inequivalent arg '%s': %s, for %s", differing, description, v.label(kind, name))
		}
		return refusal.Invalid.Errorf("inequivalent arg '%s' for %s: %s", differing, v.label(kind, name), description)
	}
	return nil
}

func (v *VHost) addExchange(c *change, d ExchangeDefinition, settings argument.Exchange) {
	v.insertExchange(d, settings)
	fields := d.fields()
	fields["vhost"] = v.name
	c.save(recordExchange, fields, v.name, d.Name)
}

func (d ExchangeDefinition) fields() wire.Table {
	return wire.Table{
		"name": d.Name, "type": d.Type, "durable": d.Durable, "auto_delete": d.AutoDelete, "internal": d.Internal, "arguments": nested(d.Arguments),
	}
}

func decodeExchange(r record) ExchangeDefinition {
	return ExchangeDefinition{
		Name: field[string](r, "name"), Type: field[string](r, "type"), Durable: field[bool](r, "durable"),
		AutoDelete: field[bool](r, "auto_delete"), Internal: field[bool](r, "internal"), Arguments: r.nested("arguments"),
	}
}

func (v *VHost) insertExchange(definition ExchangeDefinition, settings argument.Exchange) {
	e := &Exchange{ExchangeDefinition: definition, settings: settings, table: route.New[destination](settings.Routing)}
	e.policy.Store(v.exchangePolicy(e.Name))
	v.exchanges[e.Name] = e
	v.exchangeOrder.add(e)
	v.memory.Add(memory.ExchangeCost(e.Arguments))
}

func (v *VHost) loadExchange(r record) error {
	d := decodeExchange(r)
	settings, _, err := argument.ParseExchange(d.Type, d.Arguments)
	if err == nil {
		v.insertExchange(d, settings)
	}
	return err
}

// DeleteExchange deletes an exchange with its bindings, if it exists.
func (s *Session) DeleteExchange(name string, ifUnused bool) error {
	v := s.vhost
	switch {
	case name == "":
		return errDefaultExchange
	case strings.HasPrefix(name, reservedPrefix):
		return refusal.Forbidden.Errorf("deletion of system %s not allowed", v.label(exchangeKind, name))
	}
	if err := s.require(auth.Configure, exchangeKind, name); err != nil {
		return err
	}
	return v.change(func(c *change) error {
		if e := v.exchanges[name]; e != nil && ifUnused && len(e.outbound) > 0 {
			return refusal.Invalid.Errorf("%s in use", v.label(exchangeKind, name))
		} else if e != nil {
			v.removeExchange(c, e)
		}
		return nil
	})
}

func (v *VHost) removeExchange(c *change, e *Exchange) {
	if v.exchanges[e.Name] != e {
		return // a ring of auto-delete exchanges has come round
	}
	e.removed.Store(true)
	delete(v.exchanges, e.Name)
	v.exchangeOrder.remove(e)
	v.memory.Add(-memory.ExchangeCost(e.Arguments))
	c.forget(recordExchange, v.name, e.Name)
	v.removeBindings(c, e.outbound)
	v.removeBindings(c, e.inbound)
}
