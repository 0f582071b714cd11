package wire

import (
	"math"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/runnel/runnel/filter"
)

func text(value string) filter.Value { return filter.Value{Type: filter.Text, Text: []byte(value)} }
func integer(value int64) filter.Value {
	return filter.Value{Type: filter.Integer, Integer: value}
}

func viewHeaders(table Table) filter.Fields {
	return new(Fields).View(NewEnvelope("", "", withTable(table.Encode())))
}

func TestFiltersSeeHeaders(t *testing.T) {
	for _, test := range []struct {
		value any
		want  filter.Value
	}{
		{nil, filter.Value{}},
		{"text", text("text")},
		{[]byte("bytes"), text("bytes")},
		{true, filter.Value{Type: filter.Boolean, Boolean: true}},
		{int32(-7), integer(-7)},
		{1.5, filter.Value{Type: filter.Float, Float: 1.5}},
		{Decimal{Scale: 2, Value: 9990}, filter.Value{Type: filter.Float, Float: 99.9}},
		{time.Unix(12, 0), integer(12_000)},
		{time.Unix(math.MaxInt64/2, 0), integer(math.MaxInt64 / 1000 * 1000)},
		{Table{}, filter.Value{Type: filter.Opaque}},
		{[]any{1}, filter.Value{Type: filter.Opaque}},
	} {
		if got := viewHeaders(Table{"name": test.value}).Header("name"); !reflect.DeepEqual(got, test.want) {
			t.Errorf("%#v is seen as %+v, want %+v", test.value, got, test.want)
		}
	}
}

func TestFiltersSeeProperties(t *testing.T) {
	full := NewEnvelope("exchange", "key", propertyValues{
		ContentType: []byte("content type"), ContentEncoding: []byte("encoding"), DeliveryMode: {2}, Priority: {200},
		CorrelationID: []byte("correlation"), ReplyTo: []byte("reply"), Expiration: []byte("9"), MessageID: []byte("id"),
		Timestamp: numberBytes(12, 8), Type: []byte("type"), UserID: []byte("user"), AppID: []byte("app"),
	}.encode())
	bare := NewEnvelope("exchange", "key", Properties(NoProperties))
	var fields Fields
	for property, want := range map[filter.Property]filter.Value{
		filter.PropertyMessageID: text("id"), filter.PropertyCorrelationID: text("correlation"),
		filter.PropertyContentType: text("content type"), filter.PropertyContentEncoding: text("encoding"),
		filter.PropertyReplyTo: text("reply"), filter.PropertyType: text("type"), filter.PropertyUserID: text("user"),
		filter.PropertyAppID: text("app"), filter.PropertyPriority: integer(200),
		filter.PropertyCreationTime: integer(12_000), filter.PropertySubject: text("key"),
	} {
		if got := fields.View(full).Property(property); !reflect.DeepEqual(got, want) {
			t.Errorf("property %d is %+v, want %+v", property, got, want)
		}
		if got := fields.View(bare).Property(property); property != filter.PropertySubject && got.Type != filter.Missing {
			t.Errorf("absent property %d is %+v", property, got)
		}
	}
}

func TestTerms(t *testing.T) {
	for _, test := range []struct {
		value        any
		values, keys []string
		readable     bool
	}{
		{nil, nil, nil, true},
		{" a  b", []string{" a  b"}, []string{"a", "b"}, true},
		{-7, []string{"-7"}, []string{"-7"}, true},
		{[]any{"a b", 1, nil, 22, []byte("c")}, []string{"a b", "1", "22", "c"}, []string{"a b", "1", "22", "c"}, true},
		{1.5, nil, nil, false},
		{[]any{"a", []any{"b"}}, []string{"a"}, []string{"a"}, false},
	} {
		table := Table{FilterValueHeader: test.value, KeysHeader: test.value}
		for kind, want := range map[filter.Kind][]string{filter.FilterValue: test.values, filter.Key: test.keys, filter.MessageID: nil} {
			got := viewHeaders(table).Terms(kind)
			if !slices.EqualFunc(got, want, func(term []byte, want string) bool { return string(term) == want }) {
				t.Errorf("%#v has terms %q of kind %d, want %q", test.value, got, kind, want)
			}
		}
		if got := TermsReadable(table.Encode().Get(KeysHeader)); got != test.readable {
			t.Errorf("TermsReadable(%#v) = %t", test.value, got)
		}
	}
}
