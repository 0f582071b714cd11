package engine

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/runnel/runnel/stream/internal/format"
)

func readPayload(e *Engine, index uint64) error {
	return e.ReadPayload(format.Extent{Address: index * 64 << 10, Length: 64 << 10}, func([]byte) error { return nil })
}

// Pebble must read each block with one call, and nothing else of that size, and
// must take a blockError for damage. Then its search for a flipped bit never runs.
func TestDamagedBlocksAreFoundBeforePebbleSearchesThem(t *testing.T) {
	files := vfs.NewMem()
	table := payloadTable(t, files, 3)
	path := "/data/pebble/" + table.Name
	file, err := files.OpenReadWrite(path, vfs.WriteCategoryUnspecified)
	check(t, err)
	_, err = file.WriteAt([]byte("damage"), 100<<10)
	check(t, errors.Join(err, file.Close()))
	wantFound := func(what string, err error) {
		t.Helper()
		if !errors.As(err, new(blockError)) || !pebble.IsCorruptionError(err) {
			t.Errorf("%s gave %v", what, err)
		}
	}

	running := open(t, Options{FS: files})
	check(t, readPayload(running, 0))
	_ = running.Inspect(format.ErrDamaged)
	wantFound("reading after the first damage", readPayload(running, 1))
	check(t, errors.Join(readPayload(running, 2), running.Close()))

	stopped := examine(t, files)
	check(t, errors.Join(stopped.OpenToExamine(), readPayload(stopped, 0)))
	wantFound("examining", readPayload(stopped, 1))
	wantFound("validating", stopped.ReadTable(table, (*sstable.Reader).ValidateBlockChecksums))
}

// Pebble takes its memtables out of its cache.
func TestSmallCacheHoldsBlocks(t *testing.T) {
	e := open(t, Options{FS: vfs.NewMem(), CacheBytes: 16 << 20})
	// Memtables start small, and double as they fill.
	for range 20 << 4 {
		applyCommit(t, e, 1)
	}
	check(t, e.Flush())
	if memtables := e.db.Metrics().MemTable; memtables.Size+memtables.ZombieSize < 16<<20 {
		t.Fatalf("the memtables are small: %+v", memtables)
	}
	// A compaction that was still to come would add misses of its own.
	check(t, e.Compact(t.Context(), format.AllKeys()))
	check(t, readPayload(e, 0))
	before := e.db.Metrics().BlockCache
	check(t, readPayload(e, 0))
	if after := e.db.Metrics().BlockCache; after.Misses > before.Misses || after.Hits == before.Hits {
		t.Errorf("the cache went from %+v to %+v", before, after)
	}
}

func TestLoggedErrorsHaveNoStackTraces(t *testing.T) {
	var logged bytes.Buffer
	e := open(t, Options{FS: vfs.NewMem(), Logger: slog.New(slog.NewTextHandler(&logged, nil))})
	err := e.db.Compact(t.Context(), []byte("z"), []byte("a"), false)
	if !strings.Contains(fmt.Sprintf("%+v", err), ".go:") {
		t.Fatalf("Pebble's error has no stack: %+v", err)
	}
	e.handleBackgroundError(err)
	pebbleLogger{e}.Errorf("failed: %+v", err)
	e.options.Logger.Error("returned", "error", e.Compact(t.Context(), format.Between([]byte("z"), []byte("a"))))
	if text := logged.String(); strings.Count(text, "is not less than") != 3 || strings.Contains(text, ".go:") {
		t.Errorf("it logged:\n%s", text)
	}
}

// Pebble must link a checkpoint's tables, and remove old ones, through its file system.
func TestCheckpointHoldsItsTablesWithoutCopyingThem(t *testing.T) {
	files := vfs.NewMem()
	e := open(t, Options{FS: files})
	applyCommit(t, e, 2)
	first, err := e.Checkpoint()
	check(t, err)
	second, err := e.Checkpoint()
	check(t, err)
	scratch, err := files.List(first.folder)
	check(t, err)
	if all := strings.Join(scratch, " "); strings.Contains(all, tableSuffix) || strings.Contains(all, logSuffix) {
		t.Errorf("it copied %s", all)
	}
	b := e.NewBatch()
	b.Delete(format.KindPayload.Key(0))
	check(t, errors.Join(e.Apply(b), e.Compact(t.Context(), format.KindPayload.All()), e.Close(), first.Remove()))

	var size int64
	for _, name := range second.Names {
		file, err := files.Open(second.Path(name))
		check(t, err)
		count, err := io.Copy(io.Discard, file)
		check(t, errors.Join(err, file.Close(), second.Validate(name)))
		size += count
	}
	before, err := files.List(e.PebblePath())
	check(t, errors.Join(err, second.Remove()))
	after, err := files.List(e.PebblePath())
	check(t, err)
	if size < 2*64<<10 || len(after) >= len(before) {
		t.Errorf("it had %d bytes, and removing it took the files from %v to %v", size, before, after)
	}
}
