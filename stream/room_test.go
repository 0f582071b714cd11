package stream

import (
	"bytes"
	"errors"
	"flag"
	"io"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
)

// volume is a file system in memory that fills up, and has no hard links.
type volume struct {
	vfs.FS
	total int64

	mu    sync.Mutex
	used  int64
	sizes map[string]*int64
}

// The default is the smallest volume that is guarded. Under the race detector a larger one takes
// minutes and gigabytes, so make test-full fills the smallest that is promised in a run without it.
var volumeMiB = flag.Int64("volume-mib", 64, "the size of the volume that tests fill")

func newVolume() *volume {
	return &volume{FS: vfs.NewMem(), total: *volumeMiB << 20, sizes: map[string]*int64{}}
}

func (v *volume) free() int64 {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.total - v.used
}

func (v *volume) GetDiskUsage(string) (vfs.DiskUsage, error) {
	return vfs.DiskUsage{AvailBytes: uint64(v.free()), TotalBytes: uint64(v.total)}, nil
}

func (*volume) Link(string, string) error { return syscall.ENOTSUP }

// move gives a file's size to another path, or to none, and frees what was there.
func (v *volume) move(from, to string) *int64 {
	v.mu.Lock()
	defer v.mu.Unlock()
	size := v.sizes[from]
	if size == nil {
		size = new(int64)
	}
	if replaced := v.sizes[to]; replaced != nil {
		v.used -= *replaced
	}
	delete(v.sizes, from)
	v.sizes[to] = size
	return size
}

func (v *volume) Create(path string, category vfs.DiskWriteCategory) (vfs.File, error) {
	file, err := v.FS.Create(path, category)
	return &volumeFile{File: file, volume: v, size: v.move("", path)}, err
}

func (v *volume) ReuseForWrite(oldPath, path string, category vfs.DiskWriteCategory) (vfs.File, error) {
	file, err := v.FS.ReuseForWrite(oldPath, path, category)
	return &volumeFile{File: file, volume: v, size: v.move(oldPath, path)}, err
}

func (v *volume) Rename(oldPath, path string) error {
	v.move(oldPath, path)
	return v.FS.Rename(oldPath, path)
}

func (v *volume) Remove(path string) error {
	v.move("", path)
	return v.FS.Remove(path)
}

type volumeFile struct {
	vfs.File
	volume   *volume
	size     *int64
	position int64
}

func (f *volumeFile) Preallocate(offset, length int64) error {
	v := f.volume
	v.mu.Lock()
	defer v.mu.Unlock()
	growth := max(0, offset+length-*f.size)
	if v.used+growth > v.total {
		return syscall.ENOSPC
	}
	v.used += growth
	*f.size += growth
	return nil
}

func (f *volumeFile) Write(data []byte) (int, error) {
	if err := f.Preallocate(f.position, int64(len(data))); err != nil {
		return 0, err
	}
	f.position += int64(len(data))
	return f.File.Write(data)
}

// fillVolume commits from several goroutines, heeding no alarm, until the store has no room even at rest.
func (f *fixture) fillVolume(add func(*Batch)) {
	f.t.Helper()
	for accepted := int64(1); accepted > 0; {
		var count atomic.Int64
		var writers sync.WaitGroup
		for range 4 {
			writers.Go(func() {
				for {
					var b Batch
					add(&b)
					_, err := f.Commit(&b)
					if err != nil {
						if !errors.Is(err, ErrNoRoom) || b.Empty() {
							f.t.Errorf("it failed with %v, and the batch is empty: %v", err, b.Empty())
						}
						return
					}
					count.Add(1)
				}
			})
		}
		writers.Wait()
		check(f.t, errors.Join(f.watchDisk(f.t.Context()), f.Tidy()))
		accepted = count.Load()
	}
}

func (f *fixture) appendToEach(logs ...*Log) func(*Batch) {
	entry := newEntry("", noise("", 48<<10))
	return func(b *Batch) {
		for _, log := range logs {
			b.Append(log, entry)
		}
	}
}

// tidyUntilFree waits for that much of the volume to be free. Pebble deletes files in the background.
func (f *fixture) tidyUntilFree(v *volume, wanted int64) {
	f.t.Helper()
	for deadline := time.Now().Add(5 * time.Minute); v.free() < wanted; {
		check(f.t, errors.Join(f.watchDisk(f.t.Context()), f.Tidy()))
		if time.Now().After(deadline) {
			f.t.Fatalf("%d bytes are free, want %d", v.free(), wanted)
		}
	}
	check(f.t, f.watchDisk(f.t.Context()))
}

func (f *fixture) deleteLog(log *Log) {
	var b Batch
	b.DeleteLog(log)
	f.commit(&b)
}

// duringWrite is a writer that does something before it takes its first bytes.
type duringWrite struct {
	io.Writer
	once func()
}

func (d duringWrite) Write(data []byte) (int, error) {
	d.once()
	return d.Writer.Write(data)
}

