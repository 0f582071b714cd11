package stream

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/runnel/runnel/retention"
	"github.com/runnel/runnel/stream/internal/engine"
	"github.com/runnel/runnel/stream/internal/format"
	"github.com/runnel/runnel/stream/internal/repair"
)

// populate stores some of every kind of record. Nothing in it changes by itself afterwards.
func (f *fixture) populate() (stream, queue *Log) {
	f.t.Helper()
	stream, queue = f.createLog(LogOptions{}), f.createLog(LogOptions{Consumed: true})
	workers, consumers := f.createGroup(stream, "workers"), f.createGroup(queue, "")
	var b Batch
	for round := range 60 {
		for range 10 {
			f.advance(time.Millisecond)
			entry := newEntry(fmt.Sprint("v", round), bodyFor(stream.id, stream.End(), 100))
			entry.Producer, entry.Sequence = []byte("producer"), stream.End()
			f.append(stream, entry)
		}
		f.fill(queue, 10, 100)
		b.SetMetadata(fmt.Sprint("name ", round), bodyFor(0, int64(round), 100))
		b.Schedule(f.Now().Add(time.Hour), bodyFor(0, int64(round), 100))
		f.commit(&b)
		if round == 30 {
			takeAll(f.t, workers)
			takeAll(f.t, consumers)
			workers.Ack(0, 200)
			consumers.Ack(5, 200)
		}
	}
	stream.SetRetention(retention.Policy{MaxMessages: 550})
	f.settle()
	stream.SetRetention(retention.Policy{})
	return stream, queue
}

// contents is what a store held before it was damaged.
type contents struct {
	stream, queue uint64
	messages      map[uint64][]received
	metadata      map[string]string
	scheduled     int64
}

func (f *fixture) contents(stream, queue uint64) contents {
	return contents{
		stream: stream, queue: queue, metadata: f.metadata(), scheduled: f.Metrics().Scheduled,
		messages: map[uint64][]received{stream: f.read(f.Log(stream), CursorOptions{}), queue: f.read(f.Log(queue), CursorOptions{})},
	}
}

// newDamageable returns a running store that has tables, and synced commits that are in none.
func newDamageable(t *testing.T) (*fixture, *vfs.MemFS, contents) {
	files := vfs.NewCrashableMem()
	f := newFixture(t, Options{FS: files, ChunkBytes: 1024})
	stream, queue := f.populate()
	f.reopen()
	for range 40 {
		f.fill(f.Log(stream.id), 7, 100)
	}
	check(t, f.watchDisk(context.Background())) // so that nothing is in "the last second"
	return f, files, f.contents(stream.id, queue.id)
}

func cloneFiles(files *vfs.MemFS) *vfs.MemFS { return files.CrashClone(vfs.CrashCloneCfg{}) }

// flipByte changes one byte in the files whose paths have the pattern.
func flipByte(t *testing.T, random *rand.Rand, files vfs.FS, pattern string) {
	paths := slices.DeleteFunc(listFiles(t, files, "/data"), func(path string) bool {
		return !strings.Contains(path, pattern) || len(readFile(t, files, path)) == 0
	})
	if len(paths) == 0 {
		return
	}
	path := pick(random, paths...)
	data := readFile(t, files, path)
	at := random.IntN(len(data))
	if random.IntN(5) == 0 {
		at = len(data) - 1 - at%min(len(data), 1500) // a table's index and footer
	}
	data[at] ^= byte(1 + random.IntN(255))
	t.Logf("changed byte %d of %d in %s", at, len(data), path)
	overwrite(t, files, path, data)
}

func TestDamageIsNeverSilentAndIsRepaired(t *testing.T) {
	f, files, want := newDamageable(t)
	crashed := cloneFiles(files)
	check(t, f.Close())
	for state, pristine := range map[string]*vfs.MemFS{"crashed": crashed, "stopped": cloneFiles(files)} {
		for pattern, seeds := range map[string]int{".sst": 12, ".log": 4, "/MANIFEST": 4, "/OPTIONS": 1, engine.MarkerFile: 1} {
			t.Run(state+" "+strings.Trim(pattern, "./"), func(t *testing.T) {
				forSeeds(t, seeds, func(t *testing.T, random *rand.Rand) {
					options := Options{FS: cloneFiles(pristine), Dir: "/data", Now: f.options.Now}
					for range pick(random, 1, 1, 3) {
						flipByte(t, random, options.FS, pattern)
					}
					report := want.checkRepair(t, options)
					if noticed := want.checkServing(t, options); noticed && report.Healthy() {
						t.Error("the store found damage that Verify did not")
					}
				})
			})
		}
	}
}

