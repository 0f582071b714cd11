package broker

import (
	"cmp"
	"crypto/rand"
	"maps"
	"slices"
	"sync"
	"unicode/utf8"

	"github.com/runnel/runnel/amqp/internal/memory"
	"github.com/runnel/runnel/amqp/internal/refusal"
	"github.com/runnel/runnel/amqp/internal/wire"
)

// VHostDefinition describes a vhost.
type VHostDefinition struct {
	Name, Description string
	Tags              []string
	// DefaultQueueType is given to a new queue that names none and can have it. It may be empty.
	DefaultQueueType string
	// Protected forbids deleting the vhost. If it is nil, a vhost that exists stays as it is.
	Protected *bool
}

// IsProtected reports whether the vhost may not be deleted.
func (d VHostDefinition) IsProtected() bool { return d.Protected != nil && *d.Protected }

// VHost is a namespace of exchanges, queues and policies.
type VHost struct {
	broker *Broker
	name   string
	// id tells this vhost from an earlier one of its name, whose delayed messages may still wait.
	id string
	// memory counts what the definitions cost beyond the ordinary.
	memory     memory.Definitions
	tokenNames tokenNames
	totals     vhostTotals
	// queueOrder and exchangeOrder have what the tables below have, and change only with them.
	queueOrder, active nameIndex[*Queue]
	exchangeOrder      nameIndex[*Exchange]
	// omitted counts what a draft's tables leave out, which counts against the limits too.
	omitted struct{ queues, exchanges int }

	mu         sync.RWMutex
	definition VHostDefinition
	deleted    bool
	exchanges  map[string]*Exchange
	queues     map[string]*Queue
	bindings   int
	policies   policySet
	repliers   map[string]*replier
}

// Name is the vhost's name.
func (v *VHost) Name() string { return v.name }

// Definition describes the vhost.
func (v *VHost) Definition() VHostDefinition {
	v.mu.RLock()
	defer v.mu.RUnlock()
	return v.definition
}

// VHosts returns all vhosts, by name.
func (b *Broker) VHosts() []*VHost {
	b.mu.RLock()
	defer b.mu.RUnlock()
	return slices.SortedFunc(maps.Values(b.vhosts), func(x, y *VHost) int { return cmp.Compare(x.name, y.name) })
}

// VHost finds a vhost.
func (b *Broker) VHost(name string) (*VHost, error) {
	b.mu.RLock()
	defer b.mu.RUnlock()
	return b.findVHost(name)
}

func (b *Broker) findVHost(name string) (*VHost, error) {
	if v := b.vhosts[name]; v != nil {
		return v, nil
	}
	return nil, refusal.NotFound.Errorf("vhost '%s' not found", name)
}

// PutVHost makes a vhost, or changes its description.
func (b *Broker) PutVHost(definition VHostDefinition) (created bool, err error) {
	if err := definition.check(); err != nil {
		return false, err
	}
	err = b.change(&b.mu, func(c *change) error {
		v := b.vhosts[definition.Name]
		created = v == nil
		if created {
			b.addVHost(c, definition)
			return nil
		}
		v.mu.Lock()
		defer v.mu.Unlock()
		v.define(c, definition)
		return nil
	})
	return created, err
}

// ProtectVHost forbids or allows the deletion of a vhost.
func (b *Broker) ProtectVHost(name string, protected bool) error {
	v, err := b.VHost(name)
	if err != nil {
		return err
	}
	return v.change(func(c *change) error {
		definition := v.definition
		definition.Protected = &protected
		v.define(c, definition)
		return nil
	})
}

func (d VHostDefinition) check() error {
	if !slices.Contains([]string{"", "classic", "quorum", "stream"}, d.DefaultQueueType) {
		return refusal.Invalid.Errorf("invalid default queue type '%s': use classic, quorum or stream", d.DefaultQueueType)
	}
	return checkName("vhost", d.Name)
}

// checkName holds names that arrive over HTTP to what AMQP can carry.
func checkName(kind, name string) error {
	if name == "" || len(name) > wire.MaxShort {
		return refusal.Invalid.Errorf("invalid %s name: it needs 1 to %d bytes, not %d", kind, wire.MaxShort, len(name))
	}
	if !utf8.ValidString(name) {
		return refusal.Invalid.Errorf("invalid %s name: it must be UTF-8, which %.32q is not", kind, name)
	}
	return nil
}

func (b *Broker) addVHost(c *change, definition VHostDefinition) *VHost {
	v := b.newVHost(definition, rand.Text())
	v.define(c, definition)
	return v
}

func (b *Broker) newVHost(definition VHostDefinition, id string) *VHost {
	v := &VHost{
		broker: b, name: definition.Name, id: id, definition: definition,
		exchanges: map[string]*Exchange{}, queues: map[string]*Queue{}, repliers: map[string]*replier{},
	}
	v.addSystemExchanges()
	b.vhosts[v.name] = v
	return v
}

func (v *VHost) define(c *change, d VHostDefinition) {
	d.Protected = cmp.Or(d.Protected, v.definition.Protected)
	v.definition = d
	c.save(recordVHost, wire.Table{
		"name": d.Name, "id": v.id, "description": d.Description, "tags": toArray(d.Tags), "default_queue_type": d.DefaultQueueType,
		"protected": d.IsProtected(),
	}, d.Name)
}

func (b *Broker) loadVHost(r record) {
	b.newVHost(VHostDefinition{
		Name: field[string](r, "name"), Description: field[string](r, "description"),
		Tags: arrayField[string](r, "tags"), DefaultQueueType: field[string](r, "default_queue_type"),
		Protected: new(field[bool](r, "protected")),
	}, field[string](r, "id"))
}

// DeleteVHost deletes a vhost with all that is in it, and closes its connections.
// A vhost that is protected is refused as in use.
func (b *Broker) DeleteVHost(name string) error {
	return b.change(&b.mu, func(c *change) error {
		v, err := b.findVHost(name)
		if err != nil {
			return err
		}
		err = v.empty(c)
		if err != nil {
			return err
		}
		delete(b.vhosts, name)
		c.forget(recordVHost, name)
		for _, user := range b.users {
			if left := user.WithoutTopics(name); left != user || user.Permissions[name] != nil {
				b.putUser(c, left.WithPermission(name, nil))
			}
		}
		b.evict("vhost '"+name+"' is deleted", func(s *Session) bool { return s.vhost == v })
		return nil
	})
}

func (v *VHost) empty(c *change) error {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.definition.IsProtected() {
		return refusal.InUse.Errorf("Refusing to delete virtual host '%s' because it is protected from deletion", v.name)
	}
	v.deleted = true
	for _, q := range v.queues {
		v.removeQueue(c, q)
	}
	for _, e := range v.exchanges {
		v.removeExchange(c, e)
	}
	for _, policy := range v.policies.byName {
		c.forget(recordPolicy, v.name, policy.Name)
	}
	return nil
}

// change changes the vhost's topology, as Broker.change does.
func (v *VHost) change(build func(*change) error) error {
	return v.broker.change(&v.mu, v.ifAlive(build))
}

func (v *VHost) ifAlive(build func(*change) error) func(*change) error {
	return func(c *change) error {
		if v.deleted {
			return refusal.NotFound.Errorf("vhost '%s' not found", v.name)
		}
		return build(c)
	}
}

// label names something in the vhost the way RabbitMQ's errors do.
func (v *VHost) label(kind, name string) string {
	return kind + " '" + name + "' in vhost '" + v.name + "'"
}
