package engine

import (
	"testing"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/runnel/runnel/stream/internal/format"
)

func TestNoMoreTablesStayOpenThanTheLimit(t *testing.T) {
	const limit, tables = 200, 400
	openAfterReadingAll := func(maxOpenFiles int) int64 {
		e, err := Open(Options{Dir: "data", FS: vfs.NewMem(), MaxOpenFiles: maxOpenFiles})
		if err != nil {
			t.Fatal(err)
		}
		defer e.Close()
		// Each segment of payloads has a table of its own.
		key := func(segment uint64) []byte { return format.KindPayload.InSegment(segment).Lower }
		for segment := range uint64(tables) {
			if err := e.db.Set(key(segment), nil, pebble.NoSync); err != nil {
				t.Fatal(err)
			}
		}
		if err := e.db.Flush(); err != nil {
			t.Fatal(err)
		}
		for segment := range uint64(tables) {
			_, closer, err := e.db.Get(key(segment))
			if err != nil {
				t.Fatal(err)
			}
			_ = closer.Close() // it only releases a block
		}
		return e.db.Metrics().FileCache.TableCount
	}
	if limited, unlimited := openAfterReadingAll(limit), openAfterReadingAll(0); limited > limit || unlimited <= limit {
		t.Errorf("%d tables are open with a limit of %d, and %d with the default", limited, limit, unlimited)
	}
}
