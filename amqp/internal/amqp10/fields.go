package amqp10

import (
	"github.com/runnel/runnel/amqp/internal/wire"
	"github.com/runnel/runnel/filter"
)

// Fields shows a stored head of either kind to filters, where it lies. A filter
// sees an AMQP 1.0 message as an AMQP 0-9-1 reader does, but that times keep
// their milliseconds, and the message's own subject comes before its routing key.
// It does not allocate once warm.
type Fields struct {
	// Stream is the routing key of a message that gives none.
	Stream string

	// envelope reads an AMQP 0-9-1 message, and the headers that the server gave one of AMQP 1.0.
	envelope wire.Fields
	stored   Stored
	sections sections

	// Each result has its own memory, since a filter may hold several at once.
	texts     [filter.PropertySubject + 1][]byte
	uuids     []byte
	messageID [1][]byte
	// single holds one converted header as an envelope, and terms reads that.
	single [filter.Kinds][]byte
	terms  wire.Fields
}

// View moves to the message with that head.
func (f *Fields) View(head []byte) filter.Fields {
	plain := f.envelope.View(head)
	if !f.stored.Read(head) {
		return plain
	}
	f.sections, f.uuids = readSections(&f.stored), f.uuids[:0]
	return f
}

// Header implements filter.Fields.
func (f *Fields) Header(name string) filter.Value {
	if own := f.envelope.Header(name); own.Type != filter.Missing {
		return own
	}
	switch v := f.sections.findHeader(name); v.kind {
	case kindAbsent, kindNull, kindForeign:
		return filter.Value{}
	case kindBoolean:
		return filter.Value{Type: filter.Boolean, Boolean: v.boolean()}
	case kindFloat, kindDouble:
		return filter.Value{Type: filter.Float, Float: v.float()}
	case kindBinary, kindString, kindSymbol:
		return filter.Value{Type: filter.Text, Text: v.data}
	case kindUUID:
		start := len(f.uuids)
		f.uuids = appendUUID(f.uuids, v.data)
		return filter.Value{Type: filter.Text, Text: f.uuids[start:]}
	case kindList, kindMap, kindArray:
		return filter.Value{Type: filter.Opaque}
	default:
		return filter.Value{Type: filter.Integer, Integer: v.integer()}
	}
}

var textProperties = [...]wire.Property{
	filter.PropertyMessageID:       wire.MessageID,
	filter.PropertyCorrelationID:   wire.CorrelationID,
	filter.PropertyContentType:     wire.ContentType,
	filter.PropertyContentEncoding: wire.ContentEncoding,
	filter.PropertyReplyTo:         wire.ReplyTo,
	filter.PropertyType:            wire.Type,
	filter.PropertyUserID:          wire.UserID,
	filter.PropertyAppID:           wire.AppID,
}

// Property implements filter.Fields.
func (f *Fields) Property(name filter.Property) filter.Value {
	switch name {
	case filter.PropertySubject:
		return filter.Value{Type: filter.Text, Text: f.subject()}
	case filter.PropertyPriority:
		if priority := f.sections.priority(); priority.isInteger() {
			return filter.Value{Type: filter.Integer, Integer: int64(byte(priority.integer()))}
		}
	case filter.PropertyCreationTime:
		if created := f.sections.properties.at(propertyCreationTime); created.kind == kindTimestamp {
			return filter.Value{Type: filter.Integer, Integer: created.integer()}
		}
	default:
		text, ok := f.sections.appendText(f.texts[name][:0], textProperties[name])
		f.texts[name] = text
		if ok {
			return filter.Value{Type: filter.Text, Text: text}
		}
	}
	return filter.Value{}
}

func (f *Fields) subject() []byte {
	if subject := f.sections.properties.at(propertySubject); subject.isText() {
		return subject.data
	}
	if key := f.sections.routingKey(&f.stored); key != nil {
		return key
	}
	f.texts[filter.PropertySubject] = append(f.texts[filter.PropertySubject][:0], f.Stream...)
	return f.texts[filter.PropertySubject]
}

// Terms implements filter.Fields.
func (f *Fields) Terms(kind filter.Kind) [][]byte {
	if kind == filter.MessageID {
		id := f.Property(filter.PropertyMessageID)
		if id.Type == filter.Missing {
			return nil
		}
		f.messageID[0] = id.Text
		return f.messageID[:]
	}
	name := wire.KeysHeader
	if kind == filter.FilterValue {
		name = wire.FilterValueHeader
	}
	if f.stored.headers.Get(name).Present() {
		return f.envelope.Terms(kind)
	}
	v := f.sections.findHeader(name)
	if v.kind == kindAbsent {
		return nil
	}
	single := append(bigEndian.AppendUint32(f.single[kind][:0], headersFlag), 0, 0, 0, 0)
	f.single[kind] = finishLong(appendField(appendShort(single, name), v), len(single))
	return f.terms.View(f.single[kind]).Terms(kind)
}
