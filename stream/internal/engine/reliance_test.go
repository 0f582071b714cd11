package engine

import (
	"bytes"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/runnel/runnel/stream/internal/format"
)

// Each test here holds Pebble to something that the engine relies on and that
// Pebble does not promise.

// The scheduler that is named for tests must start, once the gate opens, what it
// was refused before. Each stop adds a sublevel, so a start soon finds a compaction due.
func TestCompactionsHeldBackWhileOpeningRunAfterwards(t *testing.T) {
	const restarts = 16
	files := vfs.NewMem()
	e := open(t, Options{FS: files})
	for range restarts {
		applyCommit(t, e, 0)
		check(t, errors.Join(e.Flush(), e.Close()))
		e = open(t, Options{FS: files})
	}
	if sublevels := e.db.Metrics().Levels[0].Sublevels; sublevels > restarts/2 {
		t.Errorf("level 0 has %d sublevels", sublevels)
	}
}

// That scheduler must ask GetAllowedWithoutPermission before every compaction.
func TestNoCompactionStartsAfterDamage(t *testing.T) {
	e := open(t, Options{FS: vfs.NewMem()})
	_ = e.Inspect(format.ErrDamaged)
	for range 3 * levelZeroDepth {
		applyCommit(t, e, 0)
		check(t, e.Flush())
	}
	if err := e.Compact(t.Context(), format.AllKeys()); !errors.Is(err, format.ErrDamaged) {
		t.Errorf("compacting gave %v", err)
	}
	if compacting := e.db.Metrics().Compact; compacting.Count+compacting.NumInProgress > 0 {
		t.Errorf("%d compactions ran, and %d are running", compacting.Count, compacting.NumInProgress)
	}
}

// The understated free space must keep Pebble from widening compactions, and
// the span policy must keep payloads in tables of their own.
func TestCompactionsLeavePayloadsAlone(t *testing.T) {
	e := open(t, Options{FS: vfs.NewMem()})
	for range 3 * levelZeroDepth {
		applyCommit(t, e, int(wideningBytes(e.UnitBytes())/2/(64<<10)))
		check(t, e.Flush())
	}
	check(t, e.Compact(t.Context(), format.SmallKeys()))
	var rewritten uint64
	for _, level := range e.db.Metrics().Levels {
		rewritten += level.TableBytesCompacted
	}
	if int64(rewritten) > wideningBytes(e.UnitBytes()) {
		t.Errorf("compactions wrote %d bytes", rewritten)
	}
}

// payloadTable stores some payloads, closes the engine, and returns their table.
func payloadTable(t *testing.T, files vfs.FS, payloads int) Table {
	e := open(t, Options{FS: files})
	applyCommit(t, e, payloads)
	check(t, e.Flush())
	tables, err := e.Tables()
	check(t, errors.Join(err, e.Close()))
	return tables[slices.IndexFunc(tables, func(table Table) bool { return table.Keys.Overlaps(format.KindPayload.All()) })]
}

func examine(t *testing.T, files vfs.FS) *Engine {
	e, err := Examine(Options{FS: files, Dir: "/data"}, func(damage error) { t.Error(damage) })
	check(t, err)
	t.Cleanup(func() { check(t, e.Close()) })
	return e
}

// DebugCurrentVersion must give a table's file and keys without reading it.
func TestAMissingTableIsListedWithItsKeys(t *testing.T) {
	files := vfs.NewMem()
	lost := payloadTable(t, files, 1)
	check(t, files.Remove("/data/pebble/"+lost.Name))
	e := examine(t, files)
	if err := e.OpenToExamine(); !errors.Is(err, format.ErrDamaged) || !e.HasDatabase() {
		t.Fatalf("opening gave %v, and a database is %v", err, e.HasDatabase())
	}
	tables, err := e.Tables()
	check(t, err)
	isLost := func(table Table) bool {
		return table.Name == lost.Name && bytes.Equal(table.Keys.Lower, format.KindPayload.Key(0))
	}
	if !slices.ContainsFunc(tables, isLost) {
		t.Errorf("%s is not among %v", lost.Name, tables)
	}
}

// EstimateDiskUsage must count whole blocks, from the index alone.
func TestNextBlockFindsTheEndOfABlock(t *testing.T) {
	files := vfs.NewMem()
	table := payloadTable(t, files, 3) // each is larger than a block
	check(t, examine(t, files).ReadTable(table, func(reader *sstable.Reader) error {
		next, err := NextBlock(reader, table.Keys)
		if bytes.Compare(next, format.KindPayload.Key(0)) <= 0 || bytes.Compare(next, format.KindPayload.Key(64<<10)) > 0 {
			t.Errorf("the second block starts at %x", next)
		}
		return err
	}))
}

// Pebble must name its files as guardedFS expects, and take zeros for the end of a log.
func TestALogThatEndsInZerosIsRecovered(t *testing.T) {
	const commits = 200
	files := vfs.NewCrashableMem()
	e := open(t, Options{FS: files})
	for range commits {
		applyCommit(t, e, 0)
		check(t, e.Sync())
	}
	check(t, e.MarkSynced(commits))
	if marked := e.directory.marker.latest; marked.bytes == 0 {
		t.Errorf("no manifest was marked: %+v", marked)
	}
	names, err := files.List(e.PebblePath())
	check(t, err)
	log, err := files.Stat(files.PathJoin(e.PebblePath(), names[slices.IndexFunc(names, func(name string) bool { return strings.HasSuffix(name, ".log") })]))
	check(t, err)
	if written := int64(e.db.Metrics().WAL.Size); log.Size() <= written {
		t.Errorf("the log's file has %d bytes, for %d written", log.Size(), written)
	}
	wantCommit(t, open(t, Options{FS: afterCrash(files)}), commits)
}

// A batch's encoding must be all that another engine needs, and Add must leave it as it is.
func TestABatchIsAppliedElsewhereFromItsEncoding(t *testing.T) {
	source := open(t, Options{FS: vfs.NewMem()}).NewBatch()
	source.Set(format.KindCounters.Key(), (&format.Counters{Commit: 7}).Append(nil))
	for _, add := range []func(*Batch, []byte){(*Batch).Add, (*Batch).Adopt} {
		e := open(t, Options{FS: vfs.NewMem(), NoWAL: true})
		b, repr := e.NewBatch(), bytes.Clone(source.Repr())
		add(b, repr)
		b.Set([]byte{1}, nil)
		check(t, e.Apply(b))
		wantCommit(t, e, 7)
	}
	e := open(t, Options{FS: vfs.NewMem()})
	b, repr := e.NewBatch(), bytes.Clone(source.Repr())
	b.Add(repr)
	check(t, e.Apply(b))
	if !bytes.Equal(repr, source.Repr()) {
		t.Error("applying changed the encoding")
	}
}
