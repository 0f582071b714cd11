package amqp10

import (
	"bytes"
	"encoding/hex"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/runnel/runnel/amqp/internal/wire"
	"github.com/runnel/runnel/filter"
)

// encoded reads hexadecimal bytes, with text between single quotes. Brackets put a size before what they hold.
func encoded(source string) (out []byte) {
	if before, rest, found := strings.Cut(source, "["); found {
		inside, after, _ := strings.Cut(rest, "]")
		return append(appendShort(encoded(before), encoded(inside)), encoded(after)...)
	}
	for index, part := range strings.Split(source, "'") {
		if index%2 == 1 {
			out = append(out, part...)
			continue
		}
		digits, err := hex.DecodeString(strings.Join(strings.Fields(part), ""))
		if err != nil {
			panic(err)
		}
		out = append(out, digits...)
	}
	return out
}

// full has every section, with the annotations out of order, as some clients write them.
var full = encoded(`005370 c0 06 03 41 5007 5264
	005373 c0 [0b 98 000102030405060708090a0b0c0d0e0f a003'ada' 40 a102'hi' a10d'/queues/a%20b' 532a a304'text' 40 40 83 0000018bcfe5687b a104'shop']
	005374 c1 [0a a101'n' 55f9 a101'f' 82 3fe0000000000000 a103'x-t' a101'b' a101'c' 7300000041 a101'l' e0 04 02 54 01 ff]
	005372 c1 [04 a303'x-t' a101'a' a30d'x-stream-keys' a108'k1 k2 k3']
	005375 a0 04 'body'`)

var samples = []struct {
	name, message, body string
	encodedBody         bool
}{
	{"data", "005375 a0 02 'hi'", "'hi'", false},
	{"wide data", "005375 b0 00000002 'hi'", "'hi'", false},
	{"long descriptor", "00 80 0000000000000075 a0 02 'hi'", "'hi'", false},
	{"named descriptor", "00 a310'amqp:data:binary' a0 02 'hi'", "'hi'", false},
	{"several data sections", "005370 45 005375 a0 01 'h' 005375 a0 00 005375 a0 01 'i'", "'hi'", false},
	{"footer", "005375 a0 02 'hi' 005378 c1 01 00", "'hi'", false},
	{"no body", "005373 45", "", false},
	{"nothing", "", "", false},
	{"value", "005370 45 005377 a1 02 'hi'", "005377 a1 02 'hi'", true},
	{"sequence", "005376 45 005376 45", "005376 45 005376 45", true},
	{"plain text", "'hello'", "'hello'", false},
	{"cut short", "005375 a0 09 'hi'", "005375 a0 09 'hi'", false},
	{"properties after the body", "005375 a0 00 005373 45", "005375 a0 00 005373 45", false},
	{"properties twice", "005373 45 005373 45 005375 a0 00", "005373 45 005373 45 005375 a0 00", false},
	{"odd map", "005374 c1 02 01 40 005375 a0 00", "005374 c1 02 01 40 005375 a0 00", false},
	{"endless array", "005372 c1 0e 02 a3 01 'x' f0 00000005 ffffffff 40", "005372 c1 0e 02 a3 01 'x' f0 00000005 ffffffff 40", false},
}

func split(message []byte, origin Origin) (Parts, *Stored) {
	var parts Parts
	var stored Stored
	parts.Split(message, &origin)
	stored.Read(parts.Head)
	return parts, &stored
}

func join(head, body []byte) (message []byte) {
	var e Encoder
	e.Encode(head, body, len(body))
	at := 0
	for _, gap := range e.Gaps {
		message = append(append(message, e.Skeleton[at:gap.At]...), body[:gap.Size]...)
		at, body = gap.At, body[gap.Size:]
	}
	return append(message, e.Skeleton[at:]...)
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s: got %#v, want %#v", what, got, want)
	}
}

func TestBodies(t *testing.T) {
	for _, sample := range samples {
		parts, stored := split(encoded(sample.message), Origin{})
		equal(t, sample.name, string(parts.Body), string(encoded(sample.body)))
		envelope := stored.AppendEnvelope(nil, "room")
		equal(t, sample.name, string(envelope.Properties().Get(wire.Type)) == encodedType, sample.encodedBody)
		equal(t, sample.name, string(envelope.RoutingKey()), "room")
	}
}

