package amqp10

import (
	"github.com/runnel/runnel/amqp/internal/argument"
	"github.com/runnel/runnel/amqp/internal/wire"
)

// A message is stored as it came, in two parts. Its body is what an AMQP 0-9-1
// reader gets as the body, and its head has the rest, the skeleton:
//
//	+----------+-------------+-------+----------------+------+----------+
//	| exchange | routing key | flags | headers, maybe | form | skeleton |
//	|  short   |    short    |   2   |                |  1   |          |
//	+----------+-------------+-------+----------------+------+----------+
//
// Up to the form this is a wire.Envelope. Its encoding tag is the lowest bit of
// the flags, which no AMQP 0-9-1 message has. The headers are those that the
// server gives the message, so wire.Properties.WithHeaders edits both kinds alike.
// The exchange is empty, and so is the routing key until the message moves to another stream.
const (
	encodingTag = 0x0001
	headersFlag = 0x2000
	// plainStart is the first four bytes of a head with no headers.
	plainStart = encodingTag
)

// The form says how skeleton and body make the message.
const (
	// formPrefix is the skeleton and then the body.
	formPrefix = 0
	// formHollow has every section in the skeleton, with the contents of the data sections cut out.
	formHollow = 1
	// formOpaque is the body alone, which is not valid AMQP 1.0.
	formOpaque = 2
	formMask   = 0x03
	// formSameFrame marks a message that came in one frame with the message before it.
	formSameFrame = 0x80
)

// IsStored reports whether a stored head is of AMQP 1.0, and not of AMQP 0-9-1.
func IsStored(head []byte) bool { return wire.Envelope(head).Properties()[1]&encodingTag != 0 }

// Origin is what a publish frame says about a message.
type Origin struct {
	// FilterValue and Producer are empty if there is none.
	FilterValue, Producer []byte
	Sequence              int64
	// SameFrame is set for each message of a frame but the first.
	SameFrame bool
}

// Parts is a message, ready to be stored.
type Parts struct {
	Head, Body []byte
	// Bare is set if the message has nothing that a filter could read.
	Bare bool
	// Invalid is set if it is not valid AMQP 1.0. A lax reader may find properties in it even so.
	Invalid bool
}

// Split divides any bytes into parts. It reuses the memory of the last head.
// The body shares the message's bytes, unless it has several data sections.
func (p *Parts) Split(message []byte, origin *Origin) {
	head := appendOrigin(p.Head[:0], origin)
	var form byte
	if origin.SameFrame {
		form = formSameFrame
	}
	o, ok := readOutline(message)
	p.Invalid = !ok
	p.Bare = len(origin.FilterValue) == 0 && (o.bodyStart == 0 || !ok)
	switch {
	case !ok:
		head = append(head, form|formOpaque)
		p.Head, p.Body = head, message
	case o.encoded:
		p.Head, p.Body = append(append(head, form), message[:o.bodyStart]...), message[o.bodyStart:]
	case o.dataSections == 1 && !o.hasFooter:
		cut := len(message) - o.dataBytes
		p.Head, p.Body = append(append(head, form), message[:cut]...), message[cut:]
	default:
		p.Head, p.Body = hollow(append(head, form|formHollow), message, o)
	}
}

func appendOrigin(out []byte, origin *Origin) []byte {
	if len(origin.FilterValue) == 0 && len(origin.Producer) == 0 {
		return bigEndian.AppendUint32(out, plainStart)
	}
	out = append(bigEndian.AppendUint32(out, plainStart|headersFlag), 0, 0, 0, 0)
	start := len(out)
	if len(origin.FilterValue) > 0 {
		out = appendLong(append(appendShort(out, wire.FilterValueHeader), 'S'), origin.FilterValue)
	}
	if len(origin.Producer) > 0 {
		out = appendLong(append(appendShort(out, argument.ProducerHeader), 'S'), origin.Producer)
		out = wire.Headers(out).AppendInteger(argument.SequenceHeader, origin.Sequence)
	}
	return finishLong(out, start)
}

// isOrigin reports whether a header is one that appendOrigin writes.
func isOrigin(name []byte) bool {
	return string(name) == wire.FilterValueHeader || string(name) == argument.ProducerHeader || string(name) == argument.SequenceHeader
}

// hollow appends a message's skeleton to the head, and joins its data.
func hollow(head, message []byte, o outline) (_, body []byte) {
	for len(message) > 0 {
		section, described := cutDescriptor(message)
		v, rest := cutValue(described)
		switch {
		case section != sectionData:
			v.data = nil
		case o.dataSections == 1:
			body = v.data
		default:
			body = append(body, v.data...)
		}
		head = append(head, message[:len(message)-len(rest)-len(v.data)]...)
		message = rest
	}
	return head, body
}

// Stored is the head of a stored message, taken apart.
type Stored struct {
	routingKey []byte
	headers    wire.Headers
	form       byte
	skeleton   []byte
}

// Read takes a head apart, and reports whether it is of AMQP 1.0.
func (s *Stored) Read(head []byte) bool {
	if bigEndian.Uint32(head) == plainStart {
		*s = Stored{form: head[4], skeleton: head[5:]}
		return true
	}
	return s.readWithHeaders(head)
}

func (s *Stored) readWithHeaders(head []byte) bool {
	if !IsStored(head) {
		return false
	}
	properties := wire.Envelope(head).Properties()
	s.routingKey, s.headers = wire.Envelope(head).RoutingKey(), properties.Headers()
	rest := properties[2:]
	if properties.Has(wire.HeadersTable) {
		rest = rest[4+len(s.headers):]
	}
	s.form, s.skeleton = rest[0], rest[1:]
	return true
}

// SameFrame reports whether the message came in one frame with the message before it.
func (s *Stored) SameFrame() bool { return s.form&formSameFrame != 0 }

// Prefix returns the bytes that make the message if the body follows them.
// That serves for nearly all messages, and Encoder serves for all.
func (s *Stored) Prefix() (prefix []byte, ok bool) {
	return s.skeleton, s.form&formMask != formHollow && (len(s.headers) == 0 || !s.amended())
}

// FollowingPrefix is a quick Read, SameFrame and Prefix for a message that has no
// headers of the server's and is not the first of its frame. For any other it reports false.
func FollowingPrefix(head []byte) (prefix []byte, ok bool) {
	if len(head) < 5 || bigEndian.Uint32(head) != plainStart || head[4] != formSameFrame|formPrefix {
		return nil, false
	}
	return head[5:], true
}

// amended reports whether the server has added headers since the message came, as it does to a dead letter.
func (s *Stored) amended() bool {
	for name := range s.headers.All {
		if !isOrigin(name) {
			return s.form&formMask != formOpaque
		}
	}
	return false
}

func appendShort[Text string | []byte](out []byte, text Text) []byte {
	return append(append(out, byte(len(text))), text...)
}

func appendLong(out, text []byte) []byte {
	return append(bigEndian.AppendUint32(out, uint32(len(text))), text...)
}

// finishLong fills in the four bytes before out[start] with the size of the rest.
func finishLong(out []byte, start int) []byte {
	bigEndian.PutUint32(out[start-4:], uint32(len(out)-start))
	return out
}
