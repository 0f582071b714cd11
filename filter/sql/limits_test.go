package sql_test

import (
	"errors"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/runnel/runnel/filter/sql"
)

const maxConditionBytes = 16 << 10

// checkError holds an error to what [sql.Error] promises, and returns its position.
func checkError(t *testing.T, condition string, err error) int {
	t.Helper()
	var fault *sql.Error
	if !errors.As(err, &fault) {
		t.Fatalf("%.200q: got %v, want an *sql.Error", condition, err)
	}
	if fault.Position < 1 || fault.Position > utf8.RuneCountInString(condition)+1 {
		t.Fatalf("%.200q: position %d is outside it", condition, fault.Position)
	}
	if shown := err.Error(); len(shown) > 150 || !utf8.ValidString(shown) || strings.ContainsFunc(shown, unicode.IsControl) {
		t.Fatalf("%.200q: %q is not short, printable UTF-8", condition, shown)
	}
	return fault.Position
}

func refusedAt(t *testing.T, condition string, want int) {
	t.Helper()
	_, err := sql.Compile(condition, now)
	if checkError(t, condition, err) != want {
		t.Errorf("%.200q: got %v, want position %d", condition, err, want)
	}
}

func TestNestingLimit(t *testing.T) {
	m := new(message).with("x", integer(1))
	for _, pair := range [][2]string{{"(", ")"}, {"NOT ", ""}, {"-", ""}, {"+", ""}} {
		opener, closer := pair[0], pair[1]
		nested := func(levels int) string {
			return strings.Repeat(opener, levels) + "x = 1" + strings.Repeat(closer, levels)
		}
		if !compile(t, nested(64)).Match(m) {
			t.Errorf("64 levels of %q do not match", opener)
		}
		refusedAt(t, nested(65), 64*len(opener)+1)
		refusedAt(t, nested(4_000), 64*len(opener)+1)
	}
}

func TestLengthLimit(t *testing.T) {
	longest := "x" + strings.Repeat(" ", maxConditionBytes-1)
	compile(t, longest)
	refusedAt(t, longest+" ", maxConditionBytes+1)
	refusedAt(t, strings.Repeat("北", maxConditionBytes), maxConditionBytes/3+1)
}

func TestUnprintableConditions(t *testing.T) {
	refusedAt(t, "", 1)
	refusedAt(t, " \t\r\n", 5)
	refusedAt(t, "北 = '\xff'", 6)
	refusedAt(t, "x \x00", 3)
	refusedAt(t, "x NOT"+strings.Repeat(" ", 10_000)+"'"+strings.Repeat("\n\u202e", 100)+"'", 10_006)
}

func TestLongFlatChains(t *testing.T) {
	m := new(message).with("x", integer(1))
	for _, condition := range []string{
		strings.Repeat("(x=1) AND ", 1_600) + "x=1",
		strings.Repeat("NOT x=1 OR ", 1_400) + "x=1",
		strings.Repeat("x+", 8_000) + "x = 8001",
		strings.Repeat("-x*", 5_000) + "x = 1",
		"x IN (" + strings.Repeat("2,", 8_000) + "1)",
	} {
		if !compile(t, condition).Match(m) {
			t.Errorf("%.40s... does not match", condition)
		}
	}
}

// Backtracking would not finish these.
func TestCostlyPatterns(t *testing.T) {
	subject := strings.Repeat("a", 120<<10)
	for _, pattern := range []string{
		strings.Repeat("%a", 8_000) + "%b%",
		strings.Repeat("%_", 8_000) + "%b%",
		"%" + strings.Repeat("a_", 8_000) + "b%",
		"%" + strings.Repeat("a", 16_000) + "b%",
	} {
		compiled := compile(t, "x LIKE '"+pattern+"'")
		if compiled.Match(new(message).with("x", text(subject))) || !compiled.Match(new(message).with("x", text(subject+"b"))) {
			t.Errorf("%.40s... is wrong", pattern)
		}
	}
}

func FuzzCompile(f *testing.F) {
	g := newGenerator(6)
	for range 20 {
		f.Add(g.condition(2).source)
	}
	f.Add(`[a]]b] NOT LIKE "50!%_" ESCAPE '!' OR -p.priority * .5e-1 < UTC() AND (TAGS IS NULL) = FALSE`)
	messages := []*message{{}, g.message(), g.message(), g.message()}
	f.Fuzz(func(t *testing.T, condition string) {
		compiled, err := sql.Compile(condition, now)
		if err != nil {
			checkError(t, condition, err)
			return
		}
		for _, m := range messages {
			matches := compiled.Match(m)
			for _, requirement := range compiled.Requirements() {
				if matches && !m.meets(requirement) {
					t.Fatalf("%s matches %+v, which does not meet %+v", condition, m, requirement)
				}
			}
		}
	})
}
