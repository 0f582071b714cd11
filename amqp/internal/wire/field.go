package wire

import (
	"fmt"
	"math"
)

// MaxNesting is how deep tables and arrays may nest, which bounds recursion.
const MaxNesting = 64

// ErrNesting reports a table deeper than MaxNesting.
var ErrNesting = fmt.Errorf("%w: tables and arrays nest more than %d deep", ErrSyntax, MaxNesting)

// Field is one encoded value of a table or an array. The zero Field is absent.
type Field struct {
	// Type is the letter that precedes the value.
	Type byte
	// Data is the value, without the length of a type that has one.
	Data []byte
}

const (
	unknownSize  = 0
	variableSize = 255
)

// fieldSizes holds one more than the size of each type's value.
var fieldSizes = [256]uint8{
	'V': 1, 't': 2, 'b': 2, 'B': 2, 's': 3, 'u': 3, 'U': 3, 'I': 5, 'i': 5, 'f': 5, 'D': 6,
	'l': 9, 'L': 9, 'd': 9, 'T': 9,
	'S': variableSize, 'x': variableSize, 'A': variableSize, 'F': variableSize,
}

func (d *decoder) field() Field {
	fieldType := d.uint8()
	switch size := fieldSizes[fieldType]; size {
	case unknownSize:
		d.fail(fmt.Errorf("%w: unknown field type %q", ErrSyntax, fieldType))
		return Field{}
	case variableSize:
		return Field{fieldType, d.long()}
	default:
		return Field{fieldType, d.take(int(size) - 1)}
	}
}

// splitField returns the field at the front of validated data, and the rest.
func splitField(data []byte) (Field, []byte) {
	start, end := 1, int(fieldSizes[data[0]])
	if end == variableSize {
		start, end = 5, 5+int(bigEndian.Uint32(data[1:]))
	}
	return Field{data[0], data[start:end:end]}, data[end:]
}

// splitEntry returns the entry at the front of a validated table, and the rest.
func splitEntry(table []byte) (name []byte, field Field, rest []byte) {
	end := 1 + int(table[0])
	field, rest = splitField(table[end:])
	return table[1:end], field, rest
}

// validate checks a table's entries, or an array's elements if named is false.
// In place, it turns the types L and U, which break Go clients, into l and s.
func validate(data []byte, named bool, depth int) error {
	if depth > MaxNesting {
		return ErrNesting
	}
	d := decoder{data: data}
	for len(d.data) > 0 {
		if named {
			d.short()
		}
		encoded := d.data
		switch field := d.field(); field.Type {
		case 'L':
			encoded[0] = 'l'
		case 'U':
			encoded[0] = 's'
		case 'A', 'F':
			if err := validate(field.Data, field.Type == 'F', depth+1); err != nil {
				return err
			}
		}
	}
	return d.err
}

// Present reports whether the field exists and is not void.
func (f Field) Present() bool { return f.Type != 0 && f.Type != 'V' }

// IsText reports whether Data is the field's text.
func (f Field) IsText() bool { return f.Type == 'S' || f.Type == 'x' }

// Integer returns the value of a field of any integer type.
func (f Field) Integer() (value int64, ok bool) {
	switch f.Type {
	case 'b':
		return int64(int8(f.Data[0])), true
	case 'B':
		return int64(f.Data[0]), true
	case 's', 'U':
		return int64(int16(bigEndian.Uint16(f.Data))), true
	case 'u':
		return int64(bigEndian.Uint16(f.Data)), true
	case 'I':
		return int64(int32(bigEndian.Uint32(f.Data))), true
	case 'i':
		return int64(bigEndian.Uint32(f.Data)), true
	case 'l', 'L':
		return int64(bigEndian.Uint64(f.Data)), true
	}
	return 0, false
}

// float returns the value of a float or decimal field.
func (f Field) float() (value float64, ok bool) {
	switch f.Type {
	case 'f':
		return float64(math.Float32frombits(bigEndian.Uint32(f.Data))), true
	case 'd':
		return math.Float64frombits(bigEndian.Uint64(f.Data)), true
	case 'D':
		return f.decimal().Float(), true
	}
	return 0, false
}

func (f Field) decimal() Decimal {
	return Decimal{Scale: f.Data[0], Value: int32(bigEndian.Uint32(f.Data[1:]))}
}

// Elements yields the elements of an array, or else the field itself.
func (f Field) Elements(yield func(Field) bool) {
	if f.Type != 'A' {
		yield(f)
		return
	}
	for rest := f.Data; len(rest) > 0; {
		var element Field
		element, rest = splitField(rest)
		if !yield(element) {
			return
		}
	}
}

// Headers is a validated, encoded table without its length.
type Headers []byte

// Get returns the first field of that name.
func (h Headers) Get(name string) Field {
	for len(h) > 0 {
		entry, field, rest := splitEntry(h)
		if string(entry) == name {
			return field
		}
		h = rest
	}
	return Field{}
}

// All yields every name and field, in order.
func (h Headers) All(yield func(name []byte, field Field) bool) {
	for len(h) > 0 {
		name, field, rest := splitEntry(h)
		if !yield(name, field) {
			return
		}
		h = rest
	}
}

// AppendInteger appends an entry of type l.
func (h Headers) AppendInteger(name string, value int64) Headers {
	return bigEndian.AppendUint64(append(appendShort(h, name), 'l'), uint64(value))
}

// AppendText appends an entry of type S.
func (h Headers) AppendText(name string, text []byte) Headers {
	return appendLong(append(appendShort(h, name), 'S'), text)
}

// Append appends an entry with any value that a Table may hold.
func (h Headers) Append(name string, value any) Headers {
	return appendValue(appendShort(h, name), value)
}