// checkServing opens a damaged store, and reports whether it noticed. It must
// refuse to start, or else serve each thing exactly or say that it cannot.
func (c contents) checkServing(t *testing.T, options Options) (noticed bool) {
	before := snapshot(t, options.FS, options.Dir)
	store, err := Open(options)
	if err != nil {
		wantError(t, err, ErrDamaged)
		equal(t, "a refusal is one line", strings.Contains(err.Error(), "\n"), false)
		equal(t, "a refused directory is unchanged", maps.Equal(snapshot(t, options.FS, options.Dir), before), true)
		return true
	}
	defer func() { check(t, store.Close()) }()
	return c.checkReads(t, store)
}

func (c contents) checkReads(t *testing.T, store *Store) (noticed bool) {
	exactOrReported := func(what string, exact bool, err error) {
		t.Helper()
		if err == nil {
			equal(t, what+" exact", exact, true)
			return
		}
		wantError(t, err, ErrDamaged)
		wantError(t, store.Health().Damage, ErrDamaged)
	}
	for id, want := range c.messages {
		got, err := readLog(store.Log(id), CursorOptions{})
		equalSlices(t, "what was delivered", got, want[:min(len(got), len(want))])
		exactOrReported("messages", len(got) == len(want), err)
	}
	metadata := map[string]string{}
	err := store.Metadata(func(key string, value []byte) error { metadata[key] = string(value); return nil })
	exactOrReported("metadata", maps.Equal(metadata, c.metadata), err)
	return store.Health().Damage != nil
}

// checkRepair repairs a directory, and holds the copy and the report to what was stored.
func (c contents) checkRepair(t *testing.T, options Options) Report {
	before := snapshot(t, options.FS, options.Dir)
	verified, err := Verify(options)
	check(t, err)
	report, err := Repair(options, "/repaired")
	check(t, err)
	t.Logf("%q", report.Problems)
	equal(t, "Verify and Repair agree", verified.Healthy(), report.Healthy())
	equal(t, "the original is unchanged", maps.Equal(snapshot(t, options.FS, options.Dir), before), true)
	wantAbsent(t, options.FS, "/repaired/"+engine.ScratchFolder)

	options.Dir = "/repaired"
	verifyHealthy(t, options)
	f := newFixture(t, options)
	metadata := f.metadata()
	for key, value := range metadata {
		equal(t, "metadata", value, c.metadata[key])
		equal(t, "reported metadata", string(report.Metadata[key]), value)
	}
	equal(t, "scheduled", f.Metrics().Scheduled, report.Scheduled)
	if len(metadata) < len(c.metadata) || report.Scheduled < c.scheduled || len(report.Logs) < len(c.messages) {
		equal(t, "the loss is reported", len(report.Problems) > 0, true)
	}
	for _, found := range report.Logs {
		t.Logf("%+v", found)
		c.checkRepairedLog(f, found)
	}
	equal(t, "IDs are not reused", f.createLog(LogOptions{}).ID() > c.queue, true)
	f.settle()
	check(t, f.Health().Damage)
	f.reopenVerified()
	return report
}

func (c contents) checkRepairedLog(f *fixture, found LogReport) {
	t, log, want := f.t, f.Log(found.ID), c.messages[found.ID]
	got, held := f.read(log, CursorOptions{}), Stats{First: found.First, Next: log.End()}
	byOffset := map[int64]received{}
	for _, m := range got {
		byOffset[m.offset], held.Messages, held.Bytes = m, held.Messages+1, held.Bytes+m.size
		equal(t, "a body", m.body, string(bodyFor(found.ID, m.offset, len(m.body))))
	}
	equal(t, "stats", f.stats(log), held)
	equal(t, "reported stats", found.Stats, held)
	for _, m := range want {
		_, listed := slices.BinarySearchFunc(found.Lost, m.offset, func(lost Range, offset int64) int { return format.Range(lost).Compare(offset) })
		copied, present := byOffset[m.offset]
		endUnknown := log.End() >= repair.UnknownEndSkip && m.offset >= log.End()-repair.UnknownEndSkip
		if present && (copied != m || listed) || !present && !listed && !endUnknown {
			t.Fatalf("message %v: copied as %v, listed as lost %v", m, copied, listed)
		}
	}
	equal(t, "offsets are not reused", log.End() > want[len(want)-1].offset, true)
	equalSlices(t, "the last page", f.read(log, CursorOptions{Last: 300}), got[max(0, len(got)-300):])
	if newest, err := log.Newest(); len(got) > 0 && !log.options.Consumed {
		check(t, err)
		equal(t, "the newest", newest, got[len(got)-1].offset)
	}

	f.fill(log, 1, 10)
	for _, group := range log.Groups() {
		before := groupStats(t, group)
		offsets, _ := takeAll(t, group)
		equal(t, "unread", before.Unread, int64(len(offsets)))
		for _, offset := range offsets {
			group.Ack(offset, 1)
		}
		after := groupStats(t, group)
		equal(t, "unread, its bytes, out and trimmed", [...]int64{after.Unread, after.UnreadBytes, after.Out, after.Trimmed}, [...]int64{0, 0, 0, before.Trimmed})
	}
	if !log.options.Consumed {
		log.SetRetention(retention.Policy{MaxMessages: 2})
		equal(t, "messages once trimmed", len(f.read(log, CursorOptions{})), min(2, len(got)+1))
	}
}

