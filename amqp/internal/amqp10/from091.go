package amqp10

import (
	"bytes"
	"encoding/hex"
	"math"

	"github.com/runnel/runnel/amqp/internal/argument"
	"github.com/runnel/runnel/amqp/internal/wire"
)

// maxTextBytes is the longest header that RabbitMQ converts to a string. A longer one is binary.
const maxTextBytes = 4096

// Encoder gives any stored message in AMQP 1.0, all but its body. It reuses its memory.
type Encoder struct {
	// Skeleton is the message without its body, and Gaps are where that goes, in order.
	Skeleton []byte
	Gaps     []Gap
}

// Gap is a place in a skeleton that takes the next bytes of the body.
type Gap struct{ At, Size int }

// Encode encodes a stored message of either kind. The body is nil if it is stored apart.
// It cannot be checked then, and so goes in a data section whatever its type says.
func (e *Encoder) Encode(head, body []byte, bodySize int) {
	e.Skeleton, e.Gaps = e.Skeleton[:0], e.Gaps[:0]
	var s Stored
	if s.Read(head) {
		e.restore(&s, bodySize)
		return
	}
	envelope := wire.Envelope(head)
	properties := envelope.Properties()
	out := appendHeader(e.Skeleton, properties)
	out = appendAnnotations(out, envelope)
	out = appendProperties(out, properties)
	out = appendApplicationProperties(out, properties.Headers())
	if string(properties.Get(wire.Type)) != encodedType || len(body) != bodySize || !isBody(body) {
		out = appendSize(appendDescriptor(out, sectionData), codeBinary8, bodySize)
	}
	e.Skeleton, e.Gaps = out, append(e.Gaps, Gap{len(out), bodySize})
}

func isBody(sections []byte) bool {
	o, ok := readOutline(sections)
	return ok && o.bodyStart == 0 && (o.encoded || o.dataSections > 0)
}

// restore gives back a message that came as AMQP 1.0.
func (e *Encoder) restore(s *Stored, bodySize int) {
	amending := s.amended()
	skipAnnotations := amending
	for rest := s.skeleton; len(rest) > 0; {
		section, described := cutDescriptor(rest)
		if amending && section >= sectionAnnotations {
			e.Skeleton, amending = appendAmended(e.Skeleton, s), false
		}
		var after []byte
		var size int64
		if section == sectionData {
			size, after, _ = cutSize(described[0], described[1:])
		} else {
			_, after = cutValue(described)
		}
		if section != sectionAnnotations || !skipAnnotations {
			e.Skeleton = append(e.Skeleton, rest[:len(rest)-len(after)]...)
		}
		if size > 0 {
			e.Gaps = append(e.Gaps, Gap{len(e.Skeleton), int(size)})
			bodySize -= int(size)
		}
		rest = after
	}
	if amending {
		e.Skeleton = appendAmended(e.Skeleton, s)
	}
	if bodySize > 0 {
		e.Gaps = append(e.Gaps, Gap{len(e.Skeleton), bodySize})
	}
}

// appendAmended appends a message's annotations, with the headers that the server has added.
func appendAmended(out []byte, s *Stored) []byte {
	m := openCompound(appendDescriptor(out, sectionAnnotations), codeMap8)
	for name, field := range s.headers.All {
		if !isOrigin(name) {
			m.addEntry(codeSymbol8, name, field)
		}
	}
	annotations := readSections(s).annotations
	_, rest, _ := cutSize(annotations.code, annotations.data)
	for len(rest) > 0 {
		key, after := cutValue(rest)
		_, after = cutValue(after)
		if !key.isText() || isOrigin(key.data) || s.headers.Get(string(key.data)).Type == 0 {
			m.out = append(m.out, rest[:len(rest)-len(after)]...)
			m.count += 2
		}
		rest = after
	}
	return m.close()
}

func appendHeader(out []byte, properties wire.Properties) []byte {
	l := openCompound(appendDescriptor(out, sectionHeader), codeList8)
	if properties.Number(wire.DeliveryMode) == 2 {
		l.add(append(l.out, codeTrue))
	} else {
		l.add(append(l.out, codeFalse))
	}
	if properties.Has(wire.Priority) {
		l.add(append(l.out, codeUbyte, byte(properties.Number(wire.Priority))))
	} else {
		l.addNull()
	}
	if lifetime, _ := argument.Expiration(properties); lifetime != argument.None {
		l.add(appendUint(l.out, uint32(min(lifetime, math.MaxUint32))))
	} else {
		l.addNull()
	}
	l.add(append(l.out, codeTrue))  // first acquirer
	l.add(append(l.out, codeUint0)) // delivery count
	return l.close()
}

