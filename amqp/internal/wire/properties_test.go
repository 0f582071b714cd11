package wire

import (
	"bytes"
	"errors"
	"reflect"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestPropertiesRoundTrip(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		values, size := drawProperties(t), rapid.Uint64().Draw(t, "size")
		payload := contentHeader(size, values.encode())
		gotSize, properties, err := ParseContentHeader(payload)
		if err != nil || gotSize != size || !bytes.Equal(properties, values.encode()) {
			t.Fatalf("parsed %d, %q, %v from %q", gotSize, properties, err, payload)
		}
		if peeked, err := ContentBodySize(payload); err != nil || peeked != size {
			t.Fatalf("ContentBodySize = %d, %v; want %d", peeked, err, size)
		}
		for index, want := range values {
			property := Property(index)
			if got := properties.Get(property); !reflect.DeepEqual(got, want) || properties.Has(property) != (want != nil) {
				t.Fatalf("property %d is %#v, want %#v", property, got, want)
			}
		}
	})
}

func TestWithChangesOneProperty(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		values := drawProperties(t)
		properties := values.encode()
		for _, property := range rapid.SliceOf(rapid.Uint8Max(uint8(ClusterID))).Draw(t, "properties") {
			values[property] = drawPropertyValue(t, Property(property))
			properties = properties.With(Property(property), values[property])
			if !bytes.Equal(properties, values.encode()) {
				t.Fatalf("setting property %d gave %q, want %q", property, properties, values.encode())
			}
		}
	})
}

func TestSplicingHeadersKeepsAllOtherBytes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		values, published, set := drawProperties(t), drawEntries(t, 2), tableOf(drawEntries(t, 1))
		values[HeadersTable] = nil
		if len(published) > 0 || rapid.Bool().Draw(t, "empty table") {
			values[HeadersTable] = append([]byte{}, tableOf(published).stored...)
		}
		without := func(removed ...string) Properties {
			kept := slices.DeleteFunc(slices.Clone(published), func(each entry) bool {
				_, replaced := set.value[each.name]
				return replaced || slices.Contains(removed, each.name)
			})
			want := values
			if want[HeadersTable] != nil || len(set.stored) > 0 {
				want[HeadersTable] = append(tableOf(kept).stored, set.stored...)
			}
			return want.encode()
		}

		properties, removed := values.encode(), rapid.SliceOfN(entryNames, 0, 2).Draw(t, "removed")
		if got, want := properties.WithHeaders(set.stored, removed...), without(removed...); !bytes.Equal(got, want) {
			t.Fatalf("WithHeaders gave %q, want %q", got, want)
		}
		got := AppendContentHeader([]byte("earlier"), 9, 1234, properties, set.stored)
		want := AppendFrame([]byte("earlier"), FrameHeader, 9, contentHeader(1234, without(BlindCopyHeader)))
		if !bytes.Equal(got, want) {
			t.Fatalf("AppendContentHeader gave %q, want %q", got, want)
		}
		if !bytes.Equal(properties, values.encode()) {
			t.Fatalf("the original became %q", properties)
		}
	})
}

func TestContentHeadersOfTheWrongLengthAreRefused(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		payload := contentHeader(1, drawProperties(t).encode())
		longer := append(slices.Clone(payload), 0)
		for size := range len(longer) + 1 {
			if _, _, err := ParseContentHeader(longer[:size]); errors.Is(err, ErrSyntax) == (size == len(payload)) {
				t.Fatalf("%d bytes for %d gave %v", size, len(payload), err)
			}
		}
	})
}

func TestForeignContentHeadersAreRefused(t *testing.T) {
	for name, payload := range map[string][]byte{
		"another class":      slices.Concat([]byte{0, 50}, make([]byte, 12)),
		"continued flags":    contentHeader(0, Properties{0, 1}),
		"fifteenth property": contentHeader(0, Properties{0, 2, 0}),
	} {
		if _, _, err := ParseContentHeader(payload); !errors.Is(err, ErrSyntax) {
			t.Errorf("%s gave %v", name, err)
		}
	}
}

func TestEnvelopeKeepsItsParts(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		exchange, key, properties := shortTexts.Draw(t, "exchange"), shortTexts.Draw(t, "key"), drawProperties(t).encode()
		envelope := NewEnvelope(exchange, key, Properties(NoProperties)).WithProperties(properties)
		if string(envelope.Exchange()) != exchange || string(envelope.RoutingKey()) != key || !bytes.Equal(envelope.Properties(), properties) {
			t.Fatalf("%q does not hold %q, %q and %q", envelope, exchange, key, properties)
		}
	})
}

// Stored messages are shared between consumers, so building on a part of one
// must copy it.
func TestAppendingToAPartLeavesTheMessageAlone(t *testing.T) {
	headers := Table{"inner": Table{"a": "b"}, "last": "a value that is long enough to be overwritten"}.Encode()
	properties := propertyValues{HeadersTable: headers, MessageID: []byte("an identifier that follows the headers")}.encode()
	envelope := NewEnvelope("exchange", "key", properties)
	original := slices.Clone(envelope)
	for name, part := range map[string][]byte{
		"exchange":     envelope.Exchange(),
		"routing key":  envelope.RoutingKey(),
		"headers":      envelope.Properties().Headers(),
		"nested table": envelope.Properties().Headers().Get("inner").Data,
	} {
		Headers(part).AppendInteger("count", 1)
		if !bytes.Equal(envelope, original) {
			t.Errorf("appending to the %s changed the message to %q", name, envelope)
			copy(envelope, original)
		}
	}
}
