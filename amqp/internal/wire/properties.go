package wire

import (
	"fmt"
	"slices"
)

// Property is a property of the basic class. They are encoded in this order.
type Property uint8

// The properties.
const (
	ContentType Property = iota
	ContentEncoding
	HeadersTable
	DeliveryMode
	Priority
	CorrelationID
	ReplyTo
	Expiration
	MessageID
	Timestamp
	Type
	UserID
	AppID
	ClusterID
)

// flag is the property's bit in the two bytes that open Properties.
func (p Property) flag() uint16 { return 0x8000 >> p }

// shape gives the size of the length before a value, or else its fixed size.
func (p Property) shape() (lengthBytes, fixedBytes int) {
	switch p {
	case HeadersTable:
		return 4, 0
	case DeliveryMode, Priority:
		return 0, 1
	case Timestamp:
		return 0, 8
	}
	return 1, 0
}

// Properties is a message's properties as they are on the wire: two bytes of
// flags, then each property that is flagged. Its methods trust the encoding,
// so it comes only from ParseContentHeader, from them, or from checked storage.
type Properties []byte

// NoProperties is the properties of a message that has none.
const NoProperties = "\x00\x00"

// A content header's payload is laid out as
//
//	+----------+--------+-----------+------------+
//	| class 60 | weight | body size | properties |
//	|    2     |   2    |     8     |            |
//	+----------+--------+-----------+------------+
const contentHeadBytes = 12

// ParseContentHeader validates a content header. The properties share the
// payload, in which it has rewritten the field types L and U.
func ParseContentHeader(payload []byte) (bodySize uint64, properties Properties, err error) {
	d := decoder{data: payload}
	class := d.uint16()
	d.uint16()
	bodySize = d.uint64()
	properties = d.data
	flags := d.uint16()
	if d.err == nil && (class != classBasic || flags&3 != 0) {
		return 0, nil, fmt.Errorf("%w: a content header of class %d with property flags %#04x", ErrSyntax, class, flags)
	}
	for property := Property(0); flags != 0; property, flags = property+1, flags<<1 {
		if flags&0x8000 == 0 {
			continue
		}
		switch lengthBytes, fixedBytes := property.shape(); lengthBytes {
		case 0:
			d.take(fixedBytes)
		case 1:
			d.short()
		default:
			if err := validate(d.long(), true, 1); err != nil {
				return 0, nil, err
			}
		}
	}
	if len(d.data) > 0 {
		return 0, nil, fmt.Errorf("%w: %d bytes follow the properties", ErrSyntax, len(d.data))
	}
	return bodySize, properties, d.err
}

// Has reports whether the property is present.
func (p Properties) Has(property Property) bool { return bigEndian.Uint16(p)&property.flag() != 0 }

// span gives the extent of a property with its length. That of an absent one
// is empty, and lies where the property would go.
func (p Properties) span(property Property) (start, end int) {
	flags := bigEndian.Uint16(p)
	end = 2
	for each := Property(0); each <= property; each++ {
		start = end
		if flags&each.flag() == 0 {
			continue
		}
		switch lengthBytes, fixedBytes := each.shape(); lengthBytes {
		case 0:
			end += fixedBytes
		case 1:
			end += 1 + int(p[end])
		default:
			end += 4 + int(bigEndian.Uint32(p[end:]))
		}
	}
	return start, end
}

// Get returns a property's value without its length, or nil if it is absent.
func (p Properties) Get(property Property) []byte {
	if !p.Has(property) {
		return nil
	}
	start, end := p.span(property)
	lengthBytes, _ := property.shape()
	return p[start+lengthBytes : end : end]
}

// Headers returns the application headers.
func (p Properties) Headers() Headers { return p.Get(HeadersTable) }

// Number returns DeliveryMode, Priority or Timestamp, or 0 if it is absent.
func (p Properties) Number(property Property) int64 {
	var number int64
	for _, digit := range p.Get(property) {
		number = number<<8 | int64(digit)
	}
	return number
}

// With returns a copy in which the property has the value, or is absent if
// the value is nil.
func (p Properties) With(property Property, value []byte) Properties {
	start, end := p.span(property)
	out := append(make([]byte, 0, len(p)+len(value)+4), p[:start]...)
	flags := bigEndian.Uint16(p) &^ property.flag()
	if value != nil {
		flags |= property.flag()
		switch lengthBytes, _ := property.shape(); lengthBytes {
		case 0:
			out = append(out, value...)
		case 1:
			out = appendShort(out, value)
		default:
			out = appendLong(out, value)
		}
	}
	bigEndian.PutUint16(out, flags)
	return append(out, p[end:]...)
}

// WithHeaders returns a copy that has the headers in set, in place of any with
// the same names, and lacks those named in remove. The rest keep their bytes.
func (p Properties) WithHeaders(set Headers, remove ...string) Properties {
	return p.appendEdited(nil, set, remove)
}

// AppendWithout appends the properties less those headers, and less the table if that empties it.
func (p Properties) AppendWithout(out []byte, names []string) []byte {
	begin := len(out)
	out = p.appendEdited(out, nil, names)
	edited := Properties(out[begin:])
	if len(edited.Headers()) > 0 {
		return out
	}
	start, end := edited.span(HeadersTable)
	bigEndian.PutUint16(edited, bigEndian.Uint16(edited)&^HeadersTable.flag())
	return slices.Delete(out, begin+start, begin+end)
}

func (p Properties) appendEdited(out []byte, set Headers, remove []string) []byte {
	if len(set) == 0 && !p.Has(HeadersTable) {
		return append(out, p...)
	}
	if flags := bigEndian.Uint16(p); flags < HeadersTable.flag() { // no table, and nothing before its place
		out = bigEndian.AppendUint32(bigEndian.AppendUint16(out, flags|HeadersTable.flag()), uint32(len(set)))
		return append(append(out, set...), p[2:]...)
	}
	start, end := p.span(HeadersTable)
	out = bigEndian.AppendUint16(out, bigEndian.Uint16(p)|HeadersTable.flag())
	out = append(append(out, p[2:start]...), 0, 0, 0, 0)
	tableStart := len(out)
	for table := p[min(start+4, end):end]; len(table) > 0; {
		name, _, rest := splitEntry(table)
		if !set.has(name) && !listed(remove, name) {
			out = append(out, table[:len(table)-len(rest)]...)
		}
		table = rest
	}
	out = append(out, set...)
	bigEndian.PutUint32(out[tableStart-4:], uint32(len(out)-tableStart))
	return append(out, p[end:]...)
}

// listed compares in place: converting a long name to a string would allocate.
func listed(names []string, name []byte) bool {
	return slices.ContainsFunc(names, func(each string) bool { return each == string(name) })
}

func (h Headers) has(name []byte) bool {
	for entry := range h.All {
		if string(entry) == string(name) {
			return true
		}
	}
	return false
}
