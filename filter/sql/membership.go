package sql

import "github.com/runnel/runnel/filter"

// A membership is IN: the OR of the subject's equality with each item.
type membership struct {
	subject operand
	items   []operand
	// One of these indexes the items if all are constants of its type, so that
	// a long list costs no more than a short one.
	texts    map[string]bool
	integers map[int64]bool
}

func newMembership(subject operand, items []operand) *membership {
	return &membership{
		subject:  subject,
		items:    items,
		texts:    indexConstants(items, filter.Text, func(v filter.Value) string { return string(v.Text) }),
		integers: indexConstants(items, filter.Integer, func(v filter.Value) int64 { return v.Integer }),
	}
}

// indexConstants returns nil unless every item is a constant of the type.
func indexConstants[Key comparable](items []operand, want filter.Type, key func(filter.Value) Key) map[Key]bool {
	index := map[Key]bool{}
	for _, item := range items {
		v, ok := constantOfType(item, want)
		if !ok {
			return nil
		}
		index[key(v)] = true
	}
	return index
}

func (m *membership) test(s scope) truth {
	subject := m.subject.value(s)
	switch {
	case subject.Type == filter.Missing:
		return unknown
	case m.texts != nil && subject.Type == filter.Text:
		return truthOf(m.texts[string(subject.Text)])
	case m.integers != nil:
		n := numberOf(&subject)
		if n.kind == filter.Missing {
			return unknown
		}
		if n.kind == filter.Integer {
			return truthOf(m.integers[n.integer])
		}
	}
	result := no
	for _, item := range m.items {
		v := item.value(s)
		result = max(result, relate(&subject, equal, &v))
		if result == yes {
			break
		}
	}
	return result
}
