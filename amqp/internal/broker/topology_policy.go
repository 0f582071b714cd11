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
	for _, p := range v.policies {
		if p.matches(exchangesScope, name) {
			return p
		}
	}
	return nil
}

// queuePolicy returns the policy that applies to a queue or a stream, or nil.
func (v *VHost) queuePolicy(q *Queue) *Policy {
	for _, p := range v.policies {
		if !p.matches(queueScopes[q.Type()], q.Name) {
			continue
		}
		key := q.Type().UnsupportedPolicyKey(p.Definition)
		if key == "" {
			return p
		}
		if !p.IsStrict() {
			p.warning.Do(func() {
				v.broker.logger.Warn("applying a policy that RabbitMQ would pass over, since it is not strict",
					"vhost", v.name, "policy", p.Name, "key", key, "queue", q.Name, "type", string(q.Type()))
			})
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
		dropped := v.dropPolicy(name)
		if dropped == nil {
			return refusal.NotFound.Errorf("no %s", v.label("policy", name))
		}
		c.forget(recordPolicy, v.name, name)
		c.then(v.applyPolicies)
		return nil
	})
}

func (v *VHost) putPolicy(c *change, p *Policy) (created bool) {
	replaced := v.dropPolicy(p.Name)
	if replaced != nil && p.Strict == nil {
		inheriting := *p
		inheriting.settings.Strict = replaced.IsStrict()
		p = &inheriting
	}
	v.insertPolicy(p)
	c.save(recordPolicy, wire.Table{
		"vhost": v.name, "name": p.Name, "pattern": p.Pattern, "apply_to": p.ApplyTo, "priority": p.Priority, "definition": nested(p.Definition),
		"strict": p.IsStrict(),
	}, v.name, p.Name)
	return replaced == nil
}

// dropPolicy returns the policy that it removed, or nil.
func (v *VHost) dropPolicy(name string) *Policy {
	index := slices.IndexFunc(v.policies, func(p *Policy) bool { return p.Name == name })
	if index < 0 {
		return nil
	}
	dropped := v.policies[index]
	v.policies = slices.Delete(v.policies, index, index+1)
	return dropped
}

func (v *VHost) insertPolicy(p *Policy) {
	v.policies = append(v.policies, p)
	slices.SortFunc(v.policies, func(x, y *Policy) int {
		return cmp.Or(cmp.Compare(y.Priority, x.Priority), cmp.Compare(x.Name, y.Name))
	})
}

func (v *VHost) applyPolicies() {
	for _, e := range v.exchanges {
		e.policy.Store(v.exchangePolicy(e.Name))
	}
	for _, q := range v.queues {
		changed := q.choosePolicy()
		if changed {
			q.enforce()
		}
	}
}

func (v *VHost) loadPolicy(r record) error {
	p, err := parsePolicy(PolicyDefinition{
		Name: field[string](r, "name"), Pattern: field[string](r, "pattern"), ApplyTo: field[string](r, "apply_to"),
		Priority: field[int64](r, "priority"), Definition: r.nested("definition"), Strict: new(field[bool](r, "strict")),
	})
	if err == nil {
		v.insertPolicy(p)
		v.applyPolicies()
	}
	return err
}
