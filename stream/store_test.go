package stream

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/runnel/runnel/retention"
	"github.com/runnel/runnel/stream/internal/engine"
	"github.com/runnel/runnel/stream/internal/format"
)

// wantRefusal checks that a directory is refused, in one line, and left as it was.
func wantRefusal(t *testing.T, options Options, reason string) {
	t.Helper()
	before := snapshot(t, options.FS, options.Dir)
	store, err := Open(options)
	if err == nil {
		t.Fatalf("it opened (and closed with %v)", store.Close())
	}
	if !strings.Contains(err.Error(), reason) || strings.Contains(err.Error(), "\n") {
		t.Fatalf("got %q, want one line with %q", err, reason)
	}
	equal(t, "the directory is unchanged", maps.Equal(snapshot(t, options.FS, options.Dir), before), true)
}

func TestSecondOpenerIsRefused(t *testing.T) {
	f := newFixture(t, Options{FS: vfs.Default, Dir: t.TempDir()})
	check(t, f.Close())
	held, err := engine.Examine(f.options.forEngine(), func(damage error) { t.Error(damage) }) // unlike a store, it writes nothing itself
	check(t, err)
	wantRefusal(t, f.options, "in use")
	check(t, held.Close())

	f.open()
	if _, err := Verify(f.options); err == nil || !strings.Contains(err.Error(), "in use") {
		t.Fatalf("verifying a running store gave %v", err)
	}
	f.fill(f.createLog(LogOptions{}), 1, 1)
}

func TestUnusableDirectoriesAreRefused(t *testing.T) {
	replace := func(name, text string) func(*fixture) {
		return func(f *fixture) { overwrite(f.t, f.options.FS, "/data/"+name, []byte(text)) }
	}
	remove := func(pattern string) func(*fixture) {
		return func(f *fixture) {
			for _, path := range listFiles(f.t, f.options.FS, "/data") {
				if strings.Contains(path, pattern) {
					check(f.t, f.options.FS.Remove(path))
				}
			}
		}
	}
	for reason, spoil := range map[string]func(*fixture){
		"upgrade Runnel":      replace(engine.FormatFile, "runnel format 3\n"),
		"names no format":     replace(engine.FormatFile, "runnel"),
		"fails its checksum":  replace(engine.MarkerFile, "commit 1"),
		"no FORMAT file":      remove(engine.FormatFile),
		"database is missing": remove("marker.manifest"),
		"damaged data":        remove("/MANIFEST"),
		"damaged data: L0":    remove(".sst"),
	} {
		t.Run(reason, func(t *testing.T) {
			f := newFixture(t, Options{})
			f.fill(f.createLog(LogOptions{}), 10, 10)
			check(t, f.Close())
			spoil(f)
			wantRefusal(t, f.options, reason)
		})
	}
}

func TestClosedStoreRefusesWork(t *testing.T) {
	f := newFixture(t, Options{})
	log := f.createLog(LogOptions{})
	f.fill(log, 1, 1)
	check(t, f.Close())
	var b Batch
	b.Append(log, newEntry("", nil))
	_, err := f.Commit(&b)
	wantError(t, err, ErrClosed)
	_, err = readLog(log, CursorOptions{})
	wantError(t, err, ErrClosed)
	wantError(t, f.Backup(new(bytes.Buffer)), ErrClosed)
	wantError(t, f.Close(), ErrClosed)
	wantError(t, f.Tidy(), ErrClosed)
}

func (f *fixture) metadata() map[string]string {
	f.t.Helper()
	all := map[string]string{}
	check(f.t, f.Metadata(func(key string, value []byte) error { all[key] = string(value); return nil }))
	return all
}

func TestBatchCommitsWholeOrNotAtAll(t *testing.T) {
	f := newFixture(t, Options{})
	kept, deleted := f.createLog(LogOptions{}), f.createLog(LogOptions{})
	var b Batch
	b.DeleteLog(deleted)
	b.SetMetadata("kept", []byte("1"))
	b.SetMetadata("removed", []byte("2"))
	b.DeleteMetadata("removed")
	f.commit(&b)

	entry := &Entry{Producer: []byte("p"), Sequence: 1, Body: make([]byte, LargeBody+1)}
	b.Append(kept, entry)
	b.SetMetadata("failed", nil)
	deleted.CreateGroup(&b, "late", 0)
	_, err := f.Commit(&b)
	wantError(t, err, ErrDeleted)
	equal(t, "the batch is emptied", b.Empty(), true)
	equal(t, "the end", kept.End(), 0)

	f.append(kept, entry, entry)
	equal(t, "duplicates", f.Metrics().Duplicates, 1)
	f.reopenVerified()
	equal(t, "the end", f.Log(kept.ID()).End(), 1)
	equal(t, "metadata", fmt.Sprint(f.metadata()), "map[kept:1]")
}

