package amqp10

import (
	"bytes"
	"encoding/hex"
	"net/url"
	"strconv"
	"unicode/utf8"

	"github.com/runnel/runnel/amqp/internal/wire"
)

// The names that RabbitMQ's conversions give a meaning.
const (
	exchangeAnnotation     = "x-exchange"
	routingKeyAnnotation   = "x-routing-key"
	copyAnnotation         = "x-cc"
	receivedTimeAnnotation = "x-opt-rabbitmq-received-time"
	basicAnnotations       = "x-basic-"
	typeAnnotation         = basicAnnotations + "type"
	receivedTimeHeader     = "timestamp_in_ms"
	messageIDHeader        = "x-message-id"
	correlationIDHeader    = "x-correlation-id"
	// encodedType is the type of a message whose body is AMQP 1.0 sections.
	encodedType = "amqp-1.0"
	// queueAddress starts the AMQP 1.0 address of a queue.
	queueAddress = "/queues/"
	uuidPrefix   = "urn:uuid:"
)

// maxHeadersBytes leaves room in the largest AMQP 0-9-1 frame for the other
// properties. Converting can enlarge a header, and those past this are left out.
const maxHeadersBytes = 122 << 10

// AppendEnvelope appends the message's head as AMQP 0-9-1 has it. The body
// needs no converting. The stream's name is the routing key of a message that gives none.
func (s *Stored) AppendEnvelope(out []byte, stream string) wire.Envelope {
	found := readSections(s)
	out = appendShort(out, shortText(found.annotations.get(exchangeAnnotation)))
	if key := found.routingKey(s); key != nil {
		out = appendShort(out, key)
	} else {
		out = appendShort(out, stream)
	}
	flagsAt, flags := len(out), uint16(0)
	out = append(out, 0, 0)
	bare := found.header.kind|found.annotations.kind|found.properties.kind == kindAbsent && !found.encodedBody
	for property := wire.ContentType; property <= wire.AppID; property++ {
		start := len(out)
		if property == wire.HeadersTable {
			out = found.appendHeaders(out, s.headers)
		} else if !bare {
			out = found.appendProperty(out, property)
		}
		if len(out) > start {
			flags |= 0x8000 >> property
		}
	}
	bigEndian.PutUint16(out[flagsAt:], flags)
	return out
}

// routingKey returns nil if the message has none but its stream's name.
func (s *sections) routingKey(stored *Stored) []byte {
	key := shortText(s.annotations.get(routingKeyAnnotation))
	if key == nil && len(stored.routingKey) > 0 {
		return stored.routingKey
	}
	return key
}

// appendProperty appends a property other than the headers, if the message has it.
func (s *sections) appendProperty(out []byte, property wire.Property) []byte {
	switch property {
	case wire.DeliveryMode:
		if durable := s.header.at(headerDurable); durable.boolean() {
			return append(out, 2)
		} else if durable.kind == kindBoolean {
			return append(out, 1)
		}
		return appendOctet(out, s.annotations.get(basicAnnotations+"delivery-mode"))
	case wire.Priority:
		return appendOctet(out, s.priority())
	case wire.Timestamp:
		if created := s.properties.at(propertyCreationTime); created.kind == kindTimestamp {
			return bigEndian.AppendUint64(out, uint64(created.integer()/1000))
		}
		return out
	}
	start := len(out)
	out, ok := s.appendText(append(out, 0), property)
	if !ok {
		return out[:start]
	}
	out[start] = byte(len(out) - start - 1)
	return out
}

func appendOctet(out []byte, v value) []byte {
	if v.isInteger() {
		return append(out, byte(v.integer()))
	}
	return out
}

func (s *sections) priority() value {
	if priority := s.header.at(headerPriority); priority.isInteger() {
		return priority
	}
	return s.annotations.get(basicAnnotations + "priority")
}

