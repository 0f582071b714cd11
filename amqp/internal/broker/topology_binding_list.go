package broker

import (
	"cmp"
	"maps"
	"slices"
)

// These leave out the bindings that the default exchange implies, and give the
// rest by source, destination and key.

// Bindings returns the vhost's bindings.
func (v *VHost) Bindings() []BindingDefinition { return slices.Collect(v.AllBindings) }

// AllBindings yields the vhost's bindings, reading those of one exchange at a time.
func (v *VHost) AllBindings(yield func(BindingDefinition) bool) {
	for e := range v.ExchangeSnapshot().All {
		for _, d := range v.listBindings(&e.outbound) {
			if !yield(d) {
				return
			}
		}
	}
}

// BindingCount is how many bindings the vhost has.
func (v *VHost) BindingCount() int {
	v.mu.RLock()
	defer v.mu.RUnlock()
	return v.bindings
}

// BindingsFrom returns the bindings from an exchange, if it exists.
func (v *VHost) BindingsFrom(exchange string) []BindingDefinition {
	e, err := v.Exchange(exchange)
	if err != nil {
		return nil
	}
	return v.listBindings(&e.outbound)
}

// BindingsToExchange returns the bindings to an exchange, if it exists.
func (v *VHost) BindingsToExchange(name string) []BindingDefinition {
	e, err := v.Exchange(name)
	if err != nil {
		return nil
	}
	return v.listBindings(&e.inbound)
}

// Bindings returns the bindings to the queue.
func (q *Queue) Bindings() []BindingDefinition { return q.vhost.listBindings(&q.inbound) }

func (v *VHost) listBindings(set *bindingSet) []BindingDefinition {
	v.mu.RLock()
	bindings := slices.AppendSeq(make([]*binding, 0, len(*set)), maps.Values(*set))
	v.mu.RUnlock()
	all := make([]BindingDefinition, len(bindings))
	for index, b := range bindings {
		all[index] = b.definition()
	}
	slices.SortFunc(all, func(x, y BindingDefinition) int {
		if order := cmp.Or(cmp.Compare(x.Source, y.Source), cmp.Compare(x.Destination, y.Destination), cmp.Compare(x.Key, y.Key)); order != 0 {
			return order
		}
		return cmp.Compare(x.identity(), y.identity())
	})
	return all
}
