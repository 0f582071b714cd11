package record

import (
	"math"
	"reflect"
	"strings"
	"testing"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"
	"pgregory.net/rapid"
)

// anyText is often not UTF-8, and often looks like the name of a type.
var anyText = rapid.OneOf(
	rapid.StringN(0, 8, -1),
	rapid.Map(rapid.SliceOfN(rapid.Byte(), 0, 8), func(bytes []byte) string { return string(bytes) }),
	rapid.SampledFrom([]string{"$int8", "$table", "$", `"`, `\`}),
)

func anyTable(depth int) *rapid.Generator[amqp091.Table] {
	return rapid.Map(rapid.MapOfN(anyText, anyValue(depth), 1, 3), func(fields map[string]any) amqp091.Table { return fields })
}

func anyValue(depth int) *rapid.Generator[any] {
	kinds := []*rapid.Generator[any]{
		rapid.Just[any](nil), rapid.Bool().AsAny(), anyText.AsAny(), rapid.SliceOf(rapid.Byte()).AsAny(),
		rapid.Int8().AsAny(), rapid.Uint8().AsAny(), rapid.Int16().AsAny(), rapid.Uint16().AsAny(),
		rapid.Int32().AsAny(), rapid.Uint32().AsAny(), rapid.Int64().AsAny(),
		rapid.Float32().AsAny(), rapid.Float64().AsAny(), rapid.Make[amqp091.Decimal]().AsAny(),
		rapid.Map(rapid.Int64(), func(seconds int64) any { return time.Unix(seconds, 0) }),
		rapid.SampledFrom([]any{math.Inf(1), float32(math.Inf(-1)), amqp091.Table{}}),
	}
	if depth > 0 {
		kinds = append(kinds, rapid.SliceOfN(anyValue(depth-1), 0, 3).AsAny(), anyTable(depth-1).AsAny())
	}
	return rapid.OneOf(kinds...)
}

func TestAnyMessageComesBackTheSame(t *testing.T) {
	headers := anyTable(2)
	rapid.Check(t, func(t *rapid.T) {
		d := amqp091.Delivery{
			Headers: headers.Draw(t, "headers"), Body: []byte(anyText.Draw(t, "body")),
			RoutingKey: anyText.Draw(t, "key"), CorrelationId: anyText.Draw(t, "correlation"),
		}
		line, err := Encode(&d)
		if err != nil || strings.Contains(string(line), "\n") {
			t.Fatalf("encoded as %q, %v", line, err)
		}
		want := Message{RoutingKey: d.RoutingKey, Publishing: amqp091.Publishing{Headers: d.Headers, Body: d.Body, CorrelationId: d.CorrelationId}}
		if got, err := Decode(line); err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("%s came back as %#v, %v", line, got, err)
		}
	})
}

// Files outlive versions, so the form is pinned.
func TestTheWrittenForm(t *testing.T) {
	line, err := Encode(&amqp091.Delivery{RoutingKey: "room", Body: []byte("<hi>"), Timestamp: time.Unix(0, 0), Headers: amqp091.Table{
		OffsetHeader: int64(7), TimestampHeader: int64(1700000000123),
		"a": int64(1), "b": int32(1), "c": 1.5, "d": 2.0, "e": math.NaN(), "f": int64(1 << 53), "g": amqp091.Decimal{Scale: 2, Value: 1999}, "h": []byte("x"),
	}})
	const want = `{"offset":7,"timestamp":1700000000123,"exchange":"","routing_key":"room","properties":{"headers":{"a":1,"b":{"$int32":1},"c":1.5,` +
		`"d":{"$float64":"2"},"e":{"$float64":"NaN"},"f":{"$int64":"9007199254740992"},"g":{"$decimal":"1999e-2"},"h":{"$bytes":"eA=="}},"timestamp":0},` +
		`"payload":"<hi>","payload_encoding":"string"}`
	if err != nil || string(line) != want {
		t.Errorf("got %s, %v", line, err)
	}
}

func TestBadLinesSayWhy(t *testing.T) {
	header := func(value string) string { return `{"payload":"","properties":{"headers":{"h":` + value + `}}}` }
	for line, want := range map[string]string{
		`hello`:                              "not JSON",
		`{"payload":"a"`:                     "cut short",
		`{"payload":"a"}{"payload":""}`:      "text follows",
		`["a"]`:                              "one message on each line",
		`"a"`:                                "a JSON string, and a message is an object",
		`{"payload":"ab","payload_bytes":3}`: "payload is cut short",
		`{}`:                                 `no "payload"`,
		`{"body":"a"}`:                       `unknown field "body"`,
		`{"payload":{"a":1}}`:                `"payload" must be a string`,
		"{\"payload\":\"caf\xe9\"}":          "not UTF-8",
		`{"payload":"!","payload_encoding":"base64"}`:                     "base64",
		`{"payload":"","payload_encoding":"hex"}`:                         `use "string" or "base64"`,
		`{"payload":"","properties":{"priority":256}}`:                    `"properties.priority" must be a whole number from 0 to 255`,
		`{"payload":"","properties":{"message_id":5}}`:                    `"properties.message_id" must be a string`,
		`{"payload":"","properties":{"headers":[1]}}`:                     "must be an object",
		`{"payload":"","routing_key":"` + strings.Repeat("k", 256) + `"}`: "255 bytes",
		header(`{"$int8":128}`):                                           `header "h": "128" is not a valid $int8`,
		header(`{"$uint32":-1}`):                                          "not a valid $uint32",
		header(`{"$bytes":null}`):                                         "not a valid $bytes",
		header(`99999999999999999999`):                                    "not a valid $int64",
		header(`{"$long":1}`):                                             `"$long" is not a type`,
		header(`{"$table":[["a"]]}`):                                      "pairs",
	} {
		if _, err := Decode([]byte(line)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v, not %q", line, err, want)
		}
	}
}