// appendText appends a property that is a short string, without its length.
func (s *sections) appendText(out []byte, property wire.Property) (_ []byte, ok bool) {
	var text []byte
	switch property {
	case wire.MessageID:
		return appendID(out, s.properties.at(propertyMessageID))
	case wire.CorrelationID:
		return appendID(out, s.properties.at(propertyCorrelationID))
	case wire.ContentType:
		text = shortText(s.properties.at(propertyContentType))
	case wire.ContentEncoding:
		text = shortText(s.properties.at(propertyContentEncoding))
	case wire.AppID:
		text = shortText(s.properties.at(propertyGroupID))
	case wire.ReplyTo:
		text = queueName(shortText(s.properties.at(propertyReplyTo)))
	case wire.UserID:
		if user := s.userID(); len(user) <= wire.MaxShort && isPlainText(user) {
			text = user
		}
	case wire.Expiration:
		if lifetime := s.header.at(headerTTL); lifetime.kind == kindUint {
			return strconv.AppendInt(out, lifetime.integer(), 10), true
		}
	case wire.Type:
		if s.encodedBody {
			return append(out, encodedType...), true
		}
		text = shortText(s.annotations.get(typeAnnotation))
	}
	return append(out, text...), text != nil
}

func (s *sections) userID() []byte {
	if user := s.properties.at(propertyUserID); user.kind == kindBinary || user.isText() {
		return user.data
	}
	return nil
}

// UserID returns the user that the message claims to be from, or nil.
func (s *Stored) UserID() []byte {
	found := readSections(s)
	return found.userID()
}

// shortText returns text that fits a short string, or else nil.
func shortText(v value) []byte {
	if v.isText() && len(v.data) <= wire.MaxShort {
		return v.data
	}
	return nil
}

func isPlainText(text []byte) bool { return utf8.Valid(text) && bytes.IndexByte(text, 0) < 0 }

// queueName turns the address of a queue into its name, and leaves any other as it is.
func queueName(address []byte) []byte {
	name, ok := bytes.CutPrefix(address, []byte(queueAddress))
	if !ok || bytes.IndexByte(name, '%') < 0 {
		return name
	}
	unescaped, err := url.PathUnescape(string(name))
	if err != nil {
		return nil
	}
	return []byte(unescaped)
}

// uuidGroups are the numbers of bytes between the hyphens of a UUID.
var uuidGroups = [...]int{4, 2, 2, 2, 6}

func appendUUID(out, uuid []byte) []byte {
	out = append(out, uuidPrefix...)
	for _, size := range uuidGroups {
		out = append(hex.AppendEncode(out, uuid[:size]), '-')
		uuid = uuid[size:]
	}
	return out[:len(out)-1]
}

// appendID appends a message ID or a correlation ID, if it can be a short string.
func appendID(out []byte, id value) (_ []byte, ok bool) {
	switch id.kind {
	case kindUUID:
		return appendUUID(out, id.data), true
	case kindUlong:
		return strconv.AppendUint(out, uint64(id.integer()), 10), true
	}
	text := shortText(id)
	return append(out, text...), text != nil
}

// displacedID returns an ID that must go in a header, as it cannot be a short string.
func (s *sections) displacedID(place int) value {
	if id := s.properties.at(place); id.kind == kindBinary || id.isText() && len(id.data) > wire.MaxShort {
		return id
	}
	return value{}
}

// isShown reports whether an annotation becomes a header of the same name.
func isShown[Text string | []byte](name Text) bool {
	if len(name) < 2 || name[0] != 'x' || name[1] != '-' {
		return false
	}
	switch string(name) {
	case exchangeAnnotation, routingKeyAnnotation, copyAnnotation, receivedTimeAnnotation, "x-death":
		return false
	}
	return len(name) < len(basicAnnotations) || string(name[:len(basicAnnotations)]) != basicAnnotations
}

// renamed are the headers that come from somewhere other than an entry of their own name.
var renamed = [...]string{"CC", receivedTimeHeader, messageIDHeader, correlationIDHeader}

func (s *sections) renamedHeader(name string) value {
	switch name {
	case "CC":
		return s.annotations.get(copyAnnotation)
	case receivedTimeHeader:
		if received := s.annotations.get(receivedTimeAnnotation); received.kind == kindTimestamp {
			return value{kindLong, codeLong, received.data}
		}
	case messageIDHeader:
		return s.displacedID(propertyMessageID)
	case correlationIDHeader:
		return s.displacedID(propertyCorrelationID)
	}
	return value{}
}

// findHeader returns what becomes the header of that name, but for the server's own.
func (s *sections) findHeader(name string) value {
	found := s.renamedHeader(name)
	if found.kind == kindAbsent && isShown(name) {
		found = s.annotations.get(name)
	}
	if found.kind == kindAbsent {
		found = s.application.get(name)
	}
	return found
}

