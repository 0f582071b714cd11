package sql_test

// The language's rules, written for plainness and sharing no code with the
// package: big numbers, regular expressions and no shortcuts.

import (
	"math"
	"math/big"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/runnel/runnel/filter"
)

func known(holds bool) truth {
	if holds {
		return yes
	}
	return no
}

func negate(t truth) truth { return map[truth]truth{yes: no, no: yes, unknown: unknown}[t] }

func either(truths ...truth) truth {
	switch {
	case slices.Contains(truths, yes):
		return yes
	case slices.Contains(truths, unknown):
		return unknown
	}
	return no
}

func both(a, b truth) truth { return negate(either(negate(a), negate(b))) }

var plainDecimal = regexp.MustCompile(`^[+-]?(\d+\.?\d*|\.\d+)$`)

// toNumber gives an Integer, a Float or Missing.
func toNumber(v filter.Value) filter.Value {
	switch {
	case v.Type == filter.Integer, v.Type == filter.Float && !math.IsNaN(v.Float):
		return v
	case v.Type != filter.Text || !plainDecimal.Match(v.Text):
		return filter.Value{}
	}
	if exact, _ := new(big.Rat).SetString(string(v.Text)); exact.IsInt() && exact.Num().IsInt64() {
		return integer(exact.Num().Int64())
	}
	nearest, _ := strconv.ParseFloat(string(v.Text), 64)
	return float(nearest)
}

func exactly(number filter.Value) *big.Float {
	if number.Type == filter.Integer {
		return new(big.Float).SetInt64(number.Integer)
	}
	return big.NewFloat(number.Float)
}

func calculate(a filter.Value, operator string, b filter.Value) filter.Value {
	a, b = toNumber(a), toNumber(b)
	if a.Type == filter.Missing || b.Type == filter.Missing || (operator == "/" || operator == "%") && exactly(b).Sign() == 0 {
		return filter.Value{}
	}
	if a.Type == filter.Integer && b.Type == filter.Integer {
		if operator == "%" {
			return integer(a.Integer % b.Integer)
		}
		operation := map[string]func(z, x, y *big.Rat) *big.Rat{
			"+": (*big.Rat).Add, "-": (*big.Rat).Sub, "*": (*big.Rat).Mul, "/": (*big.Rat).Quo,
		}[operator]
		exact := operation(new(big.Rat), big.NewRat(a.Integer, 1), big.NewRat(b.Integer, 1))
		if exact.IsInt() && exact.Num().IsInt64() {
			return integer(exact.Num().Int64())
		}
	}
	x, _ := exactly(a).Float64()
	y, _ := exactly(b).Float64()
	return toNumber(float(map[string]float64{"+": x + y, "-": x - y, "*": x * y, "/": x / y, "%": math.Mod(x, y)}[operator]))
}

func toBoolean(v filter.Value) filter.Value {
	if word := strings.ToLower(string(v.Text)); word == "true" || word == "false" {
		return boolean(word == "true")
	}
	return v
}

func compare(a filter.Value, operator string, b filter.Value) truth {
	var sign int
	switch {
	case a.Type == filter.Text && b.Type == filter.Text:
		sign = strings.Compare(string(a.Text), string(b.Text))
	case a.Type == filter.Boolean || b.Type == filter.Boolean:
		a, b = toBoolean(a), toBoolean(b)
		if a.Type != b.Type || operator != "=" {
			return unknown
		}
		return known(a.Boolean == b.Boolean)
	case toNumber(a).Type == filter.Missing || toNumber(b).Type == filter.Missing:
		return unknown
	default:
		sign = exactly(toNumber(a)).Cmp(exactly(toNumber(b)))
	}
	return known(strings.Contains(operator, []string{"<", "=", ">"}[sign+1]))
}

func likeExpression(pattern string) *regexp.Regexp {
	return regexp.MustCompile(`(?s)^` + strings.NewReplacer("%", ".*", "_", ".").Replace(regexp.QuoteMeta(pattern)) + `$`)
}

// passes applies the plain form of a test to its subject and other operands.
func passes(subject filter.Value, operator string, others []filter.Value) truth {
	switch operator {
	case "BETWEEN":
		return both(compare(subject, ">=", others[0]), compare(subject, "<=", others[1]))
	case "IN":
		var truths []truth
		for _, item := range others {
			truths = append(truths, compare(subject, "=", item))
		}
		return either(truths...)
	case "LIKE", "CONTAINS", "STARTSWITH", "ENDSWITH":
		if subject.Type != filter.Text || others[0].Type != filter.Text {
			return unknown
		}
		return known(map[string]func(whole, part string) bool{
			"CONTAINS": strings.Contains, "STARTSWITH": strings.HasPrefix, "ENDSWITH": strings.HasSuffix,
			"LIKE": func(whole, pattern string) bool { return likeExpression(pattern).MatchString(whole) },
		}[operator](string(subject.Text), string(others[0].Text)))
	}
	return compare(subject, operator, others[0])
}

// termsPass applies a test to TAGS or KEYS.
func termsPass(terms [][]byte, negated bool, operator string, others []filter.Value) truth {
	var truths []truth
	for _, term := range terms {
		truths = append(truths, passes(text(string(term)), operator, others))
	}
	incomparable := func(v filter.Value) bool { return v.Type == filter.Missing || v.Type == filter.Opaque }
	switch {
	case len(terms) == 0:
		return unknown
	case !negated:
		return either(truths...)
	case slices.ContainsFunc(others, incomparable):
		return negate(either(truths...))
	}
	return known(!slices.Contains(truths, yes))
}
