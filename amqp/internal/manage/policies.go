package manage

import (
	"cmp"

	"github.com/runnel/runnel/amqp/internal/broker"
	"github.com/runnel/runnel/amqp/internal/refusal"
	"github.com/runnel/runnel/amqp/internal/wire"
)

type policyView struct {
	VHost      string  `json:"vhost,omitempty"`
	Name       string  `json:"name"`
	Pattern    *string `json:"pattern"`
	ApplyTo    string  `json:"apply-to"`
	Definition table   `json:"definition"`
	Priority   integer `json:"priority"`
	// Strict is shown only if it is true.
	Strict *flag `json:"strict,omitempty"`
	// These spellings are read too, or a policy meant for some queues would trim every stream.
	SnakeApplyTo string `json:"apply_to,omitempty"`
	CamelApplyTo string `json:"applyTo,omitempty"`
}

func describePolicies(v *broker.VHost) (views []policyView) {
	for _, p := range v.Policies() {
		views = append(views, describePolicy(v, p))
	}
	return views
}

func describePolicy(v *broker.VHost, p *broker.Policy) policyView {
	view := policyView{
		VHost: v.Name(), Name: p.Name, Pattern: &p.Pattern, ApplyTo: p.ApplyTo, Definition: table(p.Definition), Priority: integer(p.Priority),
	}
	if p.IsStrict() {
		view.Strict = new(flag(true))
	}
	return view
}

func (p policyView) parse() (*broker.Policy, error) {
	if p.Pattern == nil || len(p.Definition) == 0 {
		return nil, refusal.Invalid.Errorf(`a policy needs a pattern and a definition, as in {"pattern": "^room", "definition": {"max-age": "7D"}}`)
	}
	return broker.NewPolicy(broker.PolicyDefinition{
		Name: p.Name, Pattern: *p.Pattern, ApplyTo: cmp.Or(p.ApplyTo, p.SnakeApplyTo, p.CamelApplyTo),
		Priority: int64(p.Priority), Definition: wire.Table(p.Definition), Strict: (*bool)(p.Strict),
	})
}

func policyName(p *broker.Policy) *string {
	if p == nil {
		return nil
	}
	return &p.Name
}

func (r *request) listPolicies() error {
	views, err := gather(r, describePolicies)
	if err != nil {
		return err
	}
	return list(r, views, func(p policyView) string { return p.Name })
}

func (r *request) getPolicy() error {
	v, err := r.vhost()
	if err != nil {
		return err
	}
	p, err := v.Policy(r.path["name"])
	if err != nil {
		return err
	}
	return r.show(describePolicy(v, p))
}

func (r *request) putPolicy() error {
	v, err := r.vhost()
	if err != nil {
		return err
	}
	var body policyView
	if err := r.decode(&body); err != nil {
		return err
	}
	body.Name = r.path["name"]
	policy, err := body.parse()
	if err != nil {
		return err
	}
	if unknown := policy.Unknown(); len(unknown) > 0 {
		return refusal.Invalid.Errorf("unknown policy key '%s'; a stream takes max-age, max-length-bytes, max-length and dedupe-window, and a queue its arguments without x-", unknown[0])
	}
	return r.changed(v.PutPolicy(policy))
}

func (r *request) deletePolicy() error {
	v, err := r.vhost()
	if err != nil {
		return err
	}
	return r.done(v.DeletePolicy(r.path["name"]))
}
