package filter

import (
	"encoding/hex"
	"fmt"
	"math/rand/v2"
	"testing"
)

func summarize(kind Kind, minBytes int, messages ...message) []byte {
	var s Summarizer
	s.Add([]Term{NewTerm(kind, []byte("forgotten"))})
	s.Add(nil)
	s.Reset()
	for _, m := range messages {
		s.Add(AppendTerms(nil, m))
	}
	return s.AppendSummary(nil, kind, minBytes)
}

// A change here, even one that comes from a library, would make stored data be skipped.
func TestStoredFormIsFixed(t *testing.T) {
	if got := NewTerm(Key, []byte("a")); got != 0x698c6e5b { // XXH64("a") is 0xd24ec4f1a98c6e5b
		t.Errorf("the term is %#x", got)
	}
	if got := hex.EncodeToString(summarize(Key, 16, message{Key: {"a", "b"}}, message{})); got != "01002a10220a0000080080098020020002" {
		t.Errorf("the summary is %s", got)
	}
}

func TestProbeNeverRulesOutAMatch(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	texts := func() (texts []string) {
		for range random.IntN(3) {
			texts = append(texts, fmt.Sprint(random.IntN(6)))
		}
		return texts
	}
	requirement := func() Filter {
		return Having(Requirement{Kind: Kind(random.IntN(Kinds)), Values: texts(), OrNone: random.IntN(3) == 0})
	}
	for range 5000 {
		f, messages := All(requirement(), requirement()), make([]message, 1+random.IntN(4))
		probe, anyMatch := NewProbe(f), false
		for index := range messages {
			m := message{texts(), texts(), texts()}
			messages[index], anyMatch = m, anyMatch || f.Match(m)
			// These few texts have no hash in common, so terms decide exactly.
			if probe.AdmitsTerms(AppendTerms(nil, m)) != f.Match(m) {
				t.Fatalf("%v: the probe and the filter disagree on %v", f.Requirements(), m)
			}
		}
		for kind := range Kind(Kinds) {
			if (anyMatch || !probe.Tests(kind)) && !probe.AdmitsSummary(kind, summarize(kind, 0, messages...)) {
				t.Fatalf("%v: ruled out %v", f.Requirements(), messages)
			}
		}
	}
}

func TestSummaryDoesNotSaturate(t *testing.T) {
	const trials = 10_000
	for _, distinct := range []int{1, 100, 50_000} {
		messages := make([]message, distinct)
		for index := range messages {
			messages[index][FilterValue] = []string{fmt.Sprint("stored-", index)}
		}
		summary, admitted := summarize(FilterValue, 0, messages...), 0
		for trial := range trials {
			if NewProbe(Having(Requirement{Values: []string{fmt.Sprint("absent-", trial)}, OrNone: true})).AdmitsSummary(FilterValue, summary) {
				admitted++
			}
		}
		t.Logf("%d values: %d false positives in %d", distinct, admitted, trials)
		if admitted > trials/100 {
			t.Error("want at most 1%")
		}
	}
}

func TestSummarySize(t *testing.T) {
	repeated := make([]message, 1000)
	for index := range repeated {
		repeated[index][Key] = []string{"same"}
	}
	for name, test := range map[string]struct {
		summary []byte
		bytes   int
	}{
		"no terms":        {summarize(FilterValue, 255, repeated...), 1},
		"a repeated term": {summarize(Key, 0, repeated...), 1 + 8},
		"a lower bound":   {summarize(Key, 255, repeated...), 1 + 256},
	} {
		if len(test.summary) != test.bytes || HasTerms(test.summary) != (test.bytes > 1) {
			t.Errorf("%s: got %d bytes, want %d", name, len(test.summary), test.bytes)
		}
	}
}
