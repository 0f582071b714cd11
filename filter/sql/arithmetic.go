package sql

import (
	"math"

	"github.com/runnel/runnel/filter"
)

// An operation combines two numbers, neither of them Missing. Integers give an
// integer if the exact result is one that fits, and otherwise a float: nothing
// wraps around.
type operation func(a, b number) number

// arithmetic is a flat chain of operations, worked out from left to right.
type arithmetic struct {
	first operand
	steps []step
}

type step struct {
	apply   operation
	operand operand
}

// newArithmetic works out a chain of constants, such as UTC() - 60000, at once.
func newArithmetic(first operand, steps ...step) operand {
	if len(steps) == 0 {
		return first
	}
	chain := &arithmetic{first, steps}
	if _, ok := first.(*constant); !ok {
		return chain
	}
	for _, next := range steps {
		if _, ok := next.operand.(*constant); !ok {
			return chain
		}
	}
	return &constant{chain.value(scope{})}
}

func (a *arithmetic) value(s scope) filter.Value {
	v := a.first.value(s)
	result := numberOf(&v)
	for _, next := range a.steps {
		if result.kind == filter.Missing {
			break
		}
		v = next.operand.value(s)
		right := numberOf(&v)
		if right.kind == filter.Missing {
			return filter.Value{}
		}
		result = next.apply(result, right)
	}
	return filter.Value{Type: result.kind, Integer: result.integer, Float: result.float}
}

func bothIntegers(a, b number) bool { return a.kind == filter.Integer && b.kind == filter.Integer }

func add(a, b number) number {
	if sum := a.integer + b.integer; bothIntegers(a, b) && (sum > a.integer) == (b.integer > 0) {
		return integerNumber(sum)
	}
	return floatNumber(a.rounded() + b.rounded())
}

func subtract(a, b number) number {
	if difference := a.integer - b.integer; bothIntegers(a, b) && (difference < a.integer) == (b.integer > 0) {
		return integerNumber(difference)
	}
	return floatNumber(a.rounded() - b.rounded())
}

func multiply(a, b number) number {
	if bothIntegers(a, b) {
		product := a.integer * b.integer
		if b.integer == 0 || product/b.integer == a.integer && !negatesLowest(a, b) {
			return integerNumber(product)
		}
	}
	return floatNumber(a.rounded() * b.rounded())
}

func divide(a, b number) number {
	switch {
	case b.rounded() == 0:
		return number{}
	case bothIntegers(a, b) && a.integer%b.integer == 0 && !negatesLowest(a, b):
		return integerNumber(a.integer / b.integer)
	}
	return floatNumber(a.rounded() / b.rounded())
}

// remainder has the sign of the dividend.
func remainder(a, b number) number {
	switch {
	case b.rounded() == 0:
		return number{}
	case bothIntegers(a, b):
		return integerNumber(a.integer % b.integer)
	}
	return floatNumber(math.Mod(a.rounded(), b.rounded()))
}

// negatesLowest spots the one overflow that dividing integers does not reveal.
func negatesLowest(a, b number) bool { return a.integer == math.MinInt64 && b.integer == -1 }
