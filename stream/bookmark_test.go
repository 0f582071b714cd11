package stream

import (
	"bytes"
	"fmt"
	"maps"
	"math"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/runnel/runnel/stream/internal/format"
)

func (f *fixture) openBookmark(log *Log, name string) *Bookmark {
	b, err := log.OpenBookmark(name)
	check(f.t, err)
	return b
}

// setMark leaves the saving to the store.
func (f *fixture) setMark(log *Log, name string, mark Mark) {
	b := f.openBookmark(log, name)
	defer b.Close()
	b.Update(func(Mark) Mark { return mark })
}

func (f *fixture) mark(log *Log, name string) Mark {
	mark, err := log.Mark(name)
	check(f.t, err)
	return mark
}

// syncBookmarks returns how many logs have bookmarks in memory once all are on disk.
func (f *fixture) syncBookmarks() int {
	check(f.t, f.saveBookmarks(f.t.Context()))
	f.append(f.createLog(LogOptions{}), newEntry("", nil))
	f.bookmarks.mu.Lock()
	defer f.bookmarks.mu.Unlock()
	return len(f.bookmarks.byLog)
}

// bookmarkModel is what a log's bookmarks should be: a map.
type bookmarkModel map[string]*modelMark

type modelMark struct {
	Mark
	used int64
	open *Bookmark
}

// closeAll comes before the store is closed.
func (m bookmarkModel) closeAll(now int64) {
	for _, each := range m {
		if each.open != nil {
			each.open.Close()
			each.open, each.used = nil, now
		}
	}
}

// stepBookmarks uses one bookmark, and compares them all. Their lives are far
// longer than the model's steps back in time, which would bring expired ones back.
func (h *logHistory) stepBookmarks(model *logModel) {
	log, name := h.Log(model.id), pick(h.random, "ada", "ada/phone", "bob")
	if model.bookmarks[name] == nil {
		model.bookmarks[name] = &modelMark{}
	}
	if h.random.IntN(8) == 0 {
		h.advance(time.Hour)
	}
	want := map[string]Mark{}
	for name, each := range model.bookmarks {
		if each.open == nil && each.TTL > 0 && h.clock.Load()-each.used > each.TTL.Microseconds() {
			each.Mark = Mark{}
		}
		equal(h.t, "the bookmark "+name, h.mark(log, name), each.Mark)
		if each.Exists {
			want[name] = each.Mark
		}
	}
	got, err := log.Marks("", math.MaxInt)
	check(h.t, err)
	equal(h.t, fmt.Sprintf("the list %v is %v", got, want), maps.Equal(got, want), true)

	chosen := model.bookmarks[name]
	if chosen.open == nil {
		chosen.open = h.openBookmark(log, name)
	}
	set := Mark{Exists: true, Offset: h.random.Int64N(100) - 1, TTL: pick(h.random, 0, 30*time.Minute, 90*time.Minute)}
	chosen.Mark = pick(h.random, set, set, chosen.Mark, Mark{})
	chosen.open.Update(func(Mark) Mark { return chosen.Mark })
	if h.random.IntN(4) == 0 {
		_, err := chosen.open.Save()
		check(h.t, err)
	}
	if h.random.IntN(4) > 0 {
		chosen.open.Close()
		chosen.open, chosen.used = nil, h.clock.Load()
	}
}

func TestIdleBookmarksLeaveMemoryAndExpiredOnesTheDisk(t *testing.T) {
	f := newFixture(t, Options{})
	log := f.createLog(LogOptions{})
	const count = sweepKeys + 10
	for index := range count {
		f.setMark(log, fmt.Sprint("reader/", index), Mark{Exists: true, Offset: int64(index), TTL: time.Hour})
	}
	f.setMark(log, "stored", Mark{Exists: true, Offset: math.MaxInt64})
	equal(t, "logs with bookmarks in memory", f.syncBookmarks(), 0)
	some, err := log.Marks("reader/409", 100)
	check(t, err)
	equal(t, "bookmarks with a prefix", len(some), 11)
	some, err = log.Marks("reader/", 100)
	check(t, err)
	equal(t, "bookmarks up to a limit", len(some), 100)

	f.advance(2 * time.Hour)
	equal(t, "an expired bookmark", f.mark(log, "reader/7"), Mark{})
	f.settle()
	equal(t, "records", f.countKeys(format.KindBookmark.All()), 1)
	equal(t, "one that never expires", f.mark(log, "stored").Offset, math.MaxInt64)
}

