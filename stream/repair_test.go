package stream

import (
	"io"
	"io/fs"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/runnel/runnel/stream/internal/engine"
	"github.com/runnel/runnel/stream/internal/format"
	"github.com/runnel/runnel/stream/internal/repair"
)

func TestRepairKeepsAllButALostBody(t *testing.T) {
	f := newFixture(t, Options{})
	log := f.createLog(LogOptions{})
	f.fill(log, 3, 2*LargeBody)
	f.fill(log, 3, 10)
	want := slices.Delete(f.read(log, CursorOptions{}), 1, 2)
	check(t, f.engine.DB().Delete(format.KindPayload.Key(3*LargeBody), nil))
	check(t, f.Close())

	var done, total int64
	options := f.options
	options.OnProgress = func(d, all int64) { done, total = d, all }
	report, err := Repair(options, "/repaired")
	check(t, err)
	equalSlices(t, "lost", report.Logs[0].Lost, []Range{{1, 2}})
	equal(t, "progress reached its end", done > 0 && done == total, true)
	if _, err := Repair(options, "/repaired"); err == nil || !strings.Contains(err.Error(), "not empty") {
		t.Fatalf("repairing over the copy gave %v", err)
	}
	repaired := newFixture(t, Options{FS: options.FS, Dir: "/repaired"})
	equalSlices(t, "messages", repaired.read(repaired.Log(log.ID()), CursorOptions{}), want)
}

func TestRepairLooksBeneathADamagedTable(t *testing.T) {
	f, files, want := newDamageable(t)
	f.reopen()
	check(t, f.engine.Compact(t.Context(), format.AllKeys())) // or a compaction might write the newest table
	f.fill(f.Log(want.stream), 1, 100)
	check(t, f.Close())
	// The newest table is small, but its keys span those of every log.
	tables := slices.DeleteFunc(listFiles(t, files, "/data"), func(path string) bool { return !strings.HasSuffix(path, ".sst") })
	newest := tables[len(tables)-1]
	overwrite(t, files, newest, make([]byte, len(readFile(t, files, newest))))

	report := want.checkRepair(t, f.options)
	equal(t, "healthy", report.Healthy(), false)
	equal(t, "metadata", len(report.Metadata), len(want.metadata))
	equal(t, "the older messages are kept", report.Logs[0].Messages >= int64(len(want.messages[want.stream])), true)
	equal(t, "offsets move on", report.Logs[0].Next > repair.UnknownEndSkip, true)
}

// tableLosses are the ways in which a table is lost whole.
var tableLosses = map[string]func(t *testing.T, files vfs.FS, path string){
	"zeroed": func(t *testing.T, files vfs.FS, path string) {
		overwrite(t, files, path, make([]byte, len(readFile(t, files, path))))
	},
	"cut short": func(t *testing.T, files vfs.FS, path string) {
		overwrite(t, files, path, readFile(t, files, path)[:100])
	},
	"missing": func(t *testing.T, files vfs.FS, path string) { check(t, files.Remove(path)) },
}

func TestRepairDoubtsWhatALostTableHeld(t *testing.T) {
	for name, lose := range tableLosses {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, Options{})
			quiet := f.createLog(LogOptions{})
			f.fill(quiet, 5, 10)
			f.reopen()
			check(t, f.engine.Compact(t.Context(), format.AllKeys()))
			f.fill(f.Log(quiet.id), 5, 10)
			_ = f.engine.Inspect(ErrDamaged) // which stops compactions
			check(t, f.engine.Flush())
			levels, err := f.engine.DB().SSTables()
			check(t, err)
			// Newer counters, in a table of their own, satisfy the sync marker.
			check(t, f.Close())
			lose(t, f.options.FS, "/data/pebble/"+levels[0][0].BackingSSTNum.String()+".sst")

			report, err := Repair(f.options, "/repaired")
			check(t, err)
			equal(t, "messages", report.Logs[0].Messages, 5)
			equal(t, "offsets move on", report.Logs[0].Next > repair.UnknownEndSkip, true)
		})
	}
}

func TestALostTableOfPayloadsCostsOnlyItsMessages(t *testing.T) {
	for name, lose := range tableLosses {
		t.Run(name, func(t *testing.T) {
			f, files, want := newDamageable(t)
			check(t, f.Close())
			path, _ := largestTable(t, files)
			lose(t, files, path)
			found := want.checkRepair(t, f.options).Logs[0]
			equal(t, "something is lost", len(found.Lost) > 0, true)
			equalSlices(t, "problems with its groups and its end", found.Problems, nil)
		})
	}
}

func TestRepairNeedsNoFormatFile(t *testing.T) {
	for name, lose := range map[string]func(*testing.T, vfs.FS, string){"zeroed": tableLosses["zeroed"], "missing": tableLosses["missing"]} {
		t.Run(name, func(t *testing.T) {
			f, files, want := newDamageable(t)
			check(t, f.Close())
			lose(t, files, "/data/"+engine.FormatFile)
			report := want.checkRepair(t, f.options)
			equal(t, "problems", len(report.Problems), 1)
			equal(t, "messages", report.Logs[0].Messages, int64(len(want.messages[want.stream])))
		})
	}
}

// readOnlyDisk refuses, as a real one does, to make the lock file in /data.
type readOnlyDisk struct{ vfs.FS }

func (d readOnlyDisk) Lock(path string) (io.Closer, error) {
	if strings.HasPrefix(path, "/data/") {
		return nil, &fs.PathError{Op: "open", Path: path, Err: syscall.EROFS}
	}
	return d.FS.Lock(path)
}

func TestRepairReadsAReadOnlyDisk(t *testing.T) {
	f, files, want := newDamageable(t)
	check(t, f.Close())
	options := f.options
	options.FS = readOnlyDisk{errorfs.Wrap(files, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind.ReadOrWrite() == errorfs.OpIsWrite && strings.HasPrefix(op.Path, "/data/") {
			return syscall.EROFS
		}
		return nil
	}))}
	equal(t, "healthy", want.checkRepair(t, options).Healthy(), true)
	_, err := Open(options)
	wantError(t, err, syscall.EROFS)
	equal(t, "another process is blamed", strings.Contains(err.Error(), "in use"), false)
}
