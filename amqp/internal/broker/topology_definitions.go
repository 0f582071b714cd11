package broker

import (
	"cmp"
	"fmt"
	"strings"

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

// validate makes every check of an import, on drafts of the vhosts. The caller holds Broker.importing.
func (b *Broker) validate(d Definitions) (map[string]*plan, error) {
	vhosts, users := map[string]*VHost{}, map[string]bool{}
	for name, v := range b.vhosts {
		vhosts[name] = v.draft(d.Topologies[name])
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
	plans := map[string]*plan{}
	for name, topology := range d.Topologies {
		if vhosts[name] == nil {
			return nil, refusal.Invalid.Errorf("vhost '%s' not found: define it too", name)
		}
		plans[name] = new(plan)
		if err := vhosts[name].validate(topology, plans[name]); err != nil {
			return nil, err
		}
	}
	return plans, nil
}

// draft returns a copy that is good only for checking the topology, which may be
// nil. Its tables have only the names that the checks will look up.
func (v *VHost) draft(t *Topology) *VHost {
	copied := &VHost{
		broker: v.broker, name: v.name, definition: v.definition, bindings: v.bindings,
		exchanges: map[string]*Exchange{}, queues: map[string]*Queue{},
	}
	copied.memory.Add(v.memory.Bytes())
	if t == nil {
		return copied
	}
	for _, d := range t.Exchanges {
		copyEntry(copied.exchanges, v.exchanges, d.Name)
	}
	for _, d := range t.Queues {
		copyEntry(copied.queues, v.queues, d.Name)
		for index := range len(d.Name) {
			if strings.HasPrefix(d.Name[index:], deadInfix) {
				copyEntry(copied.queues, v.queues, d.Name[:index])
			}
		}
	}
	for _, patch := range t.Patches {
		copyEntry(copied.queues, v.queues, patch.Stream)
	}
	for _, d := range t.Bindings {
		copyEntry(copied.exchanges, v.exchanges, d.Source)
		copyEntry(copied.exchanges, v.exchanges, d.Destination)
		copyEntry(copied.queues, v.queues, d.Destination)
	}
	copied.omitted = v.omitted
	copied.omitted.queues += len(v.queues) - len(copied.queues)
	copied.omitted.exchanges += len(v.exchanges) - len(copied.exchanges)
	return copied
}

func copyEntry[Item any](to, from map[string]*Item, name string) {
	if item := from[name]; item != nil {
		to[name] = item
	}
}

// validate checks a topology on a draft, and adds to the plan what the vhost lacks.
func (v *VHost) validate(t *Topology, p *plan) error {
	var steps []func(*VHost, *change)
	for _, policy := range t.Policies {
		steps = append(steps, func(v *VHost, c *change) { p.policies = append(p.policies, v.putPolicy(c, policy)...) })
	}
	for _, d := range t.Exchanges {
		if settings, exists, err := v.checkExchange(d); err != nil {
			return fmt.Errorf("%s: %w", v.label(exchangeKind, d.Name), err)
		} else if !exists {
			v.insertExchange(d, settings)
			steps = append(steps, func(v *VHost, c *change) { v.addExchange(c, d, settings) })
		}
	}
	for _, d := range t.Queues {
		if settings, err := v.checkQueue(&d, false); err != nil {
			return fmt.Errorf("%s: %w", v.label(queueKind, d.Name), err)
		} else if v.queues[d.Name] == nil {
			d.Arguments = settings.arguments
			v.queues[d.Name] = &Queue{QueueDefinition: d, declared: settings}
			v.memory.Add(memory.QueueCost(d.Arguments, settings.MaxPriority))
			steps = append(steps, func(v *VHost, c *change) { v.addQueue(c, d, settings) })
		}
	}
	for _, patch := range t.Patches {
		if err := v.checkPatch(patch); err != nil {
			return fmt.Errorf("%s: %w", v.label(queueKind, patch.Stream), err)
		}
		steps = append(steps, func(v *VHost, c *change) { v.patchStream(c, patch) })
	}
	for _, d := range t.Bindings {
		if err := cmp.Or(d.check(), v.validateBinding(d)); err != nil {
			return fmt.Errorf("the binding from '%s' to '%s' in vhost '%s': %w", d.Source, d.Destination, v.name, err)
		}
		steps = append(steps, func(v *VHost, c *change) {
			b, _ := v.resolveBinding(d) // as it did in the copy
			v.addBinding(c, b)
		})
	}
	p.steps = steps
	return nil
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

// defineAccess carries out all that has been validated but the topologies.
func (b *Broker) defineAccess(c *change, d Definitions) {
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
}
