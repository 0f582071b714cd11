package engine

import (
	"errors"
	"math/rand/v2"
	"syscall"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"go.uber.org/goleak"

	"github.com/runnel/runnel/stream/internal/format"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// open opens /data, and closes it with the test unless the test has.
func open(t testing.TB, options Options) *Engine {
	t.Helper()
	options.Dir = "/data"
	e, err := Open(options)
	check(t, err)
	t.Cleanup(func() {
		if e.HasDatabase() {
			check(t, e.Close())
		}
	})
	return e
}

// applyCommit applies a batch that has counters, and that many payloads of 64 KiB.
func applyCommit(t testing.TB, e *Engine, payloads int) {
	t.Helper()
	counters, err := e.Counters()
	check(t, err)
	b, payload := e.NewBatch(), make([]byte, 64<<10)
	_, _ = rand.NewChaCha8([32]byte{}).Read(payload) // so that tables are as large as their payloads
	for range payloads {
		b.Set(format.KindPayload.Key(counters.NextAddress), payload)
		counters.NextAddress += uint64(len(payload))
	}
	counters.Commit++
	b.Set(format.KindCounters.Key(), counters.Append(nil))
	check(t, e.Apply(b))
}

func wantCommit(t testing.TB, e *Engine, want uint64) {
	t.Helper()
	counters, err := e.Counters()
	if err != nil || counters.Commit != want {
		t.Fatalf("it is at commit %d, with error %v; want %d", counters.Commit, err, want)
	}
}

func afterCrash(files *vfs.MemFS) *vfs.MemFS { return files.CrashClone(vfs.CrashCloneCfg{}) }

func TestADatabaseBehindItsMarkerIsRefused(t *testing.T) {
	files := vfs.NewCrashableMem()
	e := open(t, Options{FS: files})
	applyCommit(t, e, 0)
	check(t, e.MarkSynced(1)) // which it is not
	if _, err := Open(Options{FS: afterCrash(files), Dir: "/data"}); !errors.Is(err, format.ErrDamaged) {
		t.Fatalf("opening gave %v", err)
	}
	check(t, e.Sync())
	wantCommit(t, open(t, Options{FS: afterCrash(files)}), 1)
}

func TestWithNoWALACrashLeavesWhatWasFlushed(t *testing.T) {
	files := vfs.NewCrashableMem()
	e := open(t, Options{FS: files, NoWAL: true})
	applyCommit(t, e, 1)
	check(t, e.Flush())
	applyCommit(t, e, 1)
	check(t, e.MarkSynced(2))
	var flushed format.Counters
	if _, err := e.GetFlushed(format.KindCounters.Key(), flushed.Decode); err != nil || flushed.Commit != 1 {
		t.Fatalf("commit %d is flushed, with error %v", flushed.Commit, err)
	}
	e = open(t, Options{FS: afterCrash(files), NoWAL: true})
	wantCommit(t, e, 1)
	if marked := e.MarkedSynced(); marked != 2 {
		t.Errorf("commit %d is marked", marked)
	}
}

func TestAFailedCheckRefusesTheDirectoryAndUnlocksIt(t *testing.T) {
	files := vfs.NewMem()
	check(t, open(t, Options{FS: files}).Close())
	_, err := Open(Options{FS: files, Dir: "/data", Check: func(e *Engine) error {
		_ = e.ReadPayload(format.Extent{Length: 1}, func([]byte) error { return nil })
		return nil
	}})
	if !errors.Is(err, format.ErrDamaged) {
		t.Fatalf("opening gave %v", err)
	}
	open(t, Options{FS: files})
}

func TestACheckpointFillsAnotherDirectory(t *testing.T) {
	e := open(t, Options{FS: vfs.NewMem(), NoWAL: true})
	applyCommit(t, e, 1)
	checkpoint, err := e.Checkpoint()
	check(t, err)
	applyCommit(t, e, 1)

	files := vfs.NewMem()
	staging, err := Stage(Options{FS: files, Dir: "/data"})
	check(t, err)
	for _, name := range checkpoint.Names {
		check(t, checkpoint.Validate(name))
		file, err := e.Options().FS.Open(checkpoint.Path(name))
		check(t, err)
		check(t, errors.Join(staging.AddFile(name, file), file.Close()))
	}
	check(t, errors.Join(checkpoint.Remove(), staging.Close()))
	if _, err := Open(Options{FS: files, Dir: "/data"}); err == nil {
		t.Fatal("it opened before it was finished")
	}
	check(t, staging.Finish(format.Version))
	wantCommit(t, open(t, Options{FS: files}), 1)
}

func TestFatalThatReturnsPanics(t *testing.T) {
	defer func() {
		if recover() == nil {
			t.Error("it did not panic")
		}
	}()
	Options{Fatal: func(error) {}}.WithDefaults().Fatal(syscall.EIO)
}
