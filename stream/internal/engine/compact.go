package engine

import (
	"bytes"
	"cmp"
	"context"
	"slices"

	"github.com/cockroachdb/pebble/v2"

	"github.com/runnel/runnel/stream/internal/format"
)

// KeptLogBytes is the most that write-ahead logs may take while they await reuse.
const KeptLogBytes = (memtableLimit + 1) * maxReusedLogBytes

// Compact rewrites a range without what has been deleted from it. It gives up at
// any damage, since Pebble would wait for ever for compactions to resume.
func (e *Engine) Compact(ctx context.Context, keys format.KeyRange) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	cancelIfDamaged := func() {
		if e.Health().Damage != nil {
			cancel()
		}
	}
	stopWatching := e.WatchHealth(cancelIfDamaged)
	defer stopWatching()
	cancelIfDamaged()
	// Pebble decides how deep to go before it starts. If a compaction of its own
	// then takes the data out of level 0, the deletions stop a level short of it.
	// The second pass finds that, and otherwise has nothing to rewrite.
	for range 2 {
		if err := e.Inspect(e.db.Compact(ctx, keys.Lower, keys.Upper, false)); err != nil {
			return cmp.Or(e.Health().Damage, err)
		}
	}
	return nil
}

// TableBytes estimates the space that a range takes in tables.
func (e *Engine) TableBytes(keys format.KeyRange) (int64, error) {
	used, err := e.db.EstimateDiskUsage(keys.Lower, keys.Upper)
	return int64(used), e.Inspect(err)
}

// CutAtTables cuts a range into pieces whose tables hold about that many bytes.
func (e *Engine) CutAtTables(keys format.KeyRange, wanted uint64) (pieces []format.KeyRange, _ error) {
	levels, err := e.db.SSTables(pebble.WithKeyRangeFilter(keys.Lower, keys.Upper))
	tables := slices.Concat(levels...)
	slices.SortFunc(tables, func(x, y pebble.SSTableInfo) int { return bytes.Compare(x.Largest.UserKey, y.Largest.UserKey) })
	var size uint64
	for _, table := range tables {
		end := format.Successor(table.Largest.UserKey)
		size += table.Size
		if size >= wanted && bytes.Compare(keys.Lower, end) < 0 && bytes.Compare(end, keys.Upper) < 0 {
			pieces = append(pieces, format.Between(keys.Lower, end))
			keys.Lower, size = end, 0
		}
	}
	return append(pieces, keys), e.Inspect(err)
}

// ShrinkLogs replaces a write-ahead log that a huge commit has enlarged, if
// those that await reuse take more than KeptLogBytes.
func (e *Engine) ShrinkLogs() error {
	if e.db.Metrics().WAL.ObsoletePhysicalSize <= KeptLogBytes {
		return nil
	}
	return e.db.Flush() // which turns to the next of them
}
