package retention

import (
	"math"
	"math/rand/v2"
	"testing"
	"time"
)

var now = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

type message struct {
	bytes int64
	age   time.Duration
}

func span(messages []message, first, end int) Span {
	s := Span{End: int64(end), Messages: int64(end - first)}
	for _, m := range messages[first:end] {
		s.Bytes += m.bytes
	}
	if first < end {
		s.Oldest, s.Newest = now.Add(-messages[first].age), now.Add(-messages[end-1].age)
	}
	return s
}

// cutInChunks drives a Cut as its documentation says to.
func cutInChunks(policy Policy, messages []message, chunkMessages int) Cut {
	all := span(messages, 0, len(messages))
	cut := Cut{Policy: policy, Now: now, Messages: all.Messages, Bytes: all.Bytes}
	for first := 0; first < len(messages); first += chunkMessages {
		end := min(first+chunkMessages, len(messages))
		if cut.Drop(span(messages, first, end)) {
			continue
		}
		for offset := first; offset < end; offset++ {
			if !cut.Drop(span(messages, offset, offset+1)) {
				return cut
			}
		}
	}
	return cut
}

func TestCut(t *testing.T) {
	messages := []message{{10, 3 * time.Hour}, {20, 2 * time.Hour}, {30, time.Hour}}
	for name, test := range map[string]struct {
		policy Policy
		offset int64
	}{
		"no limit":                   {Policy{}, 0},
		"a count that fits":          {Policy{MaxMessages: 3}, 0},
		"a count":                    {Policy{MaxMessages: 2}, 1},
		"bytes that just fit":        {Policy{MaxBytes: 50}, 1},
		"a byte less":                {Policy{MaxBytes: 49}, 2},
		"the newest, though too big": {Policy{MaxBytes: 1}, 2},
		"exactly the age":            {Policy{MaxAge: 2 * time.Hour}, 1},
		"just past the age":          {Policy{MaxAge: 2*time.Hour - 1}, 2},
		"age takes the newest too":   {Policy{MaxAge: time.Minute}, 3},
		"the longest age":            {Policy{MaxAge: math.MaxInt64}, 0},
		"the strictest limit":        {Policy{MaxAge: 2 * time.Hour, MaxMessages: 1, MaxBytes: 60}, 2},
	} {
		if got := cutInChunks(test.policy, messages, 2).Offset; got != test.offset {
			t.Errorf("%s: cut at %d, want %d", name, got, test.offset)
		}
	}
}

// keepFromNewest is the rule as users read it.
func keepFromNewest(policy Policy, messages []message) (first int) {
	for first = len(messages); first > 0; first-- {
		kept := span(messages, first-1, len(messages))
		fits := (policy.MaxMessages == 0 || kept.Messages <= policy.MaxMessages) && (policy.MaxBytes == 0 || kept.Bytes <= policy.MaxBytes)
		if policy.MaxAge > 0 && messages[first-1].age > policy.MaxAge || !fits && kept.Messages > 1 {
			break
		}
	}
	return first
}

func TestCutIsExactHoweverMessagesAreChunked(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	sometimes := func(below int64) int64 { return random.Int64N(below) * random.Int64N(2) }
	for range 10_000 {
		messages, age := make([]message, random.IntN(20)), time.Duration(30)
		for index := range messages {
			age -= time.Duration(random.IntN(4)) // past zero, the clock has stepped back
			messages[index] = message{random.Int64N(10), age}
		}
		policy := Policy{MaxAge: time.Duration(sometimes(30)), MaxBytes: sometimes(80), MaxMessages: sometimes(20)}
		first := keepFromNewest(policy, messages)
		kept := span(messages, first, len(messages))
		want := Cut{Policy: policy, Now: now, Offset: int64(first), Messages: kept.Messages, Bytes: kept.Bytes}
		if got := cutInChunks(policy, messages, 1+random.IntN(8)); got != want {
			t.Fatalf("%v: got %+v, want %+v", messages, got, want)
		}
		if policy.Exceeded(span(messages, 0, len(messages)), now) != (first > 0) || policy.Exceeded(kept, now) {
			t.Fatalf("%v: Exceeded disagrees with the cut %+v", messages, want)
		}
	}
}
