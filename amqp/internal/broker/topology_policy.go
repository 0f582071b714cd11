package broker

import (
	"cmp"
	"slices"
	"strings"
	"sync"

	"github.com/runnel/runnel/amqp/internal/argument"
	"github.com/runnel/runnel/amqp/internal/pattern"
	"github.com/runnel/runnel/amqp/internal/refusal"
	"github.com/runnel/runnel/amqp/internal/wire"
)

// PolicyDefinition describes a policy.
type PolicyDefinition struct {
	Name, Pattern string
	// ApplyTo is "all" if it is empty.
	ApplyTo    string
	Priority   int64
	Definition wire.Table
	// Strict passes over a queue whose type does not support one of the keys, as
	// RabbitMQ does. If it is nil, the policy is as strict as the one that it replaces.
	Strict *bool
}

// Policy gives settings to the queues and exchanges whose names it matches. Only
// the matching one of highest priority applies. It is immutable.
type Policy struct {
	PolicyDefinition
	pattern  pattern.Pattern
	settings argument.Policy
	// unsupported has, by type of queue, a key for which RabbitMQ would pass over the policy.
	unsupported map[argument.QueueType]string
	// warning logs that RabbitMQ would pass over the policy where it applies here.
	warning *sync.Once
}

const exchangesScope = "exchanges"

var (
	policyScopes = []string{"all", "queues", "classic_queues", "quorum_queues", "streams", exchangesScope}
	queueScopes  = map[argument.QueueType]string{argument.Classic: "classic_queues", argument.Quorum: "quorum_queues", argument.Stream: "streams"}
)

// NewPolicy checks a definition.
func NewPolicy(definition PolicyDefinition) (*Policy, error) {
	p, err := parsePolicy(definition)
	return p, cmp.Or(err, argument.CheckConsumerTimeout(definition.Definition))
}

// parsePolicy takes all that an earlier release may have stored.
func parsePolicy(definition PolicyDefinition) (_ *Policy, err error) {
	p := &Policy{PolicyDefinition: definition, warning: new(sync.Once)}
	p.ApplyTo = cmp.Or(p.ApplyTo, "all")
	if !slices.Contains(policyScopes, p.ApplyTo) {
		return nil, refusal.Invalid.Errorf("invalid apply-to '%s': use one of %s", p.ApplyTo, strings.Join(policyScopes, ", "))
	}
	p.pattern, err = pattern.Compile(p.Pattern)
	if err != nil {
		return nil, refusal.Invalid.Errorf("invalid pattern: %v", err)
	}
	p.settings, err = argument.ParsePolicy(p.Definition)
	// RabbitMQ's streams ignore max-length, so a policy written for queues must not trim them.
	p.settings.CountsStreams = p.ApplyTo == queueScopes[argument.Stream]
	p.settings.Strict = p.Strict != nil && *p.Strict
	p.unsupported = map[argument.QueueType]string{}
	for queueType := range queueScopes {
		p.unsupported[queueType] = queueType.UnsupportedPolicyKey(p.Definition)
	}
	return p, cmp.Or(checkName("policy", p.Name), err)
}

// IsStrict reports whether the policy follows RabbitMQ's rules for where it applies.
func (p *Policy) IsStrict() bool { return p.settings.Strict }

// Ignored lists the keys of the definition that have no meaning here.
func (p *Policy) Ignored() []string { return p.settings.Ignored }

// Unknown lists those of them that RabbitMQ does not know either.
func (p *Policy) Unknown() []string { return p.settings.Unknown() }

// matches reports whether the policy is meant for a name in a scope.
func (p *Policy) matches(scope, name string) bool {
	covered := p.ApplyTo == "all" || p.ApplyTo == scope || p.ApplyTo == "queues" && scope != exchangesScope
	return covered && p.pattern.Matches(name)
}

// exchangePolicy returns the policy that applies to an exchange, or nil.
func (v *VHost) exchangePolicy(name string) *Policy {
	return v.policies.first(name, func(p *Policy) bool { return p.matches(exchangesScope, name) })
}