func TestALargeBodyIsNeverTakenForSections(t *testing.T) {
	var e Encoder
	e.Encode(wire.NewEnvelope("", "room", wire.Properties(wire.NoProperties).With(wire.Type, []byte(encodedType))), nil, 300)
	body := bytes.Repeat([]byte("x"), 300)
	parts, _ := split(append(e.Skeleton, body...), Origin{})
	equal(t, "invalid", parts.Invalid, false)
	equal(t, "body", parts.Body, body)
}

func TestConvertsTo091(t *testing.T) {
	_, stored := split(full, Origin{FilterValue: []byte("red"), Producer: []byte("p"), Sequence: 7})
	properties := stored.AppendEnvelope(nil, "room").Properties()
	for property, want := range map[wire.Property]string{
		wire.MessageID: "urn:uuid:00010203-0405-0607-0809-0a0b0c0d0e0f", wire.CorrelationID: "42", wire.UserID: "ada", wire.ReplyTo: "a b",
		wire.ContentType: "text", wire.AppID: "shop", wire.Expiration: "100", wire.DeliveryMode: "\x02", wire.Priority: "\x07",
	} {
		equal(t, "property", string(properties.Get(property)), want)
	}
	equal(t, "timestamp", properties.Number(wire.Timestamp), 1_700_000_000)
	equal(t, "headers", properties.Headers().Table(), wire.Table{
		"n": int64(-7), "f": 0.5, "x-t": "a", "l": []any{int64(1), int64(-1)}, "x-stream-keys": "k1 k2 k3",
		"x-stream-filter-value": "red", "x-stream-producer": "p", "x-stream-sequence": int64(7),
	})
}

func TestConvertsFrom091AndBack(t *testing.T) {
	kept := wire.Table{
		"n": int64(-7), "yes": true, "when": time.Unix(1_700_000_000, 0).UTC(), "none": nil, "long": strings.Repeat("a", 300),
		"x-nested": wire.Table{"list": []any{"a", 0.5}}, "CC": []any{"other"},
	}
	properties := wire.Properties(wire.NoProperties).WithHeaders(kept.Encode().Append("dropped", []any{"a"}))
	texts := map[wire.Property]string{
		wire.MessageID: "urn:uuid:00010203-0405-0607-0809-0a0b0c0d0e0f", wire.CorrelationID: "urn:uuid:no", wire.ReplyTo: "a/b é", wire.Type: "order",
		wire.ContentType: "", wire.ContentEncoding: "gzip", wire.UserID: "ada", wire.AppID: "shop", wire.Expiration: "5000", wire.DeliveryMode: "\x02",
	}
	for property, text := range texts {
		properties = properties.With(property, append([]byte{}, text...))
	}
	message := join(wire.NewEnvelope("events", "eu", properties), []byte("body"))
	if !bytes.Contains(message, encoded("81 fffffffffffffff9")) || !bytes.Contains(message, []byte("/queues/a%2Fb%20%C3%A9")) {
		t.Errorf("the long or the address is not as clients need it: %q", message)
	}
	parts, stored := split(message, Origin{})
	back := stored.AppendEnvelope(nil, "room")
	equal(t, "address and body", []string{string(back.Exchange()), string(back.RoutingKey()), string(parts.Body)}, []string{"events", "eu", "body"})
	equal(t, "headers", back.Properties().Headers().Table(), kept)
	for property, text := range texts {
		equal(t, "property", back.Properties().Get(property), append([]byte{}, text...))
	}
}

// The bytes are those that RabbitMQ 4.2.5 gives.
func TestConvertsAsRabbitMQDoes(t *testing.T) {
	const start = "005370 c0 [05 42 40 40 41 43] 005372 c1 [04 a30a'x-exchange' a100 a30d'x-routing-key' a101'd']"
	none := wire.Properties(wire.NoProperties)
	equal(t, "no properties", join(wire.NewEnvelope("", "d", none), nil), encoded(start+"005375 a000"))
	equal(t, "a header", join(wire.NewEnvelope("", "d", none.WithHeaders(wire.Table{"t": true}.Encode())), nil),
		encoded(start+"005374 c1 [02 a101't' 5601] 005375 a000"))
}

func TestAddedHeadersBecomeAnnotations(t *testing.T) {
	for _, message := range [][]byte{full, encoded("005375 a0 02 'hi'"), encoded("005370 45 005377 40")} {
		parts, _ := split(message, Origin{FilterValue: []byte("red")})
		head := wire.Envelope(parts.Head)
		head = head.WithProperties(head.Properties().WithHeaders(wire.Table{"x-dead-reason": "rejected", "x-t": "new"}.Encode()))
		again, stored := split(join(head, parts.Body), Origin{})
		headers := stored.AppendEnvelope(nil, "").Properties().Headers().Table()
		equal(t, "annotations", []any{headers["x-dead-reason"], headers["x-t"], headers["x-stream-filter-value"]}, []any{"rejected", "new", nil})
		equal(t, "body", again.Body, parts.Body)
	}
}

