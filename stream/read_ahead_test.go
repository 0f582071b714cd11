package stream

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestOnlyAFastCursorIsReadAheadFor(t *testing.T) {
	const messages, bodyBytes, step = 5000, 1000, aheadStepBytes / 1000
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, Options{})
		// blocksMissed reads three steps at that pace, and counts what the next must still get from the disk.
		blocksMissed := func(pause time.Duration) int64 {
			log := f.createLog(LogOptions{})
			f.fill(log, messages, bodyBytes)
			check(t, f.engine.Flush())
			cursor, err := log.NewCursor(CursorOptions{})
			check(t, err)
			for range 3 {
				_, _, err := drain(cursor, step)
				check(t, err)
				time.Sleep(pause)
				synctest.Wait()
			}
			before := f.engine.DB().Metrics().BlockCache.Misses
			cursor.ahead = readAhead{} // so that the rest asks for no more
			rest, _, err := drain(cursor, step/2)
			check(t, err)
			equal(t, "the offset read", rest[0].offset, 3*step)
			return f.engine.DB().Metrics().BlockCache.Misses - before
		}
		equal(t, "a slow cursor reads the disk itself", blocksMissed(2*aheadStepTime) > 0, true)
		equal(t, "blocks that a fast one reads itself", blocksMissed(0), 0)
	})
}
