package filter

import (
	"slices"
	"testing"
)

// message has only terms, by kind.
type message [Kinds][]string

func (message) Header(string) Value     { return Value{} }
func (message) Property(Property) Value { return Value{} }

func (m message) Terms(kind Kind) (terms [][]byte) {
	for _, term := range m[kind] {
		terms = append(terms, []byte(term))
	}
	return terms
}

func TestMatch(t *testing.T) {
	red := Having(Requirement{Values: []string{"red", "a,b"}})
	redOrNone := Having(Requirement{Values: []string{"red"}, OrNone: true})
	order := Prefix(Key, "order-")
	for name, test := range map[string]struct {
		filter  Filter
		message message
		want    bool
	}{
		"any value":             {red, message{FilterValue: {"blue", "red"}}, true},
		"letter case":           {red, message{FilterValue: {"Red"}}, false},
		"commas are literal":    {red, message{FilterValue: {"a"}}, false},
		"another kind":          {red, message{Key: {"red"}}, false},
		"no value":              {red, message{}, false},
		"no value, allowed":     {redOrNone, message{Key: {"k"}}, true},
		"empty text is a value": {redOrNone, message{FilterValue: {""}}, false},
		"a prefix":              {order, message{Key: {"x", "order-7"}}, true},
		"not a prefix":          {order, message{Key: {"reorder-7"}}, false},
		"both":                  {All(red, nil, order), message{FilterValue: {"red"}, Key: {"order-7"}}, true},
		"only one":              {All(red, order), message{FilterValue: {"red"}}, false},
	} {
		if got := test.filter.Match(test.message); got != test.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func TestNothingRequiredNeedsNoProbe(t *testing.T) {
	if All(nil, nil) != nil || NewProbe(nil) != nil || NewProbe(All(Prefix(Key, "a"), Prefix(Key, "ab"))) != nil {
		t.Error("got a filter or a probe, want nil")
	}
}

func TestParseTags(t *testing.T) {
	for expression, want := range map[string][]string{
		"": nil, " * ": nil, "TagA": {"TagA"}, " C ||A|| C ": {"A", "C"}, "A || || B ||": {"A", "B"}, "a|b": {"a|b"}, "two words": {"two words"},
	} {
		if got, err := ParseTags(expression); err != nil || !slices.Equal(got, want) {
			t.Errorf("%q: got %q, %v; want %q", expression, got, err, want)
		}
	}
	for _, expression := range []string{"||", " || || ", "|||"} {
		if got, err := ParseTags(expression); err == nil {
			t.Errorf("%q: got %q, want an error", expression, got)
		}
	}
}
