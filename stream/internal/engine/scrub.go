package engine

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"slices"
	"strings"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/sstable"

	"github.com/runnel/runnel/stream/internal/format"
)

// removalCheckInterval is how often Scrub looks whether the old tables have gone.
// Pebble removes them in the background, once no reader needs them.
const removalCheckInterval = 10 * time.Millisecond

// Scrub returns once no file of the database holds a burst, a scheduled entry
// or a payload that was deleted or replaced before the call. It waits for the
// checkpoints that hold such files.
func (e *Engine) Scrub(ctx context.Context) error {
	if err := e.DropDeleted(ctx); err != nil {
		return err
	}
	if err := e.replaceLogs(); err != nil {
		return err
	}
	if err := e.awaitOldTables(ctx); err != nil {
		return err
	}
	return SyncFolder(e.options.FS, e.PebblePath())
}

// DropDeleted is Scrub for the tables in use, which is enough for a checkpoint.
// It asks the tables themselves what to compact, so it needs no record of what
// was deleted, and finishes whatever a crash or another node has left undone.
func (e *Engine) DropDeleted(ctx context.Context) error {
	if err := e.Flush(); err != nil {
		return err
	}
	tables, err := e.Tables()
	if err != nil {
		return err
	}
	// A table has one version of each key, so only those that overlap can hide one.
	stale, err := e.findStale(overlapping(tables))
	if err != nil {
		return e.Inspect(err)
	}
	for _, keys := range stale {
		pieces, err := e.CutAtTables(keys, uint64(e.room.tableBytes()))
		if err != nil {
			return err
		}
		for _, piece := range pieces {
			if err := e.Compact(ctx, piece); err != nil {
				return err
			}
		}
	}
	return nil
}

// overlapping returns the tables that share keys with another.
func overlapping(tables []Table) (found []Table) {
	slices.SortFunc(tables, func(x, y Table) int { return bytes.Compare(x.Keys.Lower, y.Keys.Lower) })
	var reached []byte
	for index, table := range tables {
		meetsNext := index+1 < len(tables) && table.Keys.Overlaps(tables[index+1].Keys)
		if meetsNext || bytes.Compare(table.Keys.Lower, reached) < 0 {
			found = append(found, table)
		}
		if bytes.Compare(table.Keys.Upper, reached) > 0 {
			reached = table.Keys.Upper
		}
	}
	return found
}

// findStale returns ranges that cover every message's key which one of the tables
// supersedes. Scheduled entries and payloads are only ever deleted. A burst may
// also be replaced, so the tails count if more than one table has any.
func (e *Engine) findStale(tables []Table) (stale []format.KeyRange, _ error) {
	tails := format.KindTail.All()
	withTails := 0
	for _, table := range tables {
		var hasTails bool
		var deleted []format.KeyRange
		err := e.ReadTable(table, func(reader *sstable.Reader) error {
			var err error
			if table.Keys.Overlaps(tails) {
				hasTails, err = holdsAny(reader, tails)
			}
			for _, keys := range []format.KeyRange{format.KindScheduled.All(), format.KindPayload.All()} {
				if err == nil && table.Keys.Overlaps(keys) {
					deleted, err = appendDeletions(deleted, reader, keys)
				}
			}
			return err
		})
		if errors.Is(err, fs.ErrNotExist) { // A compaction has just moved its keys elsewhere.
			deleted = []format.KeyRange{table.Keys}
		} else if err != nil {
			return nil, err
		}
		stale = append(stale, deleted...)
		if hasTails {
			withTails++
		}
	}
	if withTails > 1 {
		stale = append(stale, tails)
	}
	return stale, nil
}

func holdsAny(table *sstable.Reader, keys format.KeyRange) (bool, error) {
	iterator, err := table.NewIter(sstable.NoTransforms, keys.Lower, keys.Upper, sstable.AssertNoBlobHandles)
	if err != nil {
		return false, err
	}
	found := iterator.SeekGE(keys.Lower, 0) != nil
	return found, errors.Join(iterator.Error(), iterator.Close())
}

// appendDeletions appends the range from a table's first deletion among the keys to its last, if it has any.
func appendDeletions(ranges []format.KeyRange, table *sstable.Reader, keys format.KeyRange) ([]format.KeyRange, error) {
	properties, err := table.ReadPropertiesBlock(context.Background(), nil)
	if err != nil || properties.NumDeletions == 0 {
		return ranges, err
	}
	iterator, err := table.NewIter(sstable.NoTransforms, keys.Lower, keys.Upper, sstable.AssertNoBlobHandles)
	if err != nil {
		return nil, err
	}
	var span format.KeyRange
	for pair := iterator.SeekGE(keys.Lower, 0); pair != nil; pair = iterator.Next() {
		if pair.Kind() == pebble.InternalKeyKindSet {
			continue
		}
		if span.Lower == nil {
			span.Lower = bytes.Clone(pair.K.UserKey)
		}
		span.Upper = format.Successor(pair.K.UserKey)
	}
	if span.Lower != nil {
		ranges = append(ranges, span)
	}
	return ranges, errors.Join(iterator.Error(), iterator.Close())
}

// replaceLogs turns to a write-ahead log in a new file, and removes all others.
// One that is reused keeps its old contents beyond its end.
func (e *Engine) replaceLogs() error {
	files := e.directory.files
	files.reusing.Lock()
	files.replacing.Add(1)
	files.reusing.Unlock()
	defer files.replacing.Add(-1)
	names, err := files.List(e.PebblePath())
	if err := errors.Join(err, e.Flush()); err != nil {
		return err
	}
	return e.removeOldLogs(names)
}

// awaitOldTables waits until each table that is not in use now has gone, or has
// come into use, as those do that are being written.
func (e *Engine) awaitOldTables(ctx context.Context) error {
	unused, err := e.unusedTables()
	for err == nil && len(unused) > 0 {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(removalCheckInterval):
		}
		var still map[string]bool
		still, err = e.unusedTables()
		for name := range unused {
			if !still[name] {
				delete(unused, name)
			}
		}
	}
	return err
}

func (e *Engine) unusedTables() (map[string]bool, error) {
	names, err := e.options.FS.List(e.PebblePath())
	if err != nil {
		return nil, err
	}
	unused := map[string]bool{}
	for _, name := range names {
		if strings.HasSuffix(name, tableSuffix) {
			unused[name] = true
		}
	}
	tables, err := e.Tables()
	for _, table := range tables {
		delete(unused, table.Name)
	}
	return unused, err
}
