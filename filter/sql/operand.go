package sql

import "github.com/runnel/runnel/filter"

// An operand is a node that yields a value. One that cannot be worked out is
// Missing.
type operand interface {
	value(s scope) filter.Value
}

type header string

func (h header) value(s scope) filter.Value { return s.message.Header(string(h)) }

type property filter.Property

func (p property) value(s scope) filter.Value { return s.message.Property(filter.Property(p)) }

// currentTerm is TAGS or KEYS, inside the [anyTerm] that ranges over it.
type currentTerm struct{}

func (currentTerm) value(s scope) filter.Value { return filter.Value{Type: filter.Text, Text: s.term} }

// An outcome is a condition used as a boolean.
type outcome struct{ condition condition }

func (o outcome) value(s scope) filter.Value {
	result := o.condition.test(s)
	if result == unknown {
		return filter.Value{}
	}
	return filter.Value{Type: filter.Boolean, Boolean: result == yes}
}

type constant struct{ filter.Value }

func (c *constant) value(scope) filter.Value { return c.Value }

func textConstant(text string) *constant {
	return &constant{filter.Value{Type: filter.Text, Text: []byte(text)}}
}

func integerConstant(integer int64) *constant { return &constant{integerValue(integer)} }

func booleanConstant(boolean bool) *constant {
	return &constant{filter.Value{Type: filter.Boolean, Boolean: boolean}}
}

// constantOfType returns the operand's value if it is a constant of that type.
func constantOfType(o operand, want filter.Type) (filter.Value, bool) {
	if c, ok := o.(*constant); ok && c.Type == want {
		return c.Value, true
	}
	return filter.Value{}, false
}

func integerValue(integer int64) filter.Value {
	return filter.Value{Type: filter.Integer, Integer: integer}
}

func floatValue(float float64) filter.Value { return filter.Value{Type: filter.Float, Float: float} }
