package sql_test

import (
	"math"
	"math/rand/v2"
	"strconv"
	"strings"

	"github.com/runnel/runnel/filter"
)

// An expression is generated source together with what it ought to mean.
type expression[Result truth | filter.Value] struct {
	source  string
	meaning func(*message) Result
}

type generator struct{ *rand.Rand }

func newGenerator(seed uint64) generator { return generator{rand.New(rand.NewPCG(seed, 0))} }

func pick[T string | int64 | float64](g generator, choices ...T) T {
	return choices[g.IntN(len(choices))]
}

// term draws from few values, so that equal ones are common.
func (g generator) term() string { return pick(g, "a", "ab", "7", "007") }

func (g generator) literal() expression[filter.Value] {
	var source string
	var v filter.Value
	switch g.IntN(8) {
	case 0, 1:
		v = integer(pick[int64](g, 0, 1, -1, 2, 7, 1<<32, 1<<53+1, math.MaxInt64, math.MinInt64))
		source = strconv.FormatInt(v.Integer, 10)
	case 2:
		v = float(pick(g, 0, 0.5, 7, -99.9, 1<<53, 1<<63, -1<<63, 1e308))
		source = strconv.FormatFloat(v.Float, 'e', -1, 64)
	case 3:
		v = boolean(g.IntN(2) == 0)
		source = strconv.FormatBool(v.Boolean)
	case 4:
		v = text(pick(g, "", "it's", "北京", "TRUE", "false", "7.0", ".5", "-99.9", "1e3", "9007199254740993",
			"9223372036854775807.00", "9223372036854775808", "-9223372036854775808", "0.12345678901234567890"))
	default:
		v = text(g.term())
	}
	if v.Type == filter.Text {
		source = "'" + strings.ReplaceAll(string(v.Text), "'", "''") + "'"
	}
	return expression[filter.Value]{source, func(*message) filter.Value { return v }}
}

func (g generator) message() *message {
	m := &message{}
	for _, name := range []string{"x", "y", "z"} {
		switch g.IntN(12) {
		case 0:
		case 1:
			m.with(name, filter.Value{Type: filter.Opaque})
		case 2:
			m.with(name, float(pick(g, math.NaN(), math.Inf(1))))
		default:
			m.with(name, g.literal().meaning(nil))
		}
	}
	for range g.IntN(6) {
		m.with(pick(g, "TAGS", "KEYS"), text(g.term()))
	}
	if g.IntN(4) > 0 {
		m.with("p.message_id", text(g.term()))
	}
	return m
}

func (g generator) value(depth int) expression[filter.Value] {
	switch choice := g.IntN(6); {
	case choice == 0 && depth > 0:
		a, operator, b := g.value(depth-1), pick(g, "+", "-", "*", "/", "%"), g.value(depth-1)
		return expression[filter.Value]{"(" + a.source + operator + b.source + ")", func(m *message) filter.Value {
			return calculate(a.meaning(m), operator, b.meaning(m))
		}}
	case choice <= 1:
		name := pick(g, "x", "y", "z")
		return expression[filter.Value]{name, func(m *message) filter.Value { return m.Header(name) }}
	}
	return g.literal()
}

func (g generator) subject() expression[filter.Value] {
	switch name := pick(g, "x", "y", "p.message_id", ""); name {
	case "":
		return g.value(3)
	case "p.message_id":
		return expression[filter.Value]{name, func(m *message) filter.Value { return m.properties[filter.PropertyMessageID] }}
	default:
		return expression[filter.Value]{name, func(m *message) filter.Value { return m.Header(name) }}
	}
}

// predicate returns what follows a subject, and the operands in it.
func (g generator) predicate(operator string, negated bool) (string, []expression[filter.Value]) {
	a, b := g.value(2), g.value(2)
	written := operator
	if negated {
		written = strings.Replace("NOT "+operator, "NOT =", "<>", 1)
	}
	switch operator {
	case "BETWEEN":
		return written + " " + a.source + " AND " + b.source, []expression[filter.Value]{a, b}
	case "IN":
		return written + " (" + a.source + ", " + b.source + ")", []expression[filter.Value]{a, b}
	case "LIKE":
		pattern := pick(g, "a%", "%7", "_", "__", "%0_%", "%")
		a = expression[filter.Value]{"'" + pattern + "'", func(*message) filter.Value { return text(pattern) }}
	}
	return written + " " + a.source, []expression[filter.Value]{a}
}

func (g generator) test() expression[truth] {
	operator := pick(g, "=", "=", "=", "IN", "IN", "<", "<=", ">", ">=", "BETWEEN", "LIKE", "CONTAINS", "STARTSWITH", "ENDSWITH")
	negated := !strings.ContainsAny(operator, "<>") && g.IntN(4) == 0
	predicate, operands := g.predicate(operator, negated)
	others := func(m *message) (values []filter.Value) {
		for _, operand := range operands {
			values = append(values, operand.meaning(m))
		}
		return values
	}
	if kind := filter.Kind(g.IntN(5)); kind <= filter.Key {
		return expression[truth]{kindNames[kind] + " " + predicate, func(m *message) truth {
			return termsPass(m.terms[kind], negated, operator, others(m))
		}}
	}
	subject := g.subject()
	return expression[truth]{subject.source + " " + predicate, func(m *message) truth {
		if negated {
			return negate(passes(subject.meaning(m), operator, others(m)))
		}
		return passes(subject.meaning(m), operator, others(m))
	}}
}

func (g generator) condition(depth int) expression[truth] {
	if depth == 0 {
		return g.test()
	}
	a, b := g.condition(g.IntN(depth)), g.condition(g.IntN(depth))
	switch g.IntN(8) {
	case 0:
		return expression[truth]{"NOT " + a.source, func(m *message) truth { return negate(a.meaning(m)) }}
	case 1:
		v := g.subject()
		return expression[truth]{v.source + " IS NULL", func(m *message) truth { return known(v.meaning(m).Type == filter.Missing) }}
	case 2, 3, 4:
		return expression[truth]{"(" + a.source + " AND " + b.source + ")", func(m *message) truth { return both(a.meaning(m), b.meaning(m)) }}
	}
	return expression[truth]{"(" + a.source + " OR " + b.source + ")", func(m *message) truth { return either(a.meaning(m), b.meaning(m)) }}
}