func TestFieldsReadInPlace(t *testing.T) {
	origin := Origin{FilterValue: []byte("red")}
	parts, _ := split(full, origin)
	fields := Fields{Stream: "room"}
	view := fields.View(parts.Head)
	equal(t, "subject", string(view.Property(filter.PropertySubject).Text), "hi")
	equal(t, "creation time", view.Property(filter.PropertyCreationTime).Integer, 1_700_000_000_123)
	equal(t, "keys", view.Terms(filter.Key), [][]byte{[]byte("k1"), []byte("k2"), []byte("k3")})
	var terms []filter.Term
	equal(t, "allocations", testing.AllocsPerRun(10, func() {
		parts.Split(full, &origin)
		terms = filter.AppendTerms(terms[:0], fields.View(parts.Head))
	}), 0)
	equal(t, "terms", len(terms), 5)
}

// checkEnvelope parses an envelope as if a client had sent it.
func checkEnvelope(t *testing.T, envelope wire.Envelope) {
	t.Helper()
	payload := append([]byte{0, 60, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0}, envelope.Properties()...)
	if _, _, err := wire.ParseContentHeader(payload); err != nil {
		t.Fatalf("the converted properties are not valid: %v", err)
	}
}

func FuzzMessage(f *testing.F) {
	f.Add(full, "red")
	for _, sample := range samples {
		f.Add(encoded(sample.message), "")
	}
	f.Fuzz(func(t *testing.T, message []byte, filterValue string) {
		if len(message)+len(filterValue) > 4<<10 { // converting leaves out what outgrows a frame
			t.Skip()
		}
		parts, stored := split(message, Origin{FilterValue: []byte(filterValue), SameFrame: true})
		if got := join(parts.Head, parts.Body); !bytes.Equal(got, message) || !stored.SameFrame() {
			t.Fatalf("it came back as %x", got)
		}
		if prefix, ok := stored.Prefix(); ok && !bytes.Equal(slices.Concat(prefix, parts.Body), message) {
			t.Fatalf("the prefix %x does not start it", prefix)
		}
		envelope := stored.AppendEnvelope(nil, "room")
		checkEnvelope(t, envelope)
		inPlace, converted := new(Fields).View(parts.Head), new(wire.Fields).View(envelope)
		for property := range filter.PropertyCreationTime {
			x, y := inPlace.Property(property), converted.Property(property)
			if x.Type != y.Type || x.Integer != y.Integer || !bytes.Equal(x.Text, y.Text) {
				t.Fatalf("property %d is %v in place and %v when converted", property, x, y)
			}
		}
		for name := range envelope.Properties().Headers().All {
			x, y := inPlace.Header(string(name)), converted.Header(string(name))
			if x.Type != y.Type || !bytes.Equal(x.Text, y.Text) {
				t.Fatalf("header %q is %v in place and %v when converted", name, x, y)
			}
		}
		terms := filter.AppendTerms(nil, inPlace)
		if !slices.Equal(terms, filter.AppendTerms(nil, converted)) || parts.Bare && len(terms) > 0 {
			t.Fatalf("its terms differ when converted")
		}
	})
}

func FuzzFrom091(f *testing.F) {
	f.Add([]byte(wire.Properties(wire.NoProperties).WithHeaders(wire.Table{"x-a": []any{wire.Table{"b": wire.Decimal{}}}, "c": "d"}.Encode())), []byte("hi"))
	f.Add([]byte(wire.Properties(wire.NoProperties).With(wire.Type, []byte(encodedType))), encoded("005377 40"))
	f.Fuzz(func(t *testing.T, raw, body []byte) {
		_, properties, err := wire.ParseContentHeader(append([]byte{0, 60, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0}, raw...))
		if err != nil {
			t.Skip()
		}
		message := join(wire.NewEnvelope("e", "k", properties), body)
		if _, ok := readOutline(message); !ok {
			t.Fatalf("%x is not valid", message)
		}
		parts, _ := split(message, Origin{})
		if string(properties.Get(wire.Type)) != encodedType && !bytes.Equal(parts.Body, body) {
			t.Fatalf("the body became %x", parts.Body)
		}
	})
}
