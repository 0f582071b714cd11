package sql_test

import (
	"strconv"
	"strings"
	"testing"

	"github.com/runnel/runnel/filter"
)

func TestAgreesWithReference(t *testing.T) {
	g := newGenerator(1)
	for range 10_000 {
		condition := g.condition(g.IntN(4))
		truthFor := judge(t, condition.source)
		for range 8 {
			m := g.message()
			if got, want := truthFor(m), condition.meaning(m); got != want {
				t.Fatalf("%s is %s, want %s, for %+v", condition.source, got, want, m)
			}
		}
	}
}

func TestArithmeticAgreesWithReference(t *testing.T) {
	g := newGenerator(2)
	for _, operator := range []string{"+", "-", "*", "/", "%"} {
		truthFor := judge(t, "x "+operator+" y = want")
		for range 4_000 {
			m := g.message()
			result := calculate(m.Header("x"), operator, m.Header("y"))
			if got, want := truthFor(m.with("want", result)), compare(result, "=", result); got != want {
				t.Fatalf("x %s y = want is %s, want %s, for %+v", operator, got, want, m)
			}
		}
	}
}

func TestDecimalsAgreeWithReference(t *testing.T) {
	g := newGenerator(3)
	truthFor := judge(t, "x = want")
	for range 20_000 {
		written := pick(g, "", "-", "+")
		for range g.IntN(24) {
			written += pick(g, strconv.Itoa(g.IntN(10)), strconv.Itoa(g.IntN(10)), "0")
		}
		point := g.IntN(len(written) + 1)
		written = written[:point] + pick(g, "", ".") + written[point:]
		number := toNumber(text(written))
		if number.Type == filter.Missing {
			number = integer(0)
		}
		m := new(message).with("x", text(written)).with("want", number)
		if got, want := truthFor(m), compare(text(written), "=", number); got != want {
			t.Fatalf("%q = %+v is %s, want %s", written, number, got, want)
		}
	}
}

// Each pattern is made from its text, with rare faults, so that long ones match too.
func TestLikeAgreesWithRegularExpressions(t *testing.T) {
	g := newGenerator(4)
	for range 4_000 {
		var subject, pattern strings.Builder
		length := pick[int64](g, 3, 10, 200)
		for range g.Int64N(length + 1) {
			character := pick(g, "a", "a", "a", "b", "北", "\n", "\xff")
			subject.WriteString(character)
			switch roll := g.Int64N(length + 2); {
			case roll == 0:
				pattern.WriteString(pick(g, "", "b", "__"))
			case roll <= 2:
				pattern.WriteString("%")
			case character == "\xff" || g.IntN(4) == 0:
				pattern.WriteString("_")
			default:
				pattern.WriteString(character)
			}
		}
		m := new(message).with("x", text(subject.String()))
		want := likeExpression(pattern.String()).MatchString(subject.String())
		if got := compile(t, "x LIKE '"+pattern.String()+"'").Match(m); got != want {
			t.Fatalf("%q LIKE %q is %t, want %t", subject.String(), pattern.String(), got, want)
		}
	}
}

func TestMatchingMessagesMeetRequirements(t *testing.T) {
	g := newGenerator(5)
	checked := 0
	for range 20_000 {
		condition := g.condition(g.IntN(4))
		compiled := compile(t, condition.source)
		for _, requirement := range compiled.Requirements() {
			for range 30 {
				m := g.message()
				if !compiled.Match(m) {
					continue
				}
				checked++
				if !m.meets(requirement) {
					t.Fatalf("%s matches %+v, which does not meet %+v", condition.source, m, requirement)
				}
			}
		}
	}
	if checked < 1_000 {
		t.Fatalf("only %d matches had a requirement", checked)
	}
}
