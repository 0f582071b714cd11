package broker

import (
	"cmp"
	"fmt"
	"maps"

	"github.com/runnel/runnel/amqp/internal/auth"
	"github.com/runnel/runnel/amqp/internal/memory"
	"github.com/runnel/runnel/amqp/internal/refusal"
)

// Definitions are topology and access, to be imported together.
type Definitions struct {
	// ClusterName is left as it is if this is empty.
	ClusterName string
	VHosts      []VHostDefinition
	// Users give a password and tags. Permissions that a user already has are kept.
	Users       []auth.User
	Grants      []Grant
	TopicGrants []TopicGrant
	// Topologies are by vhost, which must exist or be among VHosts.
	Topologies map[string]*Topology
}

// Grant is a user's permission in a vhost.
type Grant struct {
	User, VHost string
	Permission  *auth.Permission
}

// TopicGrant is a user's topic permission for an exchange.
type TopicGrant struct {
	User       string
	Exchange   auth.Topic
	Permission *auth.TopicPermission
}

// Topology is what one vhost is to have.
type Topology struct {
	Policies  []*Policy
	Exchanges []ExchangeDefinition
	Queues    []QueueDefinition
	Patches   []StreamPatch
	Bindings  []BindingDefinition
}

// Import adds all of the definitions, in one batch, or none. Vhosts, users,
// permissions and policies replace those of the same names; an exchange or a
// queue that exists must mean the same. It checks no permission.
func (b *Broker) Import(d Definitions) error {
	if err := checkClusterName(d.ClusterName); err != nil {
		return err
	}
	return b.change(&wholeLock{broker: b}, func(c *change) error {
		plans, err := b.validate(d)
		if err == nil {
			b.define(c, d, plans)
		}
		return err
	})
}

// plan is the steps that give a vhost what it lacks. They have been checked, and cannot fail.
type plan []func(*VHost, *change)

// validate makes every check of an import, on copies of the vhosts.
func (b *Broker) validate(d Definitions) (plans map[string]plan, err error) {
	vhosts, users := map[string]*VHost{}, map[string]bool{}
	for name, v := range b.vhosts {
		vhosts[name] = v.clone()
	}
	for _, definition := range d.VHosts {
		if err := definition.check(); err != nil {
			return nil, fmt.Errorf("vhost '%.255s': %w", definition.Name, err)
		}
		if vhosts[definition.Name] == nil {
			vhosts[definition.Name] = &VHost{broker: b, name: definition.Name, exchanges: map[string]*Exchange{}, queues: map[string]*Queue{}}
			vhosts[definition.Name].addSystemExchanges()
		}
		vhosts[definition.Name].definition = definition
	}
	for _, user := range d.Users {
		if err := checkName("user", user.Name); err != nil {
			return nil, err
		}
		users[user.Name] = true
	}
	for _, grant := range d.Grants {
		if !users[grant.User] && b.users[grant.User] == nil || vhosts[grant.VHost] == nil {
			return nil, refusal.Invalid.Errorf("a permission names user '%s' and vhost '%s', which do not both exist", grant.User, grant.VHost)
		}
	}
	for _, grant := range d.TopicGrants {
		if vhost := grant.Exchange.VHost; !users[grant.User] && b.users[grant.User] == nil || vhosts[vhost] == nil {
			return nil, refusal.Invalid.Errorf("a topic permission names user '%s' and vhost '%s', which do not both exist", grant.User, vhost)
		}
		if err := checkName(exchangeKind, grant.Exchange.Exchange); err != nil {
			return nil, fmt.Errorf("a topic permission of user '%s': %w", grant.User, err)
		}
	}
	plans = map[string]plan{}
	for name, topology := range d.Topologies {
		if vhosts[name] == nil {
			return nil, refusal.Invalid.Errorf("vhost '%s' not found: define it too", name)
		}
		plans[name], err = vhosts[name].validate(topology)
		if err != nil {
			return nil, err
		}
	}
	return plans, nil
}

