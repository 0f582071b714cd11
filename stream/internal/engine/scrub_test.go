package engine

import (
	"bytes"
	"crypto/rand"
	"io"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/runnel/runnel/stream/internal/format"
)

func anyFileHolds(t *testing.T, e *Engine, value []byte) bool {
	t.Helper()
	files := e.options.FS
	names, err := files.List(e.PebblePath())
	check(t, err)
	for _, name := range names {
		file, err := files.Open(files.PathJoin(e.PebblePath(), name))
		if err != nil {
			continue // Pebble has just removed it
		}
		contents, _ := io.ReadAll(file)
		check(t, file.Close())
		if bytes.Contains(contents, value) {
			return true
		}
	}
	return false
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
