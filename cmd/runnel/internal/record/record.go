// Package record writes a message as one line of JSON, and reads it back with
// every byte and every header's type as it was.
//
// A record has the fields of the HTTP lookup's messages, so either can be imported.
package record

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"reflect"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	amqp091 "github.com/rabbitmq/amqp091-go"
)

// The headers that the server adds to a delivery. A record has fields for them.
const (
	OffsetHeader    = "x-stream-offset"
	TimestampHeader = "x-stream-timestamp"
)

// Message is what a record holds that can be published again.
type Message struct {
	Exchange, RoutingKey string
	amqp091.Publishing
}

type record struct {
	// Offset and Timestamp, the arrival in milliseconds, are usually given afresh
	// on import, so whatever another tool has made of them is no error.
	Offset          any        `json:"offset"`
	Timestamp       any        `json:"timestamp,omitempty"`
	Exchange        shortText  `json:"exchange"`
	RoutingKey      shortText  `json:"routing_key"`
	Properties      properties `json:"properties"`
	Payload         *string    `json:"payload"`
	PayloadEncoding string     `json:"payload_encoding"`
	// PayloadBytes is only ever read. The lookup gives it, and may have cut the payload short.
	PayloadBytes int64 `json:"payload_bytes,omitempty"`
}

type properties struct {
	ContentType     shortText `json:"content_type,omitempty"`
	ContentEncoding shortText `json:"content_encoding,omitempty"`
	Headers         any       `json:"headers,omitempty"`
	DeliveryMode    uint8     `json:"delivery_mode,omitempty"`
	Priority        uint8     `json:"priority,omitempty"`
	CorrelationID   shortText `json:"correlation_id,omitempty"`
	ReplyTo         shortText `json:"reply_to,omitempty"`
	Expiration      shortText `json:"expiration,omitempty"`
	MessageID       shortText `json:"message_id,omitempty"`
	// Timestamp is the publisher's, in seconds.
	Timestamp *int64    `json:"timestamp,omitempty"`
	Type      shortText `json:"type,omitempty"`
	UserID    shortText `json:"user_id,omitempty"`
	AppID     shortText `json:"app_id,omitempty"`
}

// Encode returns a delivery's record, without a newline.
func Encode(d *amqp091.Delivery) ([]byte, error) {
	r := record{
		Offset: d.Headers[OffsetHeader], Timestamp: d.Headers[TimestampHeader],
		Exchange: shortText(d.Exchange), RoutingKey: shortText(d.RoutingKey),
		Properties: properties{
			ContentType: shortText(d.ContentType), ContentEncoding: shortText(d.ContentEncoding),
			DeliveryMode: d.DeliveryMode, Priority: d.Priority,
			CorrelationID: shortText(d.CorrelationId), ReplyTo: shortText(d.ReplyTo),
			Expiration: shortText(d.Expiration), MessageID: shortText(d.MessageId),
			Type: shortText(d.Type), UserID: shortText(d.UserId), AppID: shortText(d.AppId),
		},
	}
	if headers := published(maps.Clone(d.Headers)); headers != nil {
		r.Properties.Headers = valueToJSON(headers)
	}
	if !d.Timestamp.IsZero() {
		r.Properties.Timestamp = new(d.Timestamp.Unix())
	}
	if utf8.Valid(d.Body) {
		r.Payload, r.PayloadEncoding = new(string(d.Body)), "string"
	} else {
		r.Payload, r.PayloadEncoding = new(base64.StdEncoding.EncodeToString(d.Body)), "base64"
	}
	return marshal(r)
}

// published removes the headers that the server added, and returns nil if no others are left.
func published(headers amqp091.Table) amqp091.Table {
	delete(headers, OffsetHeader)
	delete(headers, TimestampHeader)
	if len(headers) == 0 {
		return nil
	}
	return headers
}

// Decode reads a record. Only its payload is required. A field that it does
// not know is an error, as that is most likely a misspelt one.
func Decode(line []byte) (Message, error) {
	return new(record).decode(line)
}

// Place is where a record's message was in its stream. Each field is nil unless the record has a whole number, 0 or more.
type Place struct {
	// Arrival is in milliseconds since 1970.
	Offset, Arrival *int64
}

// DecodePlaced is Decode, and also returns the message's place.
func DecodePlaced(line []byte) (Message, Place, error) {
	var r record
	m, err := r.decode(line)
	return m, Place{Offset: wholeNumber(r.Offset), Arrival: wholeNumber(r.Timestamp)}, err
}

