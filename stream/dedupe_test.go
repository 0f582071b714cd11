package stream

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/runnel/runnel/retention"
	"github.com/runnel/runnel/stream/internal/dedupe"
	"github.com/runnel/runnel/stream/internal/format"
)

// fileIDsOften must precede the store's first ID since it was opened.
func (f *fixture) fileIDsOften() {
	f.writing.Lock()
	defer f.writing.Unlock()
	f.ids.index = dedupe.NewIndex(f.engine.Scan, dedupe.Limits{RecentIDs: 40, RecentCommits: 12})
}

func (f *fixture) newWindowedLog(window time.Duration) *Log {
	var b Batch
	log := f.CreateLog(&b, LogOptions{})
	f.commit(&b)
	log.SetDedupeWindow(window)
	return log
}

// sendIDs returns how many of the messages were stored.
func (f *fixture) sendIDs(log *Log, ids ...string) int64 {
	before := log.End()
	var b Batch
	for _, id := range ids {
		b.Append(log, &Entry{ID: []byte(id)})
	}
	f.commit(&b)
	return log.End() - before
}

func (f *fixture) storedIDs() (count int) {
	check(f.t, f.awaitApplied())
	check(f.t, f.scan(format.KindID.All(), func(_, value []byte) error {
		count += format.IDs(value).Len()
		return nil
	}))
	return count
}

func TestResendingAgreesWithAModel(t *testing.T) {
	forJournals(t, func(t *testing.T, newFixture fixtureMaker) {
		seeds := uint64(8)
		if testing.Short() {
			seeds = 1
		}
		for seed := range seeds {
			testResending(t, newFixture(t, Options{}), rand.New(rand.NewPCG(seed, 0)))
		}
	})
}

func testResending(t *testing.T, f *fixture, random *rand.Rand) {
	windows := []time.Duration{1500 * time.Millisecond, time.Minute, time.Hour}
	logs := make([]*Log, len(windows))
	arrivals, ends := map[[2]int]time.Time{}, make([]int64, len(windows))
	f.fileIDsOften()
	for index, window := range windows {
		logs[index] = f.newWindowedLog(window)
		logs[index].SetRetention(retention.Policy{MaxMessages: 1})
	}
	for step := range 400 {
		switch choice := random.IntN(100); {
		case choice < 2:
			f.reopenVerified()
			f.fileIDsOften()
			for index, window := range windows {
				logs[index] = f.Log(logs[index].ID())
				logs[index].SetDedupeWindow(window)
			}
		case choice < 10:
			check(t, f.Tidy())
		case choice < 30:
			f.advance([]time.Duration{500 * time.Millisecond, 10 * time.Second, 30 * time.Second, 20 * time.Minute}[random.IntN(4)])
		}
		var b Batch
		mustFail := random.IntN(20) == 0
		for range random.IntN(12) {
			which, id, keep := random.IntN(len(logs)), random.IntN(80), random.IntN(20) == 0
			b.Append(logs[which], &Entry{ID: fmt.Append(nil, id), KeepDuplicate: keep})
			if !mustFail && (keep || f.Now().Sub(arrivals[[2]int{which, id}]) >= windows[which]) {
				arrivals[[2]int{which, id}] = f.Now()
				ends[which]++
			}
		}
		if mustFail {
			b.changes = append(b.changes, func(*write) error { return errors.ErrUnsupported })
		}
		_, err := f.Commit(&b) // without a wait, so that later writes build on those in flight
		equal(t, "whether the commit failed", err != nil, mustFail)
		for index, log := range logs {
			equal(t, fmt.Sprintf("the end of log %d after step %d", index, step), log.End(), ends[index])
		}
	}
	// A background sweep that met a filing in flight would miss the recent IDs, and then pause.
	check(t, f.awaitApplied())
	f.advance(2 * time.Hour)
	check(t, f.Tidy())
	equal(t, "the IDs that are left", f.storedIDs(), 0)
}

func TestIDsSurviveAPowerLoss(t *testing.T) {
	files := vfs.NewCrashableMem()
	f := newFixture(t, Options{FS: files})
	f.fileIDsOften()
	log := f.newWindowedLog(time.Hour)
	var ids []string
	for index := range 30 { // some end up in pages, and the rest are recent
		ids = append(ids, fmt.Sprint(index))
		f.sendIDs(log, ids[index])
	}
	after := newFixture(t, Options{FS: files.CrashClone(vfs.CrashCloneCfg{})})
	log = after.Log(log.ID())
	log.SetDedupeWindow(time.Hour)
	equal(t, "the messages stored", after.sendIDs(log, append(ids, "new")...), 1)
}

func TestAWindowCanChange(t *testing.T) {
	f := newFixture(t, Options{})
	log := f.newWindowedLog(time.Second)
	equal(t, "the first", f.sendIDs(log, "a", "", ""), 3)
	log.SetDedupeWindow(time.Hour)
	f.advance(30 * time.Minute)
	check(t, f.Tidy())
	equal(t, "within the longer window", f.sendIDs(log, "a"), 0)
	log.SetDedupeWindow(time.Minute)
	equal(t, "beyond the shorter one", f.sendIDs(log, "a", "a"), 1)
	log.SetDedupeWindow(0)
	equal(t, "with none", f.sendIDs(log, "a", "a"), 2)
}

func TestOnlyAnEntryThatIsStoredLeavesItsID(t *testing.T) {
	f := newFixture(t, Options{})
	log := f.newWindowedLog(time.Hour)
	for _, step := range []struct {
		id            string
		sequence, end int64
	}{{"a", 1, 1}, {"b", 1, 1}, {"a", 2, 1}, {"b", 3, 2}} {
		var b Batch
		b.Append(log, &Entry{ID: []byte(step.id), Producer: []byte("p"), Sequence: step.sequence})
		f.commit(&b)
		equal(t, fmt.Sprint("the end after ", step), log.End(), step.end)
	}
}

func TestACopiedEntryLeavesItsIDAndIsNotDroppedByIt(t *testing.T) {
	f := newFixture(t, Options{})
	log, entry := f.newWindowedLog(time.Hour), &Entry{ID: []byte("a")}
	var b Batch
	check(t, b.AppendAt(log, entry, 3, time.Time{}))
	check(t, b.AppendAt(log, entry, 4, time.Time{}))
	b.Append(log, entry)
	f.commit(&b)
	equal(t, "the end", log.End(), 5)
}

func TestADeletedLogsIDsAreSwept(t *testing.T) {
	f := newFixture(t, Options{})
	f.fileIDsOften()
	log := f.newWindowedLog(24 * time.Hour)
	var ids []string
	for index := range 3000 { // more than one step of a sweep takes
		ids = append(ids, fmt.Sprint(index))
	}
	f.sendIDs(log, ids...)
	f.advance(time.Minute)
	check(t, f.Tidy())
	equal(t, "the IDs of a live log", f.storedIDs(), len(ids))
	var b Batch
	b.DeleteLog(log)
	f.commit(&b)
	f.advance(time.Minute)
	check(t, f.Tidy())
	equal(t, "the IDs of a deleted log", f.storedIDs(), 0)
}