func TestTransientLogsGoAndIDsAreNotReused(t *testing.T) {
	f := newFixture(t, Options{})
	log := f.createLog(LogOptions{Transient: true, Consumed: true})
	f.createGroup(log, "")
	f.fill(log, 1000, 100)
	f.reopenVerified()
	equal(t, "a transient log", f.Log(log.ID()), nil)
	f.settle()
	equal(t, "keys left", f.countKeys(format.Between(format.KindCounters.All().Upper, format.KindPayload.All().Upper)), 0)
	f.reopen()
	equal(t, "the next ID is higher", f.createLog(LogOptions{}).ID() > log.ID(), true)
}

func TestProducerNamesAreLimited(t *testing.T) {
	f := newFixture(t, Options{})
	log := f.createLog(LogOptions{})
	var b Batch
	for index := range MaxProducers {
		b.Append(log, &Entry{Producer: fmt.Append(nil, index)})
	}
	check(t, log.AdmitProducer([]byte("new")))
	f.commit(&b)
	wantError(t, log.AdmitProducer([]byte("new")), ErrTooManyProducers)
	check(t, log.AdmitProducer([]byte("7")))
	f.append(log, &Entry{Producer: []byte("7")})
	equal(t, "the end after a duplicate", log.End(), MaxProducers)
}

func isLogSync(op errorfs.Op) bool {
	return strings.HasSuffix(op.Path, ".log") && (op.Kind == errorfs.OpFileSync || op.Kind == errorfs.OpFileSyncData)
}

func TestNothingShowsBeforeItsFsync(t *testing.T) {
	var holding atomic.Bool
	held, release := make(chan struct{}), make(chan struct{})
	f := newFixture(t, Options{FS: errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
		if isLogSync(op) && holding.Swap(false) {
			close(held)
			<-release
		}
		return nil
	}))})
	synced, async := f.createLog(LogOptions{}), f.createLog(LogOptions{Async: true})
	woken := make(chan struct{}, 1)
	defer synced.Watch(func() { signal(woken) })()

	holding.Store(true)
	var b Batch
	b.Append(synced, newEntry("", nil))
	ticket, err := f.Commit(&b)
	check(t, err)
	<-held
	f.fill(async, 1, 1)
	got := [...]int{len(f.read(synced, CursorOptions{})), len(woken), len(f.read(async, CursorOptions{}))}
	confirmed := f.Synced(ticket)
	close(release)
	equal(t, "confirmed", confirmed, false)
	equal(t, "synced messages, wakes and async messages", got, [...]int{0, 0, 1})

	f.Wait(ticket)
	equal(t, "wakes", len(woken), 1)
	equal(t, "messages", len(f.read(synced, CursorOptions{})), 1)
}

func TestAnAppendToADeletedLogWaitsForTheDeletion(t *testing.T) {
	f := newFixture(t, Options{})
	log := f.createLog(LogOptions{})
	var deletion, late Batch
	late.Append(log, newEntry("", nil))
	deletion.DeleteLog(log)
	deleted, err := f.Commit(&deletion)
	check(t, err)
	appended, err := f.Commit(&late)
	check(t, err)
	equal(t, "the ticket covers the deletion", appended >= deleted, true)
}

// A backup saves floors, and a late ack asks for tidying, while a log is being destroyed.
func TestNothingIsWrittenForADestroyedLog(t *testing.T) {
	f := newFixture(t, Options{})
	log := f.createLog(LogOptions{})
	f.fill(log, 100, 1000)
	var b Batch
	b.DeleteLog(log)
	f.commit(&b)
	check(t, f.Tidy())
	log.frontUnsaved = true // as a backup may have seen it a moment before
	check(t, f.saveFronts([]*Log{log}))
	// This is as far as a second destruction gets if the store stops.
	wantError(t, log.prune(t.Context(), removal{floor: log.End(), below: log.End()}), ErrDeleted)
	log.markUntidy()
	check(t, f.Tidy())
	equal(t, "queued again", log.queuedToTidy.Load(), false)
	f.reopenVerified()
}

