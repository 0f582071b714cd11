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

func TestCompactionsLeavePayloadsAlone(t *testing.T) {
	const flushes, messageBytes = 3 * levelZeroDepth, 64 << 10
	f := newFixture(t, Options{})
	log := f.createLog(LogOptions{})
	for range flushes {
		f.fill(log, wideningBytes/2/messageBytes, messageBytes)
		check(t, f.db.Flush())
	}
	check(t, f.compact(t.Context(), smallKeys()))
	var rewritten uint64
	for _, level := range f.db.Metrics().Levels {
		rewritten += level.TableBytesCompacted
	}
	if rewritten > wideningBytes {
		t.Errorf("compactions wrote %d bytes", rewritten)
	}
}
