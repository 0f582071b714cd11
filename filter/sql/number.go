package sql

import (
	"bytes"
	"math"
	"strconv"
	"unsafe"

	"github.com/runnel/runnel/filter"
)

const (
	// maxDecimalBytes is the longest text that is read as a number. It bounds
	// the cost of a conversion, and nothing this short overflows a float.
	maxDecimalBytes = 308
	// maxExactDigits is how many digits always fit in a float's 53 bits.
	maxExactDigits = 15
)

// A number is an Integer, a Float or, if a conversion or a calculation failed,
// Missing. Unlike a [filter.Value] it is small enough to stay in registers.
type number struct {
	kind    filter.Type
	integer int64
	float   float64
}

func integerNumber(integer int64) number { return number{kind: filter.Integer, integer: integer} }

func floatNumber(float float64) number {
	if math.IsNaN(float) {
		return number{}
	}
	return number{kind: filter.Float, float: float}
}

// numberOf converts a value that meets a number or is used in arithmetic.
func numberOf(v *filter.Value) number {
	switch v.Type {
	case filter.Integer:
		return integerNumber(v.Integer)
	case filter.Float:
		return floatNumber(v.Float)
	case filter.Text:
		return readDecimal(v.Text)
	default:
		return number{}
	}
}

// rounded returns the nearest float.
func (n number) rounded() float64 {
	if n.kind == filter.Integer {
		return float64(n.integer)
	}
	return n.float
}

// readDecimal reads an optional sign and digits with at most one point. A whole
// number that fits is an Integer; anything else is the nearest Float.
func readDecimal(text []byte) number {
	if len(text) == 0 || len(text) > maxDecimalBytes {
		return number{}
	}
	unsigned := text
	if text[0] == '-' || text[0] == '+' {
		unsigned = text[1:]
	}
	var mantissa int64
	digits, point := 0, -1
	for i, character := range unsigned {
		switch {
		case isDigit(character):
			mantissa = mantissa*10 + int64(character-'0')
			digits++
		case character == '.' && point < 0:
			point = i
		default:
			return number{}
		}
	}
	if text[0] == '-' {
		mantissa = -mantissa
	}
	switch {
	case digits == 0:
		return number{}
	case digits > maxExactDigits:
		return readLongDecimal(text)
	case point < 0:
		return integerNumber(mantissa)
	}
	// Both sides are exact, so the quotient is correctly rounded.
	float := float64(mantissa) / math.Pow10(digits-point)
	if whole := int64(float); float64(whole) == float {
		return integerNumber(whole)
	}
	return floatNumber(float)
}

// readLongDecimal finishes [readDecimal] for text that is known to be well formed.
func readLongDecimal(text []byte) number {
	whole, fraction, _ := bytes.Cut(text, []byte("."))
	if len(bytes.TrimRight(fraction, "0")) == 0 {
		if integer, ok := readInteger(whole); ok {
			return integerNumber(integer)
		}
	}
	// A copy of the text would allocate, and ParseFloat does not keep it.
	float, err := strconv.ParseFloat(unsafe.String(unsafe.SliceData(text), len(text)), 64)
	if err != nil {
		return number{}
	}
	return floatNumber(float)
}

// readInteger reads well-formed signed digits, if they fit. It stands in for
// [strconv.ParseInt], which allocates to report that they do not.
func readInteger(text []byte) (int64, bool) {
	negative := bytes.HasPrefix(text, []byte("-"))
	var magnitude uint64
	for _, character := range bytes.TrimLeft(text, "+-") {
		if magnitude > math.MaxInt64/10 {
			return 0, false
		}
		magnitude = magnitude*10 + uint64(character-'0')
	}
	if negative {
		return -int64(magnitude), magnitude <= -math.MinInt64
	}
	return int64(magnitude), magnitude <= math.MaxInt64
}
