package wire

import (
	"bytes"
	"math"
	"strconv"

	"github.com/runnel/runnel/filter"
)

// The headers that hold a message's terms.
const (
	FilterValueHeader = "x-stream-filter-value"
	KeysHeader        = "x-stream-keys"
)

// Fields shows an Envelope to filters. It reuses its buffers from one message
// to the next, so it does not allocate once warm.
type Fields struct {
	envelope Envelope
	headers  Headers
	terms    [filter.Kinds][][]byte
	digits   [filter.Kinds][]byte
}

// View moves to the message in the envelope, and returns f.
func (f *Fields) View(envelope []byte) filter.Fields {
	f.envelope = envelope
	f.headers = f.envelope.Properties().Headers()
	return f
}

// Header implements filter.Fields.
func (f *Fields) Header(name string) filter.Value {
	field := f.headers.Get(name)
	switch field.Type {
	case 0, 'V':
		return filter.Value{}
	case 'S', 'x':
		return filter.Value{Type: filter.Text, Text: field.Data}
	case 't':
		return filter.Value{Type: filter.Boolean, Boolean: field.Data[0] != 0}
	case 'T':
		return milliseconds(int64(bigEndian.Uint64(field.Data)))
	}
	if integer, ok := field.Integer(); ok {
		return filter.Value{Type: filter.Integer, Integer: integer}
	}
	if float, ok := field.float(); ok {
		return filter.Value{Type: filter.Float, Float: float}
	}
	return filter.Value{Type: filter.Opaque}
}

func milliseconds(seconds int64) filter.Value {
	const most = math.MaxInt64 / 1000
	return filter.Value{Type: filter.Integer, Integer: max(-most, min(seconds, most)) * 1000}
}

var filterProperties = [...]Property{
	filter.PropertyMessageID:       MessageID,
	filter.PropertyCorrelationID:   CorrelationID,
	filter.PropertyContentType:     ContentType,
	filter.PropertyContentEncoding: ContentEncoding,
	filter.PropertyReplyTo:         ReplyTo,
	filter.PropertyType:            Type,
	filter.PropertyUserID:          UserID,
	filter.PropertyAppID:           AppID,
	filter.PropertyPriority:        Priority,
	filter.PropertyCreationTime:    Timestamp,
}

// Property implements filter.Fields.
func (f *Fields) Property(name filter.Property) filter.Value {
	if name == filter.PropertySubject {
		return filter.Value{Type: filter.Text, Text: f.envelope.RoutingKey()}
	}
	properties, property := f.envelope.Properties(), filterProperties[name]
	switch {
	case !properties.Has(property):
		return filter.Value{}
	case property == Priority:
		return filter.Value{Type: filter.Integer, Integer: properties.Number(Priority)}
	case property == Timestamp:
		return milliseconds(properties.Number(Timestamp))
	}
	return filter.Value{Type: filter.Text, Text: properties.Get(property)}
}

// Terms implements filter.Fields. It passes over what TermsReadable refuses.
func (f *Fields) Terms(kind filter.Kind) [][]byte {
	f.terms[kind], f.digits[kind] = f.terms[kind][:0], f.digits[kind][:0]
	switch kind {
	case filter.FilterValue:
		f.addTerms(kind, f.headers.Get(FilterValueHeader))
	case filter.Key:
		if field := f.headers.Get(KeysHeader); field.IsText() {
			f.addWords(kind, field.Data)
		} else {
			f.addTerms(kind, field)
		}
	case filter.MessageID:
		if properties := f.envelope.Properties(); properties.Has(MessageID) {
			f.terms[kind] = append(f.terms[kind], properties.Get(MessageID))
		}
	}
	return f.terms[kind]
}

func (f *Fields) addWords(kind filter.Kind, text []byte) {
	for word := range bytes.SplitSeq(text, []byte{' '}) {
		if len(word) > 0 {
			f.terms[kind] = append(f.terms[kind], word)
		}
	}
}

func (f *Fields) addTerms(kind filter.Kind, field Field) {
	for element := range field.Elements {
		if element.IsText() {
			f.terms[kind] = append(f.terms[kind], element.Data)
		} else if integer, ok := element.Integer(); ok {
			start := len(f.digits[kind])
			f.digits[kind] = strconv.AppendInt(f.digits[kind], integer, 10)
			f.terms[kind] = append(f.terms[kind], f.digits[kind][start:])
		}
	}
}

// TermsReadable reports whether a header can give terms: it is void, text, an
// integer, or an array of those.
func TermsReadable(field Field) bool {
	for element := range field.Elements {
		if _, isInteger := element.Integer(); element.Present() && !element.IsText() && !isInteger {
			return false
		}
	}
	return true
}