// largestTable finds a table of payloads.
func largestTable(t *testing.T, files vfs.FS) (path string, data []byte) {
	for _, each := range listFiles(t, files, "/data") {
		if contents := readFile(t, files, each); strings.HasSuffix(each, ".sst") && len(contents) > len(data) {
			path, data = each, contents
		}
	}
	return path, data
}

func TestDamagedFooterIsNotReadOverAndOver(t *testing.T) {
	files := vfs.NewMem()
	f := newFixture(t, Options{FS: files})
	f.fill(f.createLog(LogOptions{}), 100, 1000)
	check(t, f.Close())
	path, data := largestTable(t, files)
	data[len(data)-20] ^= 1
	overwrite(t, files, path, data)

	var reads atomic.Int64
	f = newFixture(t, Options{FS: errorfs.Wrap(files, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Path == path && op.Kind == errorfs.OpFileReadAt {
			reads.Add(1)
		}
		return nil
	}))})
	for log := f.createLog(LogOptions{}); log.End() < 2000; {
		f.fill(log, 1, 1)
	}
	if reads.Load() > 10 {
		t.Errorf("the table was read %d times, though nobody asked for it", reads.Load())
	}
	_, err := readLog(f.Log(1), CursorOptions{})
	wantError(t, err, ErrDamaged)
}

func TestDamageStopsCompactionsAndNothingElse(t *testing.T) {
	forSeeds(t, 4, func(t *testing.T, random *rand.Rand) {
		f, files, want := newDamageable(t)
		check(t, f.Close())
		path, data := largestTable(t, files)
		data[random.IntN(len(data)/4)] ^= 1
		overwrite(t, files, path, data)
		f.open()

		// An overlapping table makes the compaction read the damaged one rather than move it.
		check(t, errors.Join(f.engine.DB().Delete(format.KindPayload.Key(1), nil), f.engine.DB().Delete(format.KindPayload.Key(format.SegmentBytes-1), nil)))
		wantError(t, f.engine.Compact(t.Context(), format.KindPayload.All()), ErrDamaged)
		equal(t, "writable", f.Health().Writable(), false)
		wantError(t, f.Backup(nil), ErrDamaged)
		started := func() int64 { return f.engine.DB().Metrics().Compact.Count }
		before := started()
		for range 20 {
			var b Batch
			b.SetMetadata("name 0", []byte(want.metadata["name 0"]))
			f.commit(&b)
			check(t, f.engine.Flush())
		}
		equal(t, "at most those already running end", started()-before <= 2, true)
		want.checkReads(t, f.Store)
		check(t, f.Close())
		equal(t, "healthy", want.checkRepair(t, f.options).Healthy(), false)
	})
}

// Starting reads the messages that a queue has unsettled, for their sizes.
func TestDamageToAnUnsettledMessageStopsTheStart(t *testing.T) {
	files := vfs.NewMem()
	f := newFixture(t, Options{FS: files})
	queue := f.createLog(LogOptions{Consumed: true})
	consumers := f.createGroup(queue, "")
	f.fill(queue, 100, 1000)
	takeAll(t, consumers)
	check(t, f.Close())
	path, data := largestTable(t, files)
	data[len(data)/2] ^= 1
	overwrite(t, files, path, data)
	wantRefusal(t, f.options, ErrDamaged.Error())
}