// clone returns a copy that is good only for checks.
func (v *VHost) clone() *VHost {
	copied := &VHost{
		broker: v.broker, name: v.name, definition: v.definition, bindings: v.bindings,
		exchanges: maps.Clone(v.exchanges), queues: maps.Clone(v.queues),
	}
	copied.memory.Add(v.memory.Bytes())
	return copied
}

func (v *VHost) validate(t *Topology) (steps plan, err error) {
	for _, policy := range t.Policies {
		steps = append(steps, func(v *VHost, c *change) { v.putPolicy(c, policy) })
	}
	steps = append(steps, func(v *VHost, c *change) { c.then(v.applyPolicies) })
	for _, d := range t.Exchanges {
		if settings, exists, err := v.checkExchange(d); err != nil {
			return nil, fmt.Errorf("%s: %w", v.label(exchangeKind, d.Name), err)
		} else if !exists {
			v.insertExchange(d, settings)
			steps = append(steps, func(v *VHost, c *change) { v.addExchange(c, d, settings) })
		}
	}
	for _, d := range t.Queues {
		if settings, err := v.checkQueue(&d, false); err != nil {
			return nil, fmt.Errorf("%s: %w", v.label(queueKind, d.Name), err)
		} else if v.queues[d.Name] == nil {
			v.queues[d.Name] = &Queue{QueueDefinition: d, declared: settings}
			v.memory.Add(memory.QueueCost(d.Arguments, settings.MaxPriority))
			steps = append(steps, func(v *VHost, c *change) { v.addQueue(c, d, settings) })
		}
	}
	for _, patch := range t.Patches {
		if err := v.checkPatch(patch); err != nil {
			return nil, fmt.Errorf("%s: %w", v.label(queueKind, patch.Stream), err)
		}
		steps = append(steps, func(v *VHost, c *change) { v.patchStream(c, patch) })
	}
	for _, d := range t.Bindings {
		if err := cmp.Or(d.check(), v.validateBinding(d)); err != nil {
			return nil, fmt.Errorf("the binding from '%s' to '%s' in vhost '%s': %w", d.Source, d.Destination, v.name, err)
		}
		steps = append(steps, func(v *VHost, c *change) {
			b, _ := v.resolveBinding(d) // as it did in the copy
			v.addBinding(c, b)
		})
	}
	return steps, nil
}

// validateBinding only counts, since the copy shares its exchanges with the vhost.
func (v *VHost) validateBinding(d BindingDefinition) error {
	b, err := v.resolveBinding(d)
	if err != nil || b.source.outbound[d.identity()] != nil {
		return err
	}
	err = v.checkRoom(b.cost())
	v.bindings++
	v.memory.Add(b.cost())
	return err
}

// define carries out what has been validated.
func (b *Broker) define(c *change, d Definitions, plans map[string]plan) {
	if d.ClusterName != "" {
		b.nameCluster(c, d.ClusterName)
	}
	for _, definition := range d.VHosts {
		if v := b.vhosts[definition.Name]; v != nil {
			v.define(c, definition)
		} else {
			b.addVHost(c, definition)
		}
	}
	for _, user := range d.Users {
		user.Permissions, user.Topics = nil, nil
		if old := b.users[user.Name]; old != nil {
			user.Permissions, user.Topics = old.Permissions, old.Topics
		}
		b.putUser(c, &user)
	}
	for _, grant := range d.Grants {
		b.putUser(c, b.users[grant.User].WithPermission(grant.VHost, grant.Permission))
	}
	for _, grant := range d.TopicGrants {
		b.putUser(c, b.users[grant.User].WithTopicPermission(grant.Exchange, grant.Permission))
	}
	for name, steps := range plans {
		for _, step := range steps {
			step(b.vhosts[name], c)
		}
	}
}

// wholeLock is Broker.mu and every VHost.mu. Nothing else holds two of the latter.
type wholeLock struct {
	broker *Broker
	held   []*VHost
}

func (l *wholeLock) Lock() {
	l.broker.mu.Lock()
	for _, v := range l.broker.vhosts {
		v.mu.Lock()
		l.held = append(l.held, v)
	}
}

func (l *wholeLock) Unlock() {
	for _, v := range l.held {
		v.mu.Unlock()
	}
	l.broker.mu.Unlock()
}
