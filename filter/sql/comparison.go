package sql

import "github.com/runnel/runnel/filter"

// A comparison is = < <= > or >= between any two operands.
type comparison struct {
	left     operand
	relation order
	right    operand
}

// newComparison puts a constant on the right, and gives the commonest shapes a
// node that saves two indirect calls and the copies of their values.
func newComparison(left operand, relation order, right operand) condition {
	if _, ok := left.(*constant); ok {
		left, relation, right = right, relation.mirrored(), left
	}
	name, isHeader := left.(header)
	_, isTerm := left.(currentTerm)
	if literal, ok := right.(*constant); ok {
		equalsText := literal.Type == filter.Text && relation == equal
		switch {
		case isTerm && equalsText:
			return termEqualsText(literal.Text)
		case isHeader && equalsText:
			return &headerEqualsText{string(name), literal.Value}
		case isHeader && (literal.Type == filter.Integer || literal.Type == filter.Float):
			return &headerAgainstNumber{string(name), relation, numberOf(&literal.Value)}
		}
	}
	return &comparison{left, relation, right}
}

func (c *comparison) test(s scope) truth {
	left := c.left.value(s)
	if left.Type == filter.Missing {
		return unknown
	}
	right := c.right.value(s)
	return relate(&left, c.relation, &right)
}

type termEqualsText string

func (t termEqualsText) test(s scope) truth { return truthOf(string(s.term) == string(t)) }

type headerEqualsText struct {
	name    string
	literal filter.Value
}

func (h *headerEqualsText) test(s scope) truth {
	v := s.message.Header(h.name)
	if v.Type == filter.Text {
		return truthOf(string(v.Text) == string(h.literal.Text))
	}
	return relate(&v, equal, &h.literal)
}

type headerAgainstNumber struct {
	name     string
	relation order
	literal  number
}

func (h *headerAgainstNumber) test(s scope) truth {
	v := s.message.Header(h.name)
	return compareNumbers(numberOf(&v), h.literal).satisfies(h.relation)
}

type between struct{ subject, low, high operand }

func (b *between) test(s scope) truth {
	subject, low := b.subject.value(s), b.low.value(s)
	result := relate(&subject, greater|equal, &low)
	if result == no {
		return no
	}
	high := b.high.value(s)
	return min(result, relate(&subject, less|equal, &high))
}

// present is IS NOT NULL.
type present struct{ subject operand }

func (p present) test(s scope) truth { return truthOf(p.subject.value(s).Type != filter.Missing) }

// A textTest is CONTAINS, STARTSWITH or ENDSWITH.
type textTest struct {
	subject operand
	holds   func(text, part []byte) bool
	part    operand
}

func (t *textTest) test(s scope) truth {
	subject := t.subject.value(s)
	if subject.Type != filter.Text {
		return unknown
	}
	part := t.part.value(s)
	if part.Type != filter.Text {
		return unknown
	}
	return truthOf(t.holds(subject.Text, part.Text))
}
