package sql_test

import (
	"strings"
	"sync"
	"testing"

	"github.com/runnel/runnel/filter"
)

func order() *message {
	return new(message).
		with("amount", integer(150)).with("city", text("Lisbon")).with("price", text("99.9")).
		with("long", text("0."+strings.Repeat("123456789", 30))).with("huge", text(strings.Repeat("9", 400))).
		with("TAGS", text("paid")).with("p.type", text("order.created"))
}

// Each of these is true of [order].
var workloads = []struct{ name, condition string }{
	{"TwoHeaders", "amount > 100 AND city = 'Lisbon'"},
	{"TextAsNumber", "price > 50"},
	{"Between", "amount BETWEEN 100 AND 200"},
	{"In", "city IN ('Porto', 'Braga', 'Lisbon')"},
	{"Tags", "TAGS = 'paid'"},
	{"Like", "p.type LIKE 'order.%e_'"},
	{"Arithmetic", "amount % 2 = 0"},
}

func TestMatchDoesNotAllocate(t *testing.T) {
	conditions := []string{
		"long < 1 AND long * 2 > 0", "huge > 0", "long IN ('a', 'b')", "long = TRUE",
		"long LIKE '%" + strings.Repeat("12345678_", 10) + "%'",
	}
	for _, w := range workloads {
		conditions = append(conditions, w.condition)
	}
	g := newGenerator(7)
	for range 500 {
		conditions = append(conditions, g.condition(3).source)
	}
	for _, condition := range conditions {
		compiled, fixed, random := compile(t, condition), order(), g.message()
		if allocations := testing.AllocsPerRun(10, func() { compiled.Match(fixed); compiled.Match(random) }); allocations > 0 {
			t.Errorf("%s: %v allocations", condition, allocations)
		}
	}
}

func TestConcurrentUse(t *testing.T) {
	var group sync.WaitGroup
	for _, w := range workloads {
		compiled := compile(t, w.condition)
		for range 4 {
			group.Go(func() {
				for _, requirement := range compiled.Requirements() {
					clear(requirement.Values)
				}
				if !compiled.Match(order()) {
					t.Errorf("%s does not match", w.condition)
				}
			})
		}
	}
	group.Wait()
}

func BenchmarkMatch(b *testing.B) {
	for _, w := range workloads {
		b.Run(w.name, func(b *testing.B) {
			compiled, m := compile(b, w.condition), order()
			for b.Loop() {
				compiled.Match(m)
			}
		})
	}
}

// BenchmarkTwoHeaderCalls is the part of Match/TwoHeaders that is the message's.
func BenchmarkTwoHeaderCalls(b *testing.B) {
	var m filter.Fields = order()
	for b.Loop() {
		m.Header("amount")
		m.Header("city")
	}
}

func BenchmarkCompile(b *testing.B) {
	for b.Loop() {
		compile(b, workloads[0].condition)
	}
}
