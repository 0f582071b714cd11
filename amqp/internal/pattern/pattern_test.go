package pattern

import (
	"testing"

	"github.com/dlclark/regexp2"
)

func TestBothEnginesMatchAnywhereInAName(t *testing.T) {
	t.Cleanup(regexp2.StopTimeoutClock)
	for _, source := range []string{`der`, `(?<=or)der`} {
		p, err := Compile(source)
		if err != nil || p.String() != source || !p.Matches("orders") || p.Matches("invoices") {
			t.Errorf("%s: got %v, %v", source, p, err)
		}
	}
	if _, err := Compile("("); err == nil {
		t.Error("an unclosed group was accepted")
	}
}
