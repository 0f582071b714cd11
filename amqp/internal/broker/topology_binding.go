package broker

import (
	"cmp"
	"crypto/sha256"

	"github.com/runnel/runnel/amqp/internal/argument"
	"github.com/runnel/runnel/amqp/internal/auth"
	"github.com/runnel/runnel/amqp/internal/refusal"
	"github.com/runnel/runnel/amqp/internal/route"
	"github.com/runnel/runnel/amqp/internal/wire"
)

// BindingDefinition describes a binding from an exchange to a queue or another exchange.
type BindingDefinition struct {
	Source, Destination string
	ToExchange          bool
	Key                 string
	Arguments           wire.Table
}

// destination is one or the other.
type destination struct {
	queue    *Queue
	exchange *Exchange
}

type binding struct {
	route.Binding[destination]
	source *Exchange
}

// bindingSet is bindings by their identity.
type bindingSet map[string]*binding

func (s *bindingSet) add(identity string, b *binding) {
	if *s == nil {
		*s = bindingSet{}
	}
	(*s)[identity] = b
}

func (d destination) inbound() *bindingSet {
	if d.queue != nil {
		return &d.queue.inbound
	}
	return &d.exchange.inbound
}

func (d destination) stored() bool { return d.queue == nil || d.queue.stored() }

func (d BindingDefinition) destinationKind() string {
	if d.ToExchange {
		return exchangeKind
	}
	return queueKind
}

// identity is the same for two definitions that are one binding.
func (d BindingDefinition) identity() string {
	sum := sha256.Sum256(append([]byte(recordBinding.key(d.Source, d.destinationKind(), d.Destination, d.Key)), d.Arguments.Encode()...))
	return string(sum[:])
}

func (b *binding) definition() BindingDefinition {
	d := BindingDefinition{Source: b.source.Name, ToExchange: b.Target.exchange != nil, Key: b.Key, Arguments: b.Arguments}
	if d.ToExchange {
		d.Destination = b.Target.exchange.Name
	} else {
		d.Destination = b.Target.queue.Name
	}
	return d
}

// Bind adds a binding, unless it exists.
func (s *Session) Bind(definition BindingDefinition) error {
	return s.changeBinding(definition, func(c *change) error {
		b, err := s.vhost.resolveBinding(definition)
		err = cmp.Or(s.checkBindingOwner(definition), err)
		if err == nil && b.source.outbound[definition.identity()] == nil {
			err = s.vhost.checkRoom(b.cost())
		}
		if err == nil {
			s.vhost.addBinding(c, b)
		}
		return err
	})
}

// Unbind removes a binding, if it exists.
func (s *Session) Unbind(definition BindingDefinition) error {
	return s.changeBinding(definition, func(c *change) error {
		identity := definition.identity()
		if source := s.vhost.exchanges[definition.Source]; source != nil && source.outbound[identity] != nil {
			if err := s.checkBindingOwner(definition); err != nil {
				return err
			}
			s.vhost.removeBindings(c, bindingSet{identity: source.outbound[identity]})
		}
		return nil
	})
}

func (s *Session) changeBinding(d BindingDefinition, build func(*change) error) error {
	toDestination := s.require(auth.Write, d.destinationKind(), d.Destination)
	if d.ToExchange {
		toDestination = s.requireToForward(d.Destination)
	}
	if err := cmp.Or(d.check(), toDestination, s.require(auth.Read, exchangeKind, d.Source), s.requireBindingKey(d)); err != nil {
		return err
	}
	return s.vhost.change(build)
}

func (s *Session) checkBindingOwner(d BindingDefinition) error {
	if q := s.vhost.queues[d.Destination]; q != nil && !d.ToExchange {
		return s.checkOwner(q)
	}
	return nil
}

func (d BindingDefinition) check() error {
	if d.Source == "" || d.ToExchange && d.Destination == "" {
		return errDefaultExchange
	}
	if len(d.Key) > wire.MaxShort {
		return refusal.Invalid.Errorf("a routing key takes at most %d bytes, not %d", wire.MaxShort, len(d.Key))
	}
	return nil
}

// resolveBinding finds the two ends of a binding, and changes nothing.
func (v *VHost) resolveBinding(d BindingDefinition) (b *binding, err error) {
	b = &binding{Binding: route.Binding[destination]{Key: d.Key, Arguments: d.Arguments}}
	b.source, err = v.findExchange(d.Source)
	if err != nil {
		return nil, err
	}
	if d.ToExchange {
		b.Target.exchange, err = v.findExchange(d.Destination)
	} else {
		b.Target.queue, err = v.findQueue(d.Destination)
	}
	if err == nil && v.bindings >= MaxBindings && b.source.outbound[d.identity()] == nil {
		err = refusal.Invalid.Errorf("vhost '%s' has reached its limit of %d bindings", v.name, MaxBindings)
	}
	return b, cmp.Or(err, argument.CheckBinding(b.source.settings.Routing, d.Arguments))
}

func (v *VHost) addBinding(c *change, b *binding) {
	d := b.definition()
	identity := d.identity()
	added := v.insertBinding(identity, b)
	if added && b.Target.stored() {
		fields := d.fields()
		fields["vhost"] = v.name
		c.save(recordBinding, fields, v.name, identity)
	}
}

func (d BindingDefinition) fields() wire.Table {
	return wire.Table{"source": d.Source, "name": d.Destination, "to_exchange": d.ToExchange, "key": d.Key, "arguments": nested(d.Arguments)}
}

func decodeBinding(r record) BindingDefinition {
	return BindingDefinition{
		Source: field[string](r, "source"), Destination: field[string](r, "name"), ToExchange: field[bool](r, "to_exchange"),
		Key: field[string](r, "key"), Arguments: r.nested("arguments"),
	}
}

func (v *VHost) insertBinding(identity string, b *binding) (added bool) {
	if b.source.outbound[identity] != nil {
		return false
	}
	b.source.table.Add(&b.Binding)
	b.source.outbound.add(identity, b)
	b.Target.inbound().add(identity, b)
	v.bindings++
	v.memory.Add(b.cost())
	return true
}

// removeBindings also deletes each auto-delete exchange that it leaves with no binding.
func (v *VHost) removeBindings(c *change, bindings bindingSet) {
	for identity, b := range bindings {
		b.source.table.Remove(&b.Binding)
		delete(b.source.outbound, identity)
		delete(*b.Target.inbound(), identity)
		v.bindings--
		v.memory.Add(-b.cost())
		if b.Target.stored() {
			c.forget(recordBinding, v.name, identity)
		}
		if b.source.AutoDelete && len(b.source.outbound) == 0 {
			v.removeExchange(c, b.source)
		}
	}
}

func (v *VHost) loadBinding(r record) error {
	d := decodeBinding(r)
	b, err := v.resolveBinding(d)
	if err != nil {
		return v.broker.passOver(recordBinding, r, "one of its ends")
	}
	v.insertBinding(d.identity(), b)
	return nil
}
