package broker

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/runnel/runnel/amqp/internal/argument"
	"github.com/runnel/runnel/amqp/internal/auth"
	"github.com/runnel/runnel/amqp/internal/memory"
	"github.com/runnel/runnel/amqp/internal/refusal"
	"github.com/runnel/runnel/amqp/internal/route"
	"github.com/runnel/runnel/amqp/internal/wire"
)

// A super stream is a direct exchange whose bindings lead to streams, its
// partitions. It has no record of its own, so one that is declared over AMQP works too.
const (
	superStreamArgument    = "x-super-stream"
	partitionOrderArgument = "x-stream-partition-order"
	// MaxPartitions bounds the one write that makes a super stream.
	MaxPartitions = 10_000
)

// ErrExists is wrapped by the refusal to create what is there already.
var ErrExists = refusal.Invalid.Errorf("exists already")

// SuperStream describes a super stream, with a binding key for each partition.
type SuperStream struct {
	Name                    string
	Partitions, BindingKeys []string
	// Arguments are those of each partition.
	Arguments wire.Table
}

// CreateStream makes a stream. If an equivalent one exists it fails with ErrExists.
func (s *Session) CreateStream(name string, arguments wire.Table) error {
	if err := checkNewName(queueKind, name); err != nil {
		return err
	}
	declared, err := s.DeclareQueue(QueueDefinition{Name: name, Durable: true, Arguments: arguments})
	if err == nil && !declared.Created {
		return s.vhost.errExists(queueKind, name)
	}
	return err
}

// checkNewName refuses the names that a declare would give a meaning of its own.
func checkNewName(kind, name string) error {
	if strings.HasPrefix(name, reservedPrefix) {
		return refusal.Invalid.Errorf("%v", errReservedName(kind, name))
	}
	return checkName(kind, name)
}

func (v *VHost) errExists(kind, name string) error {
	return fmt.Errorf("%s %w", v.label(kind, name), ErrExists)
}

// DeleteStream deletes a stream, which must exist.
func (s *Session) DeleteStream(name string) error {
	if _, err := s.stream(auth.Configure, name); err != nil {
		return err
	}
	_, err := s.DeleteQueue(name, Conditions{})
	return err
}

func (d *SuperStream) check() error {
	switch count := len(d.Partitions); {
	case count == 0 || count > MaxPartitions:
		return refusal.Invalid.Errorf("a super stream takes 1 to %d partitions, not %d", MaxPartitions, count)
	case count != len(d.BindingKeys):
		return refusal.Invalid.Errorf("%d partitions need as many binding keys, not %d", count, len(d.BindingKeys))
	case count != len(slices.Compact(slices.Sorted(slices.Values(d.Partitions)))):
		return refusal.Invalid.Errorf("two partitions have the same name")
	}
	err := checkNewName(exchangeKind, d.Name)
	for index, name := range d.Partitions {
		err = cmp.Or(err, checkNewName(queueKind, name), d.binding(index).check())
	}
	return err
}

func (d *SuperStream) binding(index int) BindingDefinition {
	order := wire.Table{partitionOrderArgument: int64(index)}
	return BindingDefinition{Source: d.Name, Destination: d.Partitions[index], Key: d.BindingKeys[index], Arguments: order}
}

// requireSuperStream asks for the rights to declare and bind all of its parts.
func (s *Session) requireSuperStream(name string, partitions []string) error {
	err := cmp.Or(s.require(auth.Configure, exchangeKind, name), s.require(auth.Read, exchangeKind, name))
	for _, partition := range partitions {
		err = cmp.Or(err, s.require(auth.Configure, queueKind, partition), s.require(auth.Write, queueKind, partition))
	}
	return err
}

