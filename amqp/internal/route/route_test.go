package route

import (
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/runnel/runnel/amqp/internal/wire"
)

// topicMatches is the definition of a topic match, with no regard for speed.
func topicMatches(pattern, key []string) bool {
	switch {
	case len(pattern) == 0:
		return len(key) == 0
	case pattern[0] == "#":
		return topicMatches(pattern[1:], key) || len(key) > 0 && topicMatches(pattern, key[1:])
	}
	return len(key) > 0 && (pattern[0] == "*" || pattern[0] == key[0]) && topicMatches(pattern[1:], key[1:])
}

var dottedKeys = rapid.Custom(func(t *rapid.T) string {
	return strings.Join(rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b", "", "*", "#", "a*"}), 0, 5).Draw(t, "words"), ".")
})

func TestTablesAgreeWithTheirDefinitions(t *testing.T) {
	for exchangeType, matches := range map[string]func(binding, key string) bool{
		Direct: func(binding, key string) bool { return binding == key },
		Fanout: func(_, _ string) bool { return true },
		Topic:  func(binding, key string) bool { return topicMatches(words(binding), words(key)) },
	} {
		t.Run(exchangeType, rapid.MakeCheck(func(t *rapid.T) {
			table, added := New[int](exchangeType), 0
			var bound []*Binding[int]
			t.Repeat(map[string]func(*rapid.T){
				"add": func(t *rapid.T) {
					added++
					bound = append(bound, &Binding[int]{Key: dottedKeys.Draw(t, "binding"), Target: added})
					table.Add(bound[len(bound)-1])
				},
				"remove": func(t *rapid.T) {
					if len(bound) == 0 {
						t.Skip()
					}
					index := rapid.IntRange(0, len(bound)-1).Draw(t, "index")
					table.Remove(bound[index])
					bound = slices.Delete(bound, index, index+1)
				},
				"": func(t *rapid.T) {
					key := dottedKeys.Draw(t, "key")
					var want []int
					for _, binding := range bound {
						if matches(binding.Key, key) {
							want = append(want, binding.Target)
						}
					}
					if got := slices.Sorted(slices.Values(table.Match(nil, []byte(key), nil))); !slices.Equal(got, want) {
						t.Fatalf("%q matches %v, want %v", key, got, want)
					}
				},
			})
		}))
	}
}

func TestTopicsForgetWhatIsRemoved(t *testing.T) {
	var root topicNode[int]
	long, short := &Binding[int]{Key: "a.#.b"}, &Binding[int]{Key: "a"}
	root.Add(long)
	root.Add(short)
	root.Remove(long)
	if len(root.children["a"].children) > 0 {
		t.Error("an unused branch is left")
	}
	root.Remove(short)
	if len(root.children) > 0 {
		t.Error("an unused node is left")
	}
}

// A matcher that backtracks would never finish this.
func TestManyWildcardsTakeNoBacktracking(t *testing.T) {
	table := New[int](Topic)
	table.Add(&Binding[int]{Key: strings.Repeat("#.a.", 60) + "z"})
	key := strings.Repeat("a.", 120)
	if missed, hit := table.Match(nil, []byte(key+"y"), nil), table.Match(nil, []byte(key+"z"), nil); len(missed) != 0 || len(hit) != 1 {
		t.Errorf("matched %v and %v, want only the second, once", missed, hit)
	}
}

func TestHeadersMatch(t *testing.T) {
	headers := wire.Table{"n": int32(1), "text": []byte("a"), "empty": nil, "x-kind": "k", "list": []any{"a"}}.Encode()
	for _, c := range []struct {
		arguments wire.Table
		want      bool
	}{
		{nil, true},
		{wire.Table{"x-match": "any"}, false},
		{wire.Table{"n": int64(1), "text": "a"}, true},
		{wire.Table{"n": int64(1), "text": "b"}, false},
		{wire.Table{"n": int64(1), "text": "b", "x-match": []byte("any")}, true},
		{wire.Table{"n": "1"}, false},
		{wire.Table{"n": 1.0}, false},
		{wire.Table{"n": nil, "empty": nil}, true},
		{wire.Table{"absent": nil}, false},
		{wire.Table{"list": []any{"a"}}, true},
		{wire.Table{"x-kind": "other"}, true},
		{wire.Table{"x-kind": "other", "x-match": "all-with-x"}, false},
		{wire.Table{"x-kind": "k", "x-match": "any"}, false},
		{wire.Table{"x-kind": "k", "x-match": "any-with-x"}, true},
	} {
		table := New[int](Headers)
		table.Add(&Binding[int]{Arguments: c.arguments})
		if got := len(table.Match(nil, nil, headers)) == 1; got != c.want {
			t.Errorf("%v matches: %v, want %v", c.arguments, got, c.want)
		}
	}
}

func TestMatchingDoesNotAllocate(t *testing.T) {
	key, headers, targets := []byte("orders.eu.new"), wire.Table{"city": "Oslo", "n": 1}.Encode(), make([]int, 0, 4)
	for exchangeType, bindingKey := range map[string]string{Direct: string(key), Fanout: "", Topic: "#.*.new", Headers: ""} {
		table := New[int](exchangeType)
		table.Add(&Binding[int]{Key: bindingKey, Arguments: wire.Table{"city": "Oslo", "n": int64(1)}})
		if count := testing.AllocsPerRun(10, func() { targets = table.Match(targets[:0], key, headers) }); count > 0 || len(targets) != 1 {
			t.Errorf("%s: %v allocations for %d matches", exchangeType, count, len(targets))
		}
	}
}
