package sql

import "github.com/runnel/runnel/filter"

// A truth is a value of three-valued logic. In this order, AND is the minimum,
// OR is the maximum and NOT changes the sign.
type truth int8

const (
	no truth = iota - 1
	unknown
	yes
)

func truthOf(holds bool) truth {
	if holds {
		return yes
	}
	return no
}

// A scope is what a tree is evaluated against. It is passed by value, so that
// evaluation neither allocates nor shares state.
type scope struct {
	message filter.Fields
	// term is the value of TAGS or KEYS that is being tried.
	term []byte
}

// A condition is a node that yields a truth.
type condition interface {
	test(s scope) truth
}

type and []condition

func (a and) test(s scope) truth {
	result := yes
	for _, c := range a {
		result = min(result, c.test(s))
		if result == no {
			break
		}
	}
	return result
}

type or []condition

func (o or) test(s scope) truth {
	result := no
	for _, c := range o {
		result = max(result, c.test(s))
		if result == yes {
			break
		}
	}
	return result
}

type not struct{ negated condition }

func (n not) test(s scope) truth { return -n.negated.test(s) }

// anyTerm is a test on TAGS or KEYS: true if any one of the values passes.
type anyTerm struct {
	kind   filter.Kind
	each   condition
	ifNone truth
}

func (a *anyTerm) test(s scope) truth { return a.over(s.message.Terms(a.kind), s) }

func (a *anyTerm) over(terms [][]byte, s scope) truth {
	if len(terms) == 0 {
		return a.ifNone
	}
	result := no
	for _, s.term = range terms {
		result = max(result, a.each.test(s))
		if result == yes {
			break
		}
	}
	return result
}

// noTerm is a negated test on TAGS or KEYS: true if none of the values passes
// the plain one. A value that cannot be converted does not pass, so only having
// no values, or nothing to compare them with, leaves it unknown.
type noTerm struct {
	plain    *anyTerm
	operands []operand
}

func (n *noTerm) test(s scope) truth {
	terms := s.message.Terms(n.plain.kind)
	result := -n.plain.over(terms, s)
	if result != unknown || len(terms) == 0 {
		return result
	}
	for _, o := range n.operands {
		if v := o.value(s); v.Type == filter.Missing || v.Type == filter.Opaque {
			return unknown
		}
	}
	return yes
}
