package broker

import (
	"cmp"
	"slices"
	"strings"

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
}

// Policy gives settings to the queues and exchanges whose names it matches. Only
// the matching one of highest priority applies. It is immutable.
type Policy struct {
	PolicyDefinition
	pattern  pattern.Pattern
	settings argument.Policy
}

const exchangesScope = "exchanges"

var (
	policyScopes = []string{"all", "queues", "classic_queues", "quorum_queues", "streams", exchangesScope}
	queueScopes  = map[argument.QueueType]string{argument.Classic: "classic_queues", argument.Quorum: "quorum_queues", argument.Stream: "streams"}
)

// NewPolicy checks a definition.
func NewPolicy(definition PolicyDefinition) (_ *Policy, err error) {
	p := &Policy{PolicyDefinition: definition}
	if p.ApplyTo = cmp.Or(p.ApplyTo, "all"); !slices.Contains(policyScopes, p.ApplyTo) {
		return nil, refusal.Invalid.Errorf("invalid apply-to '%s': use one of %s", p.ApplyTo, strings.Join(policyScopes, ", "))
	}
	p.pattern, err = pattern.Compile(p.Pattern)
	if err != nil {
		return nil, refusal.Invalid.Errorf("invalid pattern: %v", err)
	}
	p.settings, err = argument.ParsePolicy(p.Definition)
	// RabbitMQ's streams ignore max-length, so a policy written for queues must not trim them.
	p.settings.CountsStreams = p.ApplyTo == queueScopes[argument.Stream]
	return p, cmp.Or(checkName("policy", p.Name), err)
}

// Ignored lists the keys of the definition that have no meaning here.
func (p *Policy) Ignored() []string { return p.settings.Ignored }

// Unknown lists those of them that RabbitMQ does not know either.
func (p *Policy) Unknown() []string { return p.settings.Unknown() }

// policyFor returns the policy that applies to a name in a scope, or nil.
func (v *VHost) policyFor(scope, name string) *Policy {
	for _, p := range v.policies {
		covered := p.ApplyTo == "all" || p.ApplyTo == scope || p.ApplyTo == "queues" && scope != exchangesScope
		if covered && p.pattern.Matches(name) {
			return p
		}
	}
	return nil
}

// Policies returns the vhost's policies, by falling priority.
func (v *VHost) Policies() []*Policy {
	v.mu.RLock()
	defer v.mu.RUnlock()
	return slices.Clone(v.policies)
}

// PutPolicy adds a policy, or replaces the one of its name. It holds at once.
func (v *VHost) PutPolicy(policy *Policy) (created bool, err error) {
	err = v.change(func(c *change) error {
		created = v.putPolicy(c, policy)
		c.then(v.applyPolicies)
		return nil
	})
	return created, err
}

// DeletePolicy deletes a policy.
func (v *VHost) DeletePolicy(name string) error {
	return v.change(func(c *change) error {
		if !v.dropPolicy(name) {
			return refusal.NotFound.Errorf("no %s", v.label("policy", name))
		}
		c.forget(recordPolicy, v.name, name)
		c.then(v.applyPolicies)
		return nil
	})
}

func (v *VHost) putPolicy(c *change, p *Policy) (created bool) {
	created = !v.dropPolicy(p.Name)
	v.insertPolicy(p)
	c.save(recordPolicy, wire.Table{
		"vhost": v.name, "name": p.Name, "pattern": p.Pattern, "apply_to": p.ApplyTo, "priority": p.Priority, "definition": nested(p.Definition),
	}, v.name, p.Name)
	return created
}

func (v *VHost) dropPolicy(name string) (found bool) {
	before := len(v.policies)
	v.policies = slices.DeleteFunc(v.policies, func(p *Policy) bool { return p.Name == name })
	return len(v.policies) < before
}

func (v *VHost) insertPolicy(p *Policy) {
	v.policies = append(v.policies, p)
	slices.SortFunc(v.policies, func(x, y *Policy) int {
		return cmp.Or(cmp.Compare(y.Priority, x.Priority), cmp.Compare(x.Name, y.Name))
	})
}

func (v *VHost) applyPolicies() {
	for _, e := range v.exchanges {
		e.policy.Store(v.policyFor(exchangesScope, e.Name))
	}
	for _, q := range v.queues {
		if q.choosePolicy() {
			q.enforce()
		}
	}
}

func (v *VHost) loadPolicy(r record) error {
	p, err := NewPolicy(PolicyDefinition{
		Name: field[string](r, "name"), Pattern: field[string](r, "pattern"), ApplyTo: field[string](r, "apply_to"),
		Priority: field[int64](r, "priority"), Definition: r.nested("definition"),
	})
	if err == nil {
		v.insertPolicy(p)
		v.applyPolicies()
	}
	return err
}