// wholeNumber also reads one in quotes, as some tools write all that is 64 bits wide.
func wholeNumber(value any) *int64 {
	number, err := strconv.ParseInt(fmt.Sprint(value), 10, 64)
	if err != nil || number < 0 {
		return nil
	}
	return &number
}

func (r *record) decode(line []byte) (Message, error) {
	// Files that are joined keep a byte-order mark where each began.
	line = bytes.TrimLeft(line, "\uFEFF \t")
	if bytes.HasPrefix(line, []byte("[")) {
		return Message{}, errors.New("it is a JSON array: give one message on each line, as jq -c '.[]' does")
	}
	if err := unmarshal(line, r); err != nil {
		return Message{}, err
	}
	p := r.Properties
	m := Message{Exchange: string(r.Exchange), RoutingKey: string(r.RoutingKey), Publishing: amqp091.Publishing{
		ContentType: string(p.ContentType), ContentEncoding: string(p.ContentEncoding),
		DeliveryMode: p.DeliveryMode, Priority: p.Priority,
		CorrelationId: string(p.CorrelationID), ReplyTo: string(p.ReplyTo),
		Expiration: string(p.Expiration), MessageId: string(p.MessageID),
		Type: string(p.Type), UserId: string(p.UserID), AppId: string(p.AppID),
	}}
	if p.Timestamp != nil {
		m.Timestamp = time.Unix(*p.Timestamp, 0)
	}
	headers, err := valueFromJSON(p.Headers)
	if err != nil {
		return Message{}, fmt.Errorf("header %w", err)
	}
	table, isTable := headers.(amqp091.Table)
	if !isTable && headers != nil {
		return Message{}, errors.New(`"headers" must be an object`)
	}
	m.Headers = published(table)
	m.Body, err = r.body()
	if err == nil && int64(len(m.Body)) < r.PayloadBytes {
		err = fmt.Errorf(`the payload is cut short: it has %d bytes, and "payload_bytes" is %d`, len(m.Body), r.PayloadBytes)
	}
	return m, err
}

func (r *record) body() ([]byte, error) {
	switch {
	case r.Payload == nil:
		return nil, errors.New(`there is no "payload"`)
	case r.PayloadEncoding == "" || r.PayloadEncoding == "string":
		return []byte(*r.Payload), nil
	case r.PayloadEncoding != "base64":
		return nil, fmt.Errorf(`"payload_encoding" is %q: use "string" or "base64"`, r.PayloadEncoding)
	}
	body, err := base64.StdEncoding.DecodeString(*r.Payload)
	if err != nil {
		return nil, fmt.Errorf(`"payload": %w`, err)
	}
	return body, nil
}

func marshal(value any) ([]byte, error) {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(value)
	return bytes.TrimSuffix(text.Bytes(), []byte("\n")), err
}

// unmarshal reads exactly one value, and words its errors for whoever wrote the text.
func unmarshal(text []byte, into any) error {
	if !utf8.Valid(text) {
		// The decoder would replace the bytes in silence.
		return errors.New("it is not UTF-8: save the file as UTF-8, and give binary data as base64")
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	decoder.DisallowUnknownFields()
	err := decoder.Decode(into)
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return describeMismatch(mismatch)
	}
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return fmt.Errorf("it is not JSON: %w, at byte %d", err, syntax.Offset)
	}
	switch {
	case errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, io.EOF):
		return errors.New("the JSON is cut short: it must be whole on one line")
	case err != nil:
		return errors.New(strings.TrimPrefix(err.Error(), "json: "))
	case len(bytes.TrimSpace(text[decoder.InputOffset():])) > 0:
		return fmt.Errorf("text follows the JSON, after byte %d", decoder.InputOffset())
	}
	return nil
}

func describeMismatch(mismatch *json.UnmarshalTypeError) error {
	if mismatch.Field == "" {
		return fmt.Errorf("it is a JSON %s, and a message is an object", mismatch.Value)
	}
	wanted := map[reflect.Kind]string{
		reflect.String: "a string",
		reflect.Uint8:  "a whole number from 0 to 255",
		reflect.Int64:  "a whole number",
		reflect.Struct: "an object",
	}
	return fmt.Errorf("%q must be %s, not this %s", mismatch.Field, wanted[mismatch.Type.Kind()], mismatch.Value)
}
