package stream

import "testing"

// Each stop adds a sublevel, so a start soon finds a compaction due, and must not forget it.
func TestCompactionsHeldBackWhileOpeningRunAfterwards(t *testing.T) {
	const restarts = 16
	f := newFixture(t, Options{})
	for range restarts {
		f.reopen()
	}
	if sublevels := f.db.Metrics().Levels[0].Sublevels; sublevels > restarts/2 {
		t.Errorf("level 0 has %d sublevels", sublevels)
	}
}