// queuePolicy returns the policy that applies to a queue or a stream, or nil.
func (v *VHost) queuePolicy(q *Queue) *Policy {
	chosen := v.policies.first(q.Name, func(p *Policy) bool {
		return p.matches(queueScopes[q.Type()], q.Name) && (!p.IsStrict() || p.unsupported[q.Type()] == "")
	})
	if chosen != nil && chosen.unsupported[q.Type()] != "" {
		chosen.warning.Do(func() {
			v.broker.logger.Warn("applying a policy that RabbitMQ would pass over, since it is not strict",
				"vhost", v.name, "policy", chosen.Name, "key", chosen.unsupported[q.Type()], "queue", q.Name, "type", string(q.Type()))
		})
	}
	return chosen
}

// Policies returns the vhost's policies, by falling priority.
func (v *VHost) Policies() []*Policy {
	v.mu.RLock()
	all := v.policies.all()
	v.mu.RUnlock()
	slices.SortFunc(all, comparePrecedence)
	return all
}

// Policy finds a policy.
func (v *VHost) Policy(name string) (*Policy, error) {
	v.mu.RLock()
	defer v.mu.RUnlock()
	if p := v.policies.byName[name]; p != nil {
		return p, nil
	}
	return nil, refusal.NotFound.Errorf("no %s", v.label("policy", name))
}

// PutPolicy adds a policy, or replaces the one of its name. It holds everywhere by the time this returns.
func (v *VHost) PutPolicy(policy *Policy) (created bool, err error) {
	err = v.changePolicies(func(c *change) ([]*Policy, error) {
		changed := v.putPolicy(c, policy)
		created = len(changed) == 1
		return changed, nil
	})
	return created, err
}

// DeletePolicy deletes a policy.
func (v *VHost) DeletePolicy(name string) error {
	return v.changePolicies(func(c *change) ([]*Policy, error) {
		dropped := v.policies.remove(name)
		if dropped == nil {
			return nil, refusal.NotFound.Errorf("no %s", v.label("policy", name))
		}
		c.forget(recordPolicy, v.name, name)
		return []*Policy{dropped}, nil
	})
}

// changePolicies is change for a build that returns the policies that it has added and removed.
func (v *VHost) changePolicies(build func(*change) ([]*Policy, error)) error {
	var changed []*Policy
	err := v.broker.apply(&v.mu, v.ifAlive(func(c *change) (err error) {
		changed, err = build(c)
		return err
	}))
	if err != nil {
		return err
	}
	v.applyPolicies(changed)
	return v.broker.awaitChanges()
}

// putPolicy returns the policy, followed by the one that it replaced, if any.
func (v *VHost) putPolicy(c *change, p *Policy) (changed []*Policy) {
	replaced := v.policies.remove(p.Name)
	if replaced != nil && p.Strict == nil {
		inheriting := *p
		inheriting.settings.Strict = replaced.IsStrict()
		p = &inheriting
	}
	v.policies.add(p)
	fields := p.fields()
	fields["vhost"] = v.name
	c.save(recordPolicy, fields, v.name, p.Name)
	if replaced == nil {
		return []*Policy{p}
	}
	return []*Policy{p, replaced}
}

func (p *Policy) fields() wire.Table {
	return wire.Table{
		"name": p.Name, "pattern": p.Pattern, "apply_to": p.ApplyTo, "priority": p.Priority, "definition": nested(p.Definition), "strict": p.IsStrict(),
	}
}

func decodePolicy(r record) (*Policy, error) {
	return parsePolicy(PolicyDefinition{
		Name: field[string](r, "name"), Pattern: field[string](r, "pattern"), ApplyTo: field[string](r, "apply_to"),
		Priority: field[int64](r, "priority"), Definition: r.nested("definition"), Strict: new(field[bool](r, "strict")),
	})
}

// loadPolicy precedes all of the vhost but its system exchanges.
func (v *VHost) loadPolicy(r record) error {
	p, err := decodePolicy(r)
	if err == nil {
		v.policies.add(p)
		v.applyPolicies([]*Policy{p})
	}
	return err
}
