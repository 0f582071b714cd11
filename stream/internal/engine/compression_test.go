package engine

import (
	"testing"

	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/runnel/runnel/stream/internal/format"
)

// Pebble must ask for the compression of each table as it writes that, and not only once.
func TestFlushesCompressOnlyWhileSamplesShrink(t *testing.T) {
	e := open(t, Options{FS: vfs.NewMem()})
	lastFlushTried := func() (tried bool) {
		check(t, e.Flush())
		tables, err := e.Tables()
		check(t, err)
		check(t, e.ReadTable(tables[len(tables)-1], func(reader *sstable.Reader) error {
			properties, err := reader.ReadPropertiesBlock(t.Context(), nil)
			tried = properties.CompressionName != sstable.NoCompression.Name
			return err
		}))
		return tried
	}
	applyCommit(t, e, 1)
	if !lastFlushTried() {
		t.Error("it did not try at first")
	}
	applyCommit(t, e, futileSamples*sampleIntervalBytes/(64<<10))
	if lastFlushTried() {
		t.Error("it tried after much noise")
	}
	b := e.NewBatch()
	b.Set(format.KindPayload.Key(format.SegmentBytes), make([]byte, sampleIntervalBytes))
	check(t, e.Apply(b))
	if !lastFlushTried() {
		t.Error("it did not try again after a payload that shrinks")
	}
}