func TestABookmarkThatWasOpenAtACrashLastsFromTheRestart(t *testing.T) {
	files := vfs.NewCrashableMem()
	f := newFixture(t, Options{FS: files})
	log := f.createLog(LogOptions{})
	mark := Mark{Exists: true, Offset: 5, TTL: time.Hour}
	f.setMark(log, "idle", mark)
	f.setMark(log, "open", mark)
	f.openBookmark(log, "open")
	f.syncBookmarks()

	f.options.FS = cloneFiles(files)
	f.advance(2 * time.Hour)
	f.reopen()
	log = f.Log(log.ID())
	equal(t, "the idle one", f.mark(log, "idle"), Mark{})
	equal(t, "the open one", f.mark(log, "open"), mark)

	// A later restart does not renew it again.
	f.settle()
	f.advance(2 * time.Hour)
	f.reopen()
	equal(t, "the one that was open", f.mark(f.Log(log.ID()), "open"), Mark{})
}

func TestABackupHasTheBookmarksThatAreStillUnsaved(t *testing.T) {
	f := newFixture(t, Options{})
	log, mark := f.createLog(LogOptions{}), Mark{Exists: true, Offset: 5}
	f.setMark(log, "ada", mark)
	var backup bytes.Buffer
	check(t, f.Backup(&backup))
	options := Options{FS: vfs.NewMem(), Dir: "/data"}
	check(t, Restore(&backup, options))
	restored := newFixture(t, options)
	equal(t, "the bookmark", restored.mark(restored.Log(log.ID()), "ada"), mark)
}

func TestBookmarksAreSharedBetweenGoroutines(t *testing.T) {
	f := newFixture(t, Options{})
	log := f.createLog(LogOptions{})
	const workers, moves = 4, 200
	var working sync.WaitGroup
	for range workers {
		working.Go(func() {
			for move := range moves {
				b, err := log.OpenBookmark("shared")
				if err != nil {
					t.Error(err)
					return
				}
				b.Update(func(m Mark) Mark { return Mark{Exists: true, Offset: m.Offset + 1} })
				b.Close()
				if move%10 == 0 {
					_ = f.saveBookmarks(t.Context()) // The count below shows a failure.
				}
			}
		})
	}
	working.Wait()
	f.reopenVerified()
	equal(t, "moves", f.mark(f.Log(log.ID()), "shared").Offset, workers*moves)
}

// BenchmarkIdleBookmarks reports the heap that a million of them add, in 2,000 logs. The target is under 32 MiB.
func BenchmarkIdleBookmarks(b *testing.B) {
	count := 1_000_000
	if testing.Short() {
		count = 20_000
	}
	heap := func() float64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapAlloc) / (1 << 20)
	}
	for b.Loop() {
		f := newFixture(b, Options{FS: vfs.Default, Dir: b.TempDir()})
		var batch Batch
		logs := make([]*Log, 2000)
		for index := range logs {
			logs[index] = f.CreateLog(&batch, LogOptions{})
		}
		f.commit(&batch)
		before := heap()
		for index := range count {
			f.setMark(logs[index%len(logs)], fmt.Sprint("user-", index, "/phone"), Mark{Exists: true, Offset: int64(index), TTL: time.Hour})
		}
		f.syncBookmarks()
		b.ReportMetric(heap()-before, "MiB-added")
	}
}