// CreateSuperStream makes all of a super stream or none. If any part exists it fails with ErrExists.
func (s *Session) CreateSuperStream(d SuperStream) error {
	if err := d.check(); err != nil {
		return err
	}
	if err := s.requireSuperStream(d.Name, d.Partitions); err != nil {
		return err
	}
	v := s.vhost
	return v.change(func(c *change) error {
		exchange := ExchangeDefinition{Name: d.Name, Type: route.Direct, Durable: true, Arguments: wire.Table{superStreamArgument: true}}
		if v.exchanges[d.Name] != nil {
			return v.errExists(exchangeKind, d.Name)
		}
		routing, _, err := v.checkExchange(exchange)
		if err != nil {
			return err
		}
		settings, err := v.checkPartitions(&d)
		if err != nil {
			return err
		}
		v.addExchange(c, exchange, routing)
		for index, name := range d.Partitions {
			q := v.addQueue(c, QueueDefinition{Name: name, Durable: true, Arguments: d.Arguments}, settings)
			each := d.binding(index)
			v.addBinding(c, &binding{
				source:  v.exchanges[d.Name],
				Binding: route.Binding[destination]{Key: each.Key, Arguments: each.Arguments, Target: destination{queue: q}},
			})
		}
		return nil
	})
}

func (v *VHost) checkPartitions(d *SuperStream) (settings *declaration, err error) {
	for _, name := range d.Partitions {
		if v.queues[name] != nil {
			return settings, v.errExists(queueKind, name)
		}
		settings, err = v.checkQueue(&QueueDefinition{Name: name, Durable: true, Arguments: d.Arguments}, false)
		if err != nil {
			return settings, err
		}
	}
	count := len(d.Partitions)
	if len(v.queues)+count > MaxQueues || v.bindings+count > MaxBindings {
		return settings, refusal.Invalid.Errorf("vhost '%s' has no room for %d more streams and bindings", v.name, count)
	}
	return settings, v.checkRoom(int64(count) * memory.QueueCost(d.Arguments, 0))
}

// DeleteSuperStream deletes a super stream's exchange and its partitions.
func (s *Session) DeleteSuperStream(name string) error {
	v := s.vhost
	return v.change(func(c *change) error {
		partitions, missing := v.partitions(name)
		if err := cmp.Or(s.requireSuperStream(name, partitions), missing); err != nil {
			return err
		}
		e := v.exchanges[name]
		if e.System() {
			return refusal.Forbidden.Errorf("deletion of system %s not allowed", v.label(exchangeKind, name))
		}
		v.removeExchange(c, e)
		for _, partition := range partitions {
			if q := v.queues[partition]; q != nil { // one may be bound twice
				v.removeQueue(c, q)
			}
		}
		return nil
	})
}

// Partitions returns the names of a super stream's partitions, in order.
func (v *VHost) Partitions(name string) ([]string, error) {
	v.mu.RLock()
	defer v.mu.RUnlock()
	return v.partitions(name)
}

func (v *VHost) partitions(name string) (names []string, err error) {
	e, err := v.findExchange(name)
	if err != nil {
		return nil, err
	}
	bindings := slices.DeleteFunc(slices.Collect(maps.Values(e.outbound)), func(b *binding) bool {
		return b.Target.queue == nil || !b.Target.queue.IsStream()
	})
	slices.SortFunc(bindings, func(x, y *binding) int {
		return cmp.Or(cmp.Compare(x.partitionOrder(), y.partitionOrder()), cmp.Compare(x.Target.queue.Name, y.Target.queue.Name))
	})
	for _, b := range bindings {
		names = append(names, b.Target.queue.Name)
	}
	return names, nil
}

// partitionOrder puts a binding that gives none after those that do.
func (b *binding) partitionOrder() int64 {
	if order, ok := argument.Integer(b.Arguments[partitionOrderArgument]); ok {
		return order
	}
	return math.MaxInt64
}

// Route returns the names of the streams that an exchange sends a routing key to.
func (v *VHost) Route(exchange, key string) (names []string, err error) {
	e, err := v.Exchange(exchange)
	if err != nil || len(key) > wire.MaxShort {
		return nil, err
	}
	var r router
	r.route(v, e, &Message{Envelope: wire.NewEnvelope(exchange, key, wire.Properties(wire.NoProperties))})
	for _, q := range r.queues {
		if q.IsStream() {
			names = append(names, q.Name)
		}
	}
	return names, nil
}