func appendAnnotations(out []byte, envelope wire.Envelope) []byte {
	properties := envelope.Properties()
	m := openCompound(appendDescriptor(out, sectionAnnotations), codeMap8)
	m.addText(exchangeAnnotation, envelope.Exchange())
	m.addText(routingKeyAnnotation, envelope.RoutingKey())
	if properties.Has(wire.Type) {
		m.addText(typeAnnotation, properties.Get(wire.Type))
	}
	for name, field := range properties.Headers().All {
		switch {
		case string(name) == argument.CopyHeader && field.Type == 'A':
			m.addEntry(codeSymbol8, []byte(copyAnnotation), field)
		case string(name) == exchangeAnnotation || string(name) == routingKeyAnnotation || string(name) == wire.OwnDeathsHeader:
		case string(name) == typeAnnotation && properties.Has(wire.Type):
		case isExtension(name):
			m.addEntry(codeSymbol8, name, field)
		}
	}
	return m.close()
}

func isExtension(name []byte) bool { return bytes.HasPrefix(name, []byte("x-")) }

// appendProperties leaves the section out if it would be empty.
func appendProperties(out []byte, properties wire.Properties) []byte {
	l := openCompound(appendDescriptor(out, sectionProperties), codeList8)
	l.addID(properties.Get(wire.MessageID))
	l.addOptional(codeBinary8, properties.Get(wire.UserID))
	l.addNull() // to
	l.addNull() // subject
	if properties.Has(wire.ReplyTo) {
		var address [len(queueAddress) + 3*wire.MaxShort]byte
		l.addOptional(codeString8, appendEscaped(append(address[:0], queueAddress...), properties.Get(wire.ReplyTo)))
	} else {
		l.addNull()
	}
	l.addID(properties.Get(wire.CorrelationID))
	l.addOptional(codeSymbol8, properties.Get(wire.ContentType))
	l.addOptional(codeSymbol8, properties.Get(wire.ContentEncoding))
	l.addNull() // absolute expiry time
	if properties.Has(wire.Timestamp) {
		l.add(appendTimestamp(l.out, properties.Number(wire.Timestamp)))
	} else {
		l.addNull()
	}
	l.addOptional(codeString8, properties.Get(wire.AppID))
	l.dropLastNulls()
	if l.count == 0 {
		return l.out[:len(out)]
	}
	return l.close()
}

// appendEscaped percent-encodes all but the unreserved characters of a URI.
func appendEscaped(out, text []byte) []byte {
	const digits = "0123456789ABCDEF"
	for _, c := range text {
		if letter := c | 0x20; 'a' <= letter && letter <= 'z' || '0' <= c && c <= '9' || c == '-' || c == '.' || c == '_' || c == '~' {
			out = append(out, c)
		} else {
			out = append(out, '%', digits[c>>4], digits[c&0x0F])
		}
	}
	return out
}

// appendApplicationProperties leaves out tables and arrays, which AMQP 1.0 does not allow there.
func appendApplicationProperties(out []byte, headers wire.Headers) []byte {
	m := openCompound(appendDescriptor(out, sectionApplicationProperties), codeMap8)
	for name, field := range headers.All {
		if !isExtension(name) && field.Type != 'A' && field.Type != 'F' {
			m.addEntry(codeString8, name, field)
		}
	}
	if m.count == 0 {
		return m.out[:len(out)]
	}
	return m.close()
}

// parseUUID reads an ID of the form that appendUUID writes.
func parseUUID(id []byte) (uuid [16]byte, ok bool) {
	rest, ok := bytes.CutPrefix(id, []byte(uuidPrefix))
	if !ok || len(rest) != 2*len(uuid)+len(uuidGroups)-1 {
		return uuid, false
	}
	into := uuid[:]
	for _, size := range uuidGroups {
		_, err := hex.Decode(into, rest[:2*size])
		into, rest = into[size:], rest[2*size:]
		if err != nil || len(rest) > 0 && rest[0] != '-' {
			return uuid, false
		}
		rest = rest[min(1, len(rest)):]
	}
	return uuid, true
}
