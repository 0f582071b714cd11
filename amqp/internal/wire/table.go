package wire

import (
	"bytes"
	"fmt"
	"math"
	"slices"
	"time"
)

// Table is a decoded field table. Decoding gives each value one of the types
// nil, bool, int64, float64, Decimal, string, []byte, time.Time, []any and
// Table. Encoding also takes int32 and int.
type Table map[string]any

// Decimal is Value divided by ten to the power of Scale.
type Decimal struct {
	Scale uint8
	Value int32
}

// Float returns the nearest float.
func (d Decimal) Float() float64 { return float64(d.Value) / math.Pow10(int(d.Scale)) }

// DecodeTable decodes a table that has no length before it.
func DecodeTable(data []byte) (Table, error) {
	if err := validate(data, true, 1); err != nil {
		return nil, err
	}
	return Headers(data).Table(), nil
}

// Table decodes the headers. Of two entries with one name, the first counts.
func (h Headers) Table() Table {
	table := Table{}
	for name, field := range h.All {
		if _, seen := table[string(name)]; !seen {
			table[string(name)] = field.Value()
		}
	}
	return table
}

// Value decodes the field, to a type that a Table holds.
func (f Field) Value() any {
	switch f.Type {
	case 't':
		return f.Data[0] != 0
	case 'S':
		return string(f.Data)
	case 'x':
		return bytes.Clone(f.Data)
	case 'D':
		return f.decimal()
	case 'T':
		return time.Unix(int64(bigEndian.Uint64(f.Data)), 0).UTC()
	case 'F':
		return Headers(f.Data).Table()
	case 'A':
		array := []any{}
		for element := range f.Elements {
			array = append(array, element.Value())
		}
		return array
	}
	if integer, ok := f.Integer(); ok {
		return integer
	}
	if float, ok := f.float(); ok {
		return float
	}
	return nil
}

// Encode encodes the table without a length. Names are sorted, so equal tables
// give equal bytes.
func (t Table) Encode() Headers { return t.appendEntries(nil) }

func (t Table) appendEntries(out Headers) Headers {
	names := make([]string, 0, 8) // on the stack, for most tables
	for name := range t {
		names = append(names, name)
	}
	slices.Sort(names)
	for _, name := range names {
		out = out.Append(name, t[name])
	}
	return out
}

// appendValue panics on a type that a Table may not hold: no input leads there.
func appendValue(out []byte, value any) []byte {
	switch value := value.(type) {
	case nil:
		return append(out, 'V')
	case bool:
		return append(out, 't', bit(value))
	case int32:
		return bigEndian.AppendUint32(append(out, 'I'), uint32(value))
	case int:
		return bigEndian.AppendUint64(append(out, 'l'), uint64(value))
	case int64:
		return bigEndian.AppendUint64(append(out, 'l'), uint64(value))
	case float64:
		return bigEndian.AppendUint64(append(out, 'd'), math.Float64bits(value))
	case Decimal:
		return bigEndian.AppendUint32(append(out, 'D', value.Scale), uint32(value.Value))
	case string:
		return appendLong(append(out, 'S'), value)
	case []byte:
		return appendLong(append(out, 'x'), value)
	case time.Time:
		return bigEndian.AppendUint64(append(out, 'T'), uint64(value.Unix()))
	case Table:
		return appendLong(append(out, 'F'), []byte(value.Encode()))
	case []any:
		var elements []byte
		for _, element := range value {
			elements = appendValue(elements, element)
		}
		return appendLong(append(out, 'A'), elements)
	}
	panic(fmt.Sprintf("wire: a table cannot hold a %T", value))
}

func bit(set bool) byte {
	if set {
		return 1
	}
	return 0
}
