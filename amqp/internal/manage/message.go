package manage

import (
	"bufio"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"math"
	"unicode/utf8"

	"github.com/runnel/runnel/amqp/internal/argument"
	"github.com/runnel/runnel/amqp/internal/broker"
	"github.com/runnel/runnel/amqp/internal/refusal"
	"github.com/runnel/runnel/amqp/internal/wire"
)

// propertyNames are RabbitMQ's.
var propertyNames = map[string]wire.Property{
	"content_type": wire.ContentType, "content_encoding": wire.ContentEncoding, "headers": wire.HeadersTable,
	"delivery_mode": wire.DeliveryMode, "priority": wire.Priority, "correlation_id": wire.CorrelationID,
	"reply_to": wire.ReplyTo, "expiration": wire.Expiration, "message_id": wire.MessageID, "timestamp": wire.Timestamp,
	"type": wire.Type, "user_id": wire.UserID, "app_id": wire.AppID, "cluster_id": wire.ClusterID,
}

func describeProperties(properties wire.Properties) table {
	described := table{}
	for name, property := range propertyNames {
		switch {
		case !properties.Has(property):
		case property == wire.HeadersTable:
			described[name] = properties.WithHeaders(nil, wire.BlindCopyHeader, wire.OwnDeathsHeader).Headers().Table()
		case property == wire.DeliveryMode || property == wire.Priority || property == wire.Timestamp:
			described[name] = properties.Number(property)
		default:
			described[name] = properties.Get(property)
		}
	}
	return described
}

// encodeProperties passes over unknown names, as RabbitMQ does.
func encodeProperties(described table) (wire.Properties, error) {
	properties := wire.Properties(wire.NoProperties)
	for name, value := range described {
		if property, known := propertyNames[name]; known && value != nil {
			encoded, advice := encodeProperty(property, value)
			if advice != "" {
				return nil, refusal.Invalid.Errorf("invalid property '%s': use %s", name, advice)
			}
			properties = properties.With(property, append([]byte{}, encoded...)) // nil would mean absent
		}
	}
	return properties, nil
}

// encodeProperty gives advice if the value will not do.
func encodeProperty(property wire.Property, value any) (encoded []byte, advice string) {
	number, isNumber := argument.Integer(value)
	switch property {
	case wire.HeadersTable:
		headers, isTable := value.(wire.Table)
		if array, isArray := value.([]any); !isTable && (!isArray || len(array) > 0) {
			return nil, "an object"
		}
		return headers.Encode(), ""
	case wire.DeliveryMode, wire.Priority:
		if !isNumber || number < 0 || number > math.MaxUint8 {
			return nil, "a whole number from 0 to 255"
		}
		return []byte{byte(number)}, ""
	case wire.Timestamp:
		if !isNumber {
			return nil, "a whole number of seconds since 1970"
		}
		return binary.BigEndian.AppendUint64(nil, uint64(number)), ""
	}
	text, isText := value.(string)
	if !isText || len(text) > wire.MaxShort {
		return nil, "text of at most 255 bytes"
	}
	return []byte(text), ""
}

// messageView is all of a message but its payload.
type messageView struct {
	Exchange     string `json:"exchange"`
	RoutingKey   string `json:"routing_key"`
	Properties   table  `json:"properties"`
	PayloadBytes int    `json:"payload_bytes"`
}

func describeMessage(content *broker.Content) messageView {
	envelope := content.Envelope
	return messageView{
		Exchange: jsonText(string(envelope.Exchange())), RoutingKey: jsonText(string(envelope.RoutingKey())),
		Properties: describeProperties(envelope.Properties()), PayloadBytes: content.BodySize,
	}
}

// messageWriter writes the elements of an array of messages, holding only a piece of a payload at a time.
type messageWriter struct {
	out *bufio.Writer
	// truncate, if positive, is the most bytes of a payload to write.
	truncate     int64
	alwaysBase64 bool

	begun bool
	piece [32 << 10]byte
}

var errNotText = errors.New("not UTF-8")

// write adds the content's payload to the fields of view, which must be a struct.
func (w *messageWriter) write(view any, content *broker.Content) error {
	fields, err := json.Marshal(view)
	if err != nil {
		return err
	}
	isText, err := w.isText(content)
	if err != nil {
		return err
	}
	if w.begun {
		_ = w.out.WriteByte(',') // out remembers its first error
	}
	w.begun = true
	_, _ = w.out.Write(fields[:len(fields)-len("}")])
	if isText {
		_, _ = w.out.WriteString(`,"payload_encoding":"string","payload":"`)
		err = w.eachText(content.Body, content.BodySize, w.writeText)
	} else {
		_, _ = w.out.WriteString(`,"payload_encoding":"base64","payload":"`)
		encoder := base64.NewEncoder(base64.StdEncoding, w.out)
		_, err = io.CopyBuffer(encoder, io.LimitReader(content.Body, w.shown(content.BodySize)), w.piece[:])
		err = errors.Join(err, encoder.Close())
	}
	if err == nil {
		_, err = w.out.WriteString(`"}`)
	}
	return err
}

func (w *messageWriter) shown(size int) int64 {
	if w.truncate > 0 {
		return min(w.truncate, int64(size))
	}
	return int64(size)
}

func (w *messageWriter) isText(content *broker.Content) (bool, error) {
	if w.alwaysBase64 {
		return false, nil
	}
	err := w.eachText(content.Preview, content.BodySize, func(piece []byte) error {
		if !utf8.Valid(piece) {
			return errNotText
		}
		return nil
	})
	if errors.Is(err, errNotText) {
		return false, nil
	}
	return err == nil, err
}

func (w *messageWriter) writeText(piece []byte) error {
	quoted, err := json.Marshal(string(piece))
	if err == nil {
		_, err = w.out.Write(quoted[1 : len(quoted)-1])
	}
	return err
}

// eachText shows a body in pieces that split no character. One that truncation splits is left out.
func (w *messageWriter) eachText(body io.Reader, size int, use func(piece []byte) error) error {
	for read, carried := 0, 0; int64(read) < w.shown(size); {
		wanted := int(min(int64(len(w.piece)-carried), w.shown(size)-int64(read)))
		piece := w.piece[:carried+wanted]
		if _, err := io.ReadFull(body, piece[carried:]); err != nil {
			return err
		}
		whole := len(piece)
		read += wanted
		if read < size {
			whole = wholeCharacters(piece)
		}
		if err := use(piece[:whole]); err != nil {
			return err
		}
		carried = copy(piece, piece[whole:])
	}
	return nil
}

// wholeCharacters is the length of text without an unfinished last character.
func wholeCharacters(text []byte) int {
	for start := len(text) - 1; start >= max(0, len(text)-utf8.UTFMax+1); start-- {
		if utf8.RuneStart(text[start]) && !utf8.FullRune(text[start:]) {
			return start
		}
	}
	return len(text)
}