// appendHeaders appends the table of headers, unless it is empty. Of entries
// with one name it keeps the one that findHeader would, after the server's own.
func (s *sections) appendHeaders(out []byte, own wire.Headers) []byte {
	t := tableWriter{out: append(append(out, 0, 0, 0, 0), own...), start: len(out) + 4}
	if s.annotations.kind|s.properties.kind != kindAbsent {
		for _, name := range renamed {
			t.add([]byte(name), s.renamedHeader(name))
		}
	}
	t.closeSource()
	for key, entry := range s.annotations.entries {
		if key.isText() && isShown(key.data) {
			t.add(key.data, entry)
		}
	}
	t.closeSource()
	for key, entry := range s.application.entries {
		if key.isText() {
			t.add(key.data, entry)
		}
	}
	if len(t.out) == t.start {
		return t.out[:len(out)]
	}
	return finishLong(t.out, t.start)
}

// maxSearchedBytes is how much of a table is searched for each new name. Beyond that a set is faster.
const maxSearchedBytes = 2 << 10

// tableWriter joins entries from several sources into an AMQP 0-9-1 table.
type tableWriter struct {
	out   []byte
	start int
	// earlier are the entries from earlier sources, and names has their names if they are many.
	earlier wire.Headers
	names   map[string]struct{}
}

func (t *tableWriter) closeSource() {
	t.earlier = t.out[t.start:]
	if len(t.earlier) > maxSearchedBytes {
		t.names = map[string]struct{}{}
		for name := range t.earlier.All {
			t.names[string(name)] = struct{}{}
		}
	}
}

func (t *tableWriter) taken(name []byte) bool {
	if t.names != nil {
		_, found := t.names[string(name)]
		return found
	}
	for each := range t.earlier.All {
		if bytes.Equal(each, name) {
			return true
		}
	}
	return false
}

func (t *tableWriter) add(name []byte, v value) {
	if v.kind == kindAbsent || v.kind == kindForeign || len(name) > wire.MaxShort || t.taken(name) {
		return
	}
	end := len(t.out)
	t.out = appendShort(t.out, name)
	if v.kind == kindBinary && (string(name) == messageIDHeader || string(name) == correlationIDHeader) {
		t.out = appendLong(append(t.out, 'x'), v.data)
	} else {
		t.out = appendField(t.out, v)
	}
	if len(t.out)-t.start > maxHeadersBytes {
		t.out = t.out[:end]
	}
}

// appendField appends a valid value as an AMQP 0-9-1 field.
func appendField(out []byte, v value) []byte {
	switch v.kind {
	case kindBoolean:
		if v.boolean() {
			return append(out, 't', 1)
		}
		return append(out, 't', 0)
	case kindUbyte:
		return append(out, 'B', v.data[0])
	case kindByte:
		return append(out, 'b', v.data[0])
	case kindUshort:
		return append(append(out, 'u'), v.data...)
	case kindShort:
		return append(append(out, 's'), v.data...)
	case kindUint:
		return bigEndian.AppendUint32(append(out, 'i'), uint32(v.integer()))
	case kindInt:
		return bigEndian.AppendUint32(append(out, 'I'), uint32(v.integer()))
	case kindUlong, kindLong:
		return bigEndian.AppendUint64(append(out, 'l'), uint64(v.integer()))
	case kindFloat:
		return append(append(out, 'f'), v.data...)
	case kindDouble:
		return append(append(out, 'd'), v.data...)
	case kindTimestamp:
		return bigEndian.AppendUint64(append(out, 'T'), uint64(v.integer()/1000))
	case kindBinary, kindString, kindSymbol:
		return appendLong(append(out, 'S'), v.data)
	case kindUUID:
		return finishLong(appendUUID(append(out, 'S', 0, 0, 0, 0), v.data), len(out)+5)
	case kindList, kindArray, kindMap:
		return appendNested(out, v)
	}
	return append(out, 'V')
}

func appendNested(out []byte, v value) []byte {
	start := len(out) + 5
	if v.kind != kindMap {
		out = append(out, 'A', 0, 0, 0, 0)
		for element := range v.elements {
			if element.kind != kindForeign {
				out = appendField(out, element)
			}
		}
		return finishLong(out, start)
	}
	out = append(out, 'F', 0, 0, 0, 0)
	for key, entry := range v.entries {
		if name := shortText(key); name != nil && entry.kind != kindForeign {
			out = appendField(appendShort(out, name), entry)
		}
	}
	return finishLong(out, start)
}
