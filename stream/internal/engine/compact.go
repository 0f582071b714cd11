package engine

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"

	"github.com/runnel/runnel/stream/internal/format"
)

// maxPausesAwaited is how many of Pebble's own compactions may fail for lack of
// room while Compact waits. They go first, so one that never fits would hold it for ever.
const maxPausesAwaited = 3

// Compact rewrites a range without what has been deleted from it. It gives up at
// any damage, since Pebble would wait for ever for compactions to resume. It
// fails with ErrNoRoom if what is left of the range does not fit beside the whole.
func (e *Engine) Compact(ctx context.Context, keys format.KeyRange) error {
	e.gate.awaited.Add(1)
	defer e.gate.awaited.Add(-1)
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	var pauses atomic.Int64
	stopCounting := e.gate.onPause.Add(func() {
		if pauses.Add(1) > maxPausesAwaited {
			cancel(ErrNoRoom)
		}
	})
	defer stopCounting()
	cancelIfDamaged := func() {
		if e.Health().Damage != nil {
			cancel(nil)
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
			return cmp.Or(e.Health().Damage, context.Cause(ctx), err)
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
