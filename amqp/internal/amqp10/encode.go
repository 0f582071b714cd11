package amqp10

import (
	"math"

	"github.com/runnel/runnel/amqp/internal/wire"
)

func appendDescriptor(out []byte, section byte) []byte {
	return append(out, codeDescribed, codeSmallUlong, section)
}

// appendSize starts text or binary, with that constructor or else its wide form.
func appendSize(out []byte, code byte, size int) []byte {
	if size <= math.MaxUint8 {
		return append(out, code, byte(size))
	}
	return bigEndian.AppendUint32(append(out, code|wide), uint32(size))
}

func appendSized[Text string | []byte](out []byte, code byte, text Text) []byte {
	return append(appendSize(out, code, len(text)), text...)
}

func appendUint(out []byte, number uint32) []byte {
	switch {
	case number == 0:
		return append(out, codeUint0)
	case number <= math.MaxUint8:
		return append(out, codeSmallUint, byte(number))
	}
	return bigEndian.AppendUint32(append(out, codeUint), number)
}

func appendTimestamp(out []byte, seconds int64) []byte {
	const most = math.MaxInt64 / 1000
	return bigEndian.AppendUint64(append(out, codeTimestamp), uint64(max(-most, min(seconds, most))*1000))
}

// sameData has the constructor for each AMQP 0-9-1 type whose bytes need no change.
var sameData = [256]byte{
	'b': codeByte, 'B': codeUbyte, 's': codeShort, 'u': codeUshort, 'I': codeInt, 'i': codeUint,
	'l': codeLong, 'f': codeFloat, 'd': codeDouble, 'V': codeNull,
}

// smallForms has the constructor for an integer that fits a byte.
var smallForms = [256]byte{'I': codeSmallInt, 'i': codeSmallUint, 'l': codeSmallLong}

// appendValue appends an AMQP 0-9-1 field.
func appendValue(out []byte, field wire.Field) []byte {
	switch field.Type {
	case 't':
		return append(out, codeBoolean, min(field.Data[0], 1))
	case 'I', 'i', 'l':
		// A negative one keeps its full width, since some clients misread it in a single byte.
		if number, _ := field.Integer(); number >= 0 && number <= math.MaxInt8 {
			return append(out, smallForms[field.Type], byte(number))
		}
	case 'S':
		if len(field.Data) <= maxTextBytes && isPlainText(field.Data) {
			return appendSized(out, codeString8, field.Data)
		}
		return appendSized(out, codeBinary8, field.Data)
	case 'x':
		return appendSized(out, codeBinary8, field.Data)
	case 'T':
		return appendTimestamp(out, int64(bigEndian.Uint64(field.Data)))
	case 'D':
		decimal := wire.Decimal{Scale: field.Data[0], Value: int32(bigEndian.Uint32(field.Data[1:]))}
		return bigEndian.AppendUint64(append(out, codeDouble), math.Float64bits(decimal.Float()))
	case 'A', 'F':
		return appendCompound(out, field)
	}
	return append(append(out, sameData[field.Type]), field.Data...)
}

func appendCompound(out []byte, field wire.Field) []byte {
	if field.Type == 'A' {
		l := openCompound(out, codeList8)
		for element := range field.Elements {
			l.add(appendValue(l.out, element))
		}
		return l.close()
	}
	m := openCompound(out, codeMap8)
	for name, entry := range wire.Headers(field.Data).All {
		m.addEntry(codeSymbol8, name, entry)
	}
	return m.close()
}

// compound is a list or a map that is being appended to out.
type compound struct {
	out []byte
	// start is where its first element is, after the constructor, size and count of the narrow form.
	start, count int
	// lastNulls is how many addNull has added since any other element.
	lastNulls int
}

func openCompound(out []byte, code byte) compound {
	return compound{out: append(out, code, 0, 0), start: len(out) + 3}
}

// add takes out, with one more element.
func (c *compound) add(out []byte) {
	c.out, c.lastNulls = out, 0
	c.count++
}

func (c *compound) addNull() {
	c.out = append(c.out, codeNull)
	c.count++
	c.lastNulls++
}

func (c *compound) dropLastNulls() {
	c.out, c.count, c.lastNulls = c.out[:len(c.out)-c.lastNulls], c.count-c.lastNulls, 0
}

func (c *compound) addOptional(code byte, text []byte) {
	if text == nil {
		c.addNull()
	} else {
		c.add(appendSized(c.out, code, text))
	}
}

func (c *compound) addID(id []byte) {
	if uuid, ok := parseUUID(id); ok {
		c.add(append(append(c.out, codeUUID), uuid[:]...))
	} else {
		c.addOptional(codeString8, id)
	}
}

func (c *compound) addText(name string, text []byte) {
	c.add(appendSized(c.out, codeSymbol8, name))
	c.add(appendSized(c.out, codeString8, text))
}

func (c *compound) addEntry(nameCode byte, name []byte, field wire.Field) {
	c.add(appendSized(c.out, nameCode, name))
	c.add(appendValue(c.out, field))
}

// close fills in the size and the count, moving the elements up if those need the wide form.
func (c *compound) close() []byte {
	out, size := c.out, len(c.out)-c.start
	if size < math.MaxUint8 {
		out[c.start-2], out[c.start-1] = byte(size+1), byte(c.count)
		return out
	}
	out = append(out, 0, 0, 0, 0, 0, 0)
	copy(out[c.start+6:], out[c.start:])
	out[c.start-3] |= wide
	bigEndian.PutUint32(out[c.start-2:], uint32(size+4))
	bigEndian.PutUint32(out[c.start+2:], uint32(c.count))
	return out
}
