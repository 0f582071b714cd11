package engine

import (
	"crypto/rand"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/runnel/runnel/stream/internal/filetest"
	"github.com/runnel/runnel/stream/internal/format"
)

func anyFileHolds(t *testing.T, e *Engine, value []byte) bool {
	t.Helper()
	return filetest.Holds(t, e.options.FS, e.PebblePath(), string(value))
}

// A scrub relies on Pebble to count a table's deletions, to drop what they hide
// when it compacts them, and to turn to another write-ahead log at each flush.
// Nothing here says what to compact, as on a node that missed the leader's list.
func TestAScrubFindsWhatWasDeletedByItself(t *testing.T) {
	for _, noWAL := range []bool{false, true} {
		for _, key := range [][]byte{format.KindTail.Key(1, 1), format.KindScheduled.Key(1, 1), format.KindPayload.Key(1)} {
			e := open(t, Options{FS: vfs.NewMem(), NoWAL: noWAL})
			value, batch := make([]byte, 32), e.NewBatch()
			_, _ = rand.Read(value) // it never fails
			batch.Set(key, value)
			check(t, e.Apply(batch))
			check(t, e.Compact(t.Context(), format.AllKeys()))
			if !anyFileHolds(t, e, value) {
				t.Fatalf("the value of %q was never on disk", key)
			}
			batch.Reset()
			batch.Delete(key)
			check(t, e.Apply(batch))
			check(t, e.Scrub(t.Context()))
			if anyFileHolds(t, e, value) {
				t.Errorf("the value of %q is still on disk", key)
			}
			checkpoint, err := e.Checkpoint()
			check(t, err)
			check(t, checkpoint.Remove())
		}
	}
}