// A write that the volume refuses is fatal, so these tests hold that none is.
func TestPublishingBackupAndReclaimingFillNoVolume(t *testing.T) {
	v := newVolume()
	f := newFixture(t, Options{FS: v, DiskFreeLimit: 1})
	kept, other, deleted := f.createLog(LogOptions{}), f.createLog(LogOptions{}), f.createLog(LogOptions{})
	f.fillVolume(f.appendToEach(kept, other, deleted))
	check(t, f.watchDisk(t.Context()))
	equal(t, "the disk is low", f.Health().LowDisk, true)
	equal(t, "messages take over half of it", 3*kept.End()*48<<10 > v.total/2, true)

	// While the backup holds the old tables, reclaiming only takes room.
	var archive bytes.Buffer
	check(t, f.Backup(duringWrite{&archive, sync.OnceFunc(func() {
		f.deleteLog(deleted)
		check(t, f.Tidy())
		equal(t, "a compaction had no room", f.reclaimer.resting(), true)
	})}))
	f.tidyUntilFree(v, v.total/4)
	equal(t, "the disk is low", f.Health().LowDisk, false)
	f.fill(kept, 1, 1)
	f.reopenVerified()

	restored := Options{FS: vfs.NewMem(), Dir: "/data"}
	check(t, Restore(&archive, restored))
	equal(t, "logs in the backup", len(verifyHealthy(t, restored).Logs), 3)
}

func (r *reclaimer) resting() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.restingPasses > 0
}

func TestScheduleFillsNoVolumeAndIsReleasedFromAFullOne(t *testing.T) {
	v := newVolume()
	f := newFixture(t, Options{FS: v})
	var count atomic.Int64
	value := noise("", 32<<10)
	f.fillVolume(func(b *Batch) {
		b.Schedule(f.Now().Add(time.Duration(count.Add(1)*7919%1000)*time.Second), value)
	})
	f.advance(time.Hour)
	log := f.createLog(LogOptions{})
	for deadline := time.Now().Add(5 * time.Minute); f.Metrics().Scheduled > 0; {
		equal(t, "there is time left", time.Now().Before(deadline), true)
		due, _, err := f.Due(1 << 20)
		check(t, err)
		var b Batch
		b.Append(log, newEntry("", value))
		for _, entry := range due {
			b.Unschedule(entry)
		}
		if _, err := f.Commit(&b); err != nil {
			wantError(t, err, ErrNoRoom)
			check(t, errors.Join(f.watchDisk(t.Context()), f.Tidy()))
		}
	}
	f.tidyUntilFree(v, v.total*3/4)
}

func TestEmptyStoreGivesBackItsLogsToEndTheAlarm(t *testing.T) {
	v := newVolume()
	// Less is left to the store than one write-ahead log takes.
	limit := v.total - v.total/100
	f := newFixture(t, Options{FS: v, DiskFreeLimit: limit})
	log := f.createLog(LogOptions{})
	for v.free() > v.total*7/8 {
		f.fill(log, 4, 64<<10)
	}
	f.deleteLog(log)
	f.tidyUntilFree(v, limit)
	equal(t, "the disk is low", f.Health().LowDisk, false)
	f.fill(f.createLog(LogOptions{}), 1, 1)
	f.reopenVerified()
}

func TestStartThatCannotWriteEndsAndLosesNothing(t *testing.T) {
	crashed := vfs.NewCrashableMem()
	f := newFixture(t, Options{FS: crashed})
	f.fill(f.createLog(LogOptions{}), 100, 1000)
	for allowed, opened := 0, false; !opened; allowed++ {
		files := crashed.CrashClone(vfs.CrashCloneCfg{})
		var logged bytes.Buffer
		var writes atomic.Int64
		var recovered atomic.Bool
		options := Options{Dir: "/data", Now: f.options.Now, Logger: slog.New(slog.NewTextHandler(&logged, nil))}
		options.FS = errorfs.Wrap(files, errorfs.InjectorFunc(func(op errorfs.Op) error {
			switch op.Kind {
			case errorfs.OpCreate, errorfs.OpFileWrite, errorfs.OpFileSync, errorfs.OpFileSyncData:
				if !recovered.Load() && writes.Add(1) > int64(allowed) {
					return syscall.ENOSPC
				}
			case errorfs.OpRename:
				// This is the last step of Pebble's start. A failure after it is fatal, as on any day.
				recovered.CompareAndSwap(false, strings.HasSuffix(op.Path, ".dbtmp"))
			}
			return nil
		}))
		store, err := Open(options)
		opened = err == nil
		if opened {
			equal(t, "many writes were tried", allowed > 10, true)
			check(t, store.Close())
		} else {
			wantError(t, err, syscall.ENOSPC)
			equal(t, "what it logged", logged.String(), "")
		}
		equal(t, "messages", verifyHealthy(t, Options{FS: files, Dir: "/data"}).Logs[0].Messages, 100)
	}
}