// A connection outlives a panic of its own, so that must hold up nobody else.
func TestAVisitorThatPanicsLeavesNothingHeld(t *testing.T) {
	f := newFixture(t, Options{})
	log := f.createLog(LogOptions{})
	group := f.createGroup(log, "workers")
	f.fill(log, 2, LargeBody)
	var b Batch
	b.SetMetadata("key", nil)
	f.commit(&b)
	takeAll(t, group)
	group.Release(1, 1)
	cursor, err := log.NewCursor(CursorOptions{})
	check(t, err)
	for name, read := range map[string]func(){
		"Read":  func() { _, _ = cursor.Read(func(*Message) bool { panic("visited") }) },
		"Offer": func() { _, _ = group.Offer(func(*Message, Delivery) bool { panic("visited") }) },
		"Fetch": func() {
			_ = group.Fetch(func() (int64, bool) { return 0, true }, func(*Message) bool { panic("visited") })
		},
		"Metadata": func() { _ = f.Metadata(func(string, []byte) error { panic("visited") }) },
	} {
		func() {
			defer func() { equal(t, name, fmt.Sprint(recover()), "visited") }()
			read()
		}()
	}
	f.reopen() // which waits for readers, and fails if an iterator is open
}

type smallVolume struct {
	vfs.FS
	free atomic.Uint64
}

func (v *smallVolume) GetDiskUsage(string) (vfs.DiskUsage, error) {
	return vfs.DiskUsage{AvailBytes: v.free.Load(), TotalBytes: 1000}, nil
}

func TestLowDiskComesAndGoes(t *testing.T) {
	volume := &smallVolume{FS: vfs.NewMem()}
	volume.free.Store(99)
	f := newFixture(t, Options{FS: volume})
	equal(t, "health at the start", f.Health(), Health{LowDisk: true})
	equal(t, "the limit", f.Metrics().DiskFreeLimit, 100)
	f.fill(f.createLog(LogOptions{}), 1, 1) // holding back is the caller's job

	changed := make(chan struct{}, 1)
	defer f.WatchHealth(func() { signal(changed) })()
	volume.free.Store(100)
	<-changed
	equal(t, "writable", f.Health().Writable(), true)
	volume.free.Store(0)
	check(t, f.watchDisk(context.Background()))
	<-changed
	equal(t, "writable", f.Health().Writable(), false)
}

// A failing disk ends the process, so this test runs itself in another.
func TestFailedDiskConfirmsNothingAndExits(t *testing.T) {
	const directoryVariable, failureVariable = "STREAM_TEST_DIRECTORY", "STREAM_TEST_FAILURE"
	if directory := os.Getenv(directoryVariable); directory != "" {
		writeToFailingDisk(t, directory, os.Getenv(failureVariable))
	}
	for _, failure := range []string{"writing", "syncing", "creating"} {
		t.Run(failure, func(t *testing.T) {
			directory := t.TempDir()
			child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestFailedDiskConfirmsNothingAndExits$", "-test.timeout=1m")
			child.Env = append(os.Environ(), directoryVariable+"="+directory, failureVariable+"="+failure)
			output, err := child.CombinedOutput()
			var exit *exec.ExitError
			lines := strings.Split(strings.TrimSpace(string(output)), "\n")
			if !errors.As(err, &exit) || exit.ExitCode() != 1 || len(lines) != 2 || lines[0] != "confirmed" || !strings.Contains(lines[1], failure) {
				t.Fatalf("the child ended with %v, and said:\n%s", err, output)
			}
			f := newFixture(t, Options{FS: vfs.Default, Dir: directory})
			equalSlices(t, "the confirmed offsets", offsetsOf(f.read(f.Log(1), CursorOptions{Until: &Bound{Offset: 5}})), offsetRange(0, 5))
		})
	}
}

func writeToFailingDisk(t *testing.T, directory, failure string) {
	var failing atomic.Bool
	f := newFixture(t, Options{Dir: directory, FS: errorfs.Wrap(vfs.Default, errorfs.InjectorFunc(func(op errorfs.Op) error {
		matches := map[string]bool{"writing": op.Kind == errorfs.OpFileWrite, "syncing": isLogSync(op), "creating": op.Kind == errorfs.OpCreate}
		if failing.Load() && matches[failure] && strings.HasSuffix(op.Path, ".log") {
			return syscall.ENOSPC
		}
		return nil
	}))})
	log := f.createLog(LogOptions{})
	f.fill(log, 5, 10)
	fmt.Println("confirmed")
	failing.Store(true)
	f.fill(log, 1000, 1000) // enough to need a new write-ahead log
	fmt.Println("confirmed again")
	os.Exit(0)
}

func TestAConsumedLogTakesNoRetention(t *testing.T) {
	f := newFixture(t, Options{})
	queue := f.createLog(LogOptions{Consumed: true})
	f.fill(queue, 10, 1)
	queue.SetRetention(retention.Policy{MaxMessages: 1})
	equal(t, "messages", f.stats(queue).Messages, 10)
}
