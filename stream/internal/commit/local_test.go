package commit

import (
	"context"
	"sync"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/runnel/runnel/stream/internal/engine"
	"github.com/runnel/runnel/stream/internal/format"
)

// crashingListener copies the disk, as a power cut would leave it, when an entry is said to be durable.
type crashingListener struct {
	files   *vfs.MemFS
	applied uint64
	crashed chan *vfs.MemFS
}

func (l *crashingListener) Applied(number uint64) { l.applied = number }
func (l *crashingListener) Durable(uint64)        { l.crashed <- l.files.CrashClone(vfs.CrashCloneCfg{}) }
func (l *crashingListener) Abandon(error)         {}

func open(t *testing.T, files vfs.FS) *engine.Engine {
	e, err := engine.Open(engine.Options{FS: files, Dir: "/data"})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = e.Close() })
	return e
}

func TestALocalEntryIsAppliedAtOnceAndDurableWhenItIsSaidToBe(t *testing.T) {
	listener := &crashingListener{files: vfs.NewCrashableMem(), crashed: make(chan *vfs.MemFS, 1)}
	e := open(t, listener.files)
	journal := NewLocal(e)
	journal.Start(listener)
	ctx, stop := context.WithCancel(t.Context())
	var syncing sync.WaitGroup
	syncing.Go(func() { journal.SyncUntilDone(ctx) })
	defer syncing.Wait()
	defer stop()

	for index, urgent := range []bool{true, false} {
		entry := Entry{Number: uint64(index + 1), Batch: e.NewBatch(), Urgent: urgent}
		entry.Batch.Set(format.KindCounters.Key(), (&format.Counters{Commit: entry.Number}).Append(nil))
		if err := journal.Append(entry); err != nil || listener.applied != entry.Number {
			t.Fatalf("entry %d is applied, with the error %v; want %d", listener.applied, err, entry.Number)
		}
		counters, err := open(t, <-listener.crashed).Counters()
		if err != nil || counters.Commit != entry.Number {
			t.Fatalf("entry %d survived, with the error %v; want %d", counters.Commit, err, entry.Number)
		}
	}
}
