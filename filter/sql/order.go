package sql

import (
	"bytes"
	"math"

	"github.com/runnel/runnel/filter"
)

// An order says how one value stands to another. A set of them is a relation:
// <= is less|equal.
type order uint8

const (
	less order = 1 << iota
	equal
	greater

	unordered order = 0
)

// satisfies reports whether the order is one that the relation accepts.
func (o order) satisfies(relation order) truth {
	if o == unordered {
		return unknown
	}
	return truthOf(o&relation != 0)
}

// mirrored returns the relation that holds with its sides exchanged.
func (o order) mirrored() order { return o&equal | o&less<<2 | o&greater>>2 }

// relate compares two values, converting text that meets another type.
func relate(a *filter.Value, relation order, b *filter.Value) truth {
	switch {
	case a.Type == filter.Text && b.Type == filter.Text:
		return orderOf(bytes.Compare(a.Text, b.Text), 0).satisfies(relation)
	case a.Type != filter.Boolean && b.Type != filter.Boolean:
		return compareNumbers(numberOf(a), numberOf(b)).satisfies(relation)
	case relation == equal:
		// Equal signs multiply to yes, and unknown, being zero, prevails.
		return booleanOf(a) * booleanOf(b)
	}
	return unknown
}

// booleanOf converts a value that meets a boolean.
func booleanOf(v *filter.Value) truth {
	switch {
	case v.Type == filter.Boolean:
		return truthOf(v.Boolean)
	case v.Type == filter.Text && spells(v.Text, "true"):
		return yes
	case v.Type == filter.Text && spells(v.Text, "false"):
		return no
	}
	return unknown
}

// spells reports whether text is an ASCII word in any letter case. Comparing
// lengths keeps out the longer characters that Unicode folds to ASCII.
func spells(text []byte, word string) bool {
	return len(text) == len(word) && bytes.EqualFold(text, []byte(word))
}

func compareNumbers(a, b number) order {
	switch {
	case bothIntegers(a, b):
		return orderOf(a.integer, b.integer)
	case a.kind == filter.Missing || b.kind == filter.Missing:
		return unordered
	case a.kind == filter.Integer:
		return compareMixed(a.integer, b.float)
	case b.kind == filter.Integer:
		return compareMixed(b.integer, a.float).mirrored()
	}
	return orderOf(a.float, b.float)
}

// compareMixed is exact. Rounding the integer cannot reverse an order but can
// make a false tie, which is settled among integers.
func compareMixed(integer int64, float float64) order {
	switch rounded := float64(integer); {
	case rounded != float:
		return orderOf(rounded, float)
	case float == -math.MinInt64:
		return less
	}
	return orderOf(integer, int64(float))
}

func orderOf[Number int | int64 | float64](a, b Number) order {
	switch {
	case a < b:
		return less
	case a > b:
		return greater
	}
	return equal
}
