package stream

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/runnel/runnel/retention"
	"github.com/runnel/runnel/stream/internal/format"
)

// noise returns bytes that follow from a name, and that show in a file even if it is compressed.
func noise(name string, size int) []byte {
	var seed [32]byte
	copy(seed[:], name)
	data := make([]byte, size)
	_, _ = rand.NewChaCha8(seed).Read(data) // it never fails
	return data
}

// holdsNoise reports whether the data has one of the first pieces of a name's noise.
// It looks for several, since a write-ahead log puts headers in the middle of a value.
func holdsNoise(data []byte, name string) bool {
	for piece := range slices.Chunk(noise(name, 64), 16) {
		if bytes.Contains(data, piece) {
			return true
		}
	}
	return false
}

// allBytes joins every file in the directory, which may be changing.
func allBytes(t testing.TB, files vfs.FS) (joined []byte) {
	t.Helper()
	for _, contents := range snapshot(t, files, "/data") {
		joined = append(joined, contents...)
	}
	return joined
}

func (f *fixture) wantOnDisk(want bool, names ...string) {
	f.t.Helper()
	stored := allBytes(f.t, f.options.FS)
	for _, name := range names {
		equal(f.t, "whether a file holds "+name, holdsNoise(stored, name), want)
	}
}

func (f *fixture) appendNoise(log *Log, size int, names ...string) {
	f.t.Helper()
	for _, name := range names {
		f.append(log, newEntry("", noise(name, size)))
	}
}

func (f *fixture) erase(log *Log, offsets ...int64) {
	f.t.Helper()
	var b Batch
	var count int64
	b.Erase(log, offsets, &count)
	f.commit(&b)
	equal(f.t, "erased", count, int64(len(offsets)))
}

func (f *fixture) scrub() {
	f.t.Helper()
	check(f.t, f.Scrub(f.t.Context()))
}

// hidingPlace stores the messages "gone" and "kept", and returns how to remove the first.
type hidingPlace func(f *fixture, gone, kept string) (remove func())

func erasing(size, followers int) hidingPlace {
	return func(f *fixture, gone, kept string) func() {
		log := f.createLog(LogOptions{})
		f.appendNoise(log, size, kept, gone)
		check(f.t, f.engine.Flush())
		f.fill(log, followers, 100)
		return func() { f.erase(log, 1) }
	}
}

// trimming removes too little of a chunk or a tail for tidying to rewrite it.
func trimming(followers int) hidingPlace {
	return func(f *fixture, gone, kept string) func() {
		log := f.createLog(LogOptions{})
		f.appendNoise(log, 64, gone, kept)
		f.fill(log, followers, 100)
		return func() { log.SetRetention(retention.Policy{MaxMessages: int64(followers) + 1}) }
	}
}

func settling(options LogOptions, followers int) hidingPlace {
	return func(f *fixture, gone, kept string) func() {
		log := f.createLog(options)
		group := f.createGroup(log, "")
		f.appendNoise(log, 64, kept, gone)
		f.fill(log, followers, 100)
		_, err := group.Offer(func(m *Message, _ Delivery) bool { return m.Offset < 2 })
		check(f.t, err)
		return func() { group.Ack(1, 1) }
	}
}

func deleting(size int) hidingPlace {
	return func(f *fixture, gone, kept string) func() {
		log := f.createLog(LogOptions{})
		f.appendNoise(log, size, gone)
		f.appendNoise(f.createLog(LogOptions{}), size, kept)
		return func() {
			var b Batch
			b.DeleteLog(log)
			f.commit(&b)
		}
	}
}

func unscheduling(f *fixture, gone, kept string) func() {
	var b Batch
	b.Schedule(f.Now().Add(time.Hour), noise(kept, 64))
	b.Schedule(f.Now().Add(2*time.Hour), noise(gone, 64))
	f.commit(&b)
	return func() {
		first, err := f.ScheduledAfter(Scheduled{}, 1)
		check(f.t, err)
		rest, err := f.ScheduledAfter(first[0], 1<<20)
		check(f.t, err)
		equal(f.t, "entries after the first", len(rest), 1)
		b.EraseScheduled(rest[0])
		f.commit(&b)
	}
}

var hidingPlaces = map[string]hidingPlace{
	"erased in a tail":      erasing(64, 0),
	"erased after a seal":   erasing(64, 400),
	"erased and large":      erasing(2*LargeBody+1, 0),
	"trimmed in a tail":     trimming(50),
	"trimmed in a chunk":    trimming(400),
	"settled in a tail":     settling(LogOptions{Consumed: true}, 50),
	"settled in a chunk":    settling(LogOptions{Consumed: true}, 400),
	"settled and transient": settling(LogOptions{Consumed: true, Transient: true}, 50),
	"deleted in a tail":     deleting(64),
	"deleted in a chunk":    deleting(20_000),
	"unscheduled":           unscheduling,
}

// hideEverywhere puts a message in each hiding place, finds them on disk, and removes them.
func (f *fixture) hideEverywhere(rest func()) (gone, kept []string) {
	var removals []func()
	for name, place := range hidingPlaces {
		gone, kept = append(gone, "gone "+name), append(kept, "kept "+name)
		removals = append(removals, place(f, "gone "+name, "kept "+name))
	}
	check(f.t, f.engine.Flush())
	rest()
	f.wantOnDisk(true, gone...)
	for _, remove := range removals {
		remove()
	}
	return gone, kept
}

func TestAScrubLeavesNoByteOfARemovedMessage(t *testing.T) {
	forJournals(t, func(t *testing.T, newFixture fixtureMaker) {
		for _, compacted := range []bool{false, true} {
			f := newFixture(t, Options{})
			gone, kept := f.hideEverywhere(func() {
				if compacted {
					check(t, f.engine.Compact(t.Context(), format.AllKeys()))
				}
			})
			f.scrub()
			f.wantOnDisk(false, gone...)
			f.wantOnDisk(true, kept...)
			f.reopenVerified()
			equal(t, "the erasure awaits a scrub", f.erasedAt(), 0)
		}
	})
}

func TestAScrubClearsAWriteAheadLogThatIsReused(t *testing.T) {
	for flushes := range 4 {
		f := newFixture(t, Options{})
		log := f.createLog(LogOptions{})
		f.fill(log, 100, 1000) // so that later writes to the same file stop short of the next
		f.appendNoise(log, 64, "gone")
		for range flushes {
			check(t, f.engine.Flush())
			f.fill(log, 1, 10)
		}
		f.wantOnDisk(true, "gone")
		f.erase(log, 100)
		f.scrub()
		f.wantOnDisk(false, "gone")
	}
}

func TestANewBackupHoldsNothingErased(t *testing.T) {
	forJournals(t, func(t *testing.T, newFixture fixtureMaker) {
		f := newFixture(t, Options{})
		gone, kept := f.hideEverywhere(func() {})
		var archive bytes.Buffer
		check(t, f.Backup(&archive))
		for index := range gone {
			equal(t, "whether it holds "+gone[index], holdsNoise(archive.Bytes(), gone[index]), false)
			equal(t, "whether it holds "+kept[index], holdsNoise(archive.Bytes(), kept[index]), true)
		}
		check(t, Restore(&archive, Options{Dir: "/data", FS: vfs.NewMem(), Now: f.options.Now}))
	})
}

func TestAScrubWaitsForARunningBackup(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, Options{})
		log := f.createLog(LogOptions{})
		f.appendNoise(log, 64, "gone")
		reader, writer := io.Pipe()
		go func() { writer.CloseWithError(f.Backup(writer)) }()
		synctest.Wait()
		f.erase(log, 0)
		impatient, cancel := context.WithTimeout(t.Context(), 3*time.Second)
		defer cancel()
		wantError(t, f.Scrub(impatient), context.DeadlineExceeded)
		check(t, f.Backup(io.Discard)) // which does not wait for the first
		archive, err := io.ReadAll(reader)
		check(t, err)
		equal(t, "whether the older backup holds it", holdsNoise(archive, "gone"), true)
		f.scrub()
		f.wantOnDisk(false, "gone")
	})
}

func TestAScrubWaitsOnlySoLongForTheReaderOfABody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, Options{})
		log := f.createLog(LogOptions{})
		f.appendNoise(log, LargeBody+1, "slow", "stalled", "kept")
		var bodies []*Body
		cursor, err := log.NewCursor(CursorOptions{})
		check(t, err)
		_, err = cursor.Read(func(m *Message) bool {
			bodies = append(bodies, m.OpenBody())
			return true
		})
		check(t, err)
		f.erase(log, 0, 1)
		scrubbed := make(chan error)
		go func() { scrubbed <- f.Scrub(t.Context()) }()
		time.Sleep(bodyGrace / 2)
		_, err = bodies[0].ReadAll()
		check(t, err)
		check(t, <-scrubbed)
		f.wantOnDisk(false, "slow", "stalled")
		_, err = bodies[1].ReadAll()
		equal(t, "whether the stalled reader failed", err != nil, true)
		check(t, f.Health().Damage)
		_, err = bodies[2].ReadAll()
		check(t, err)
	})
}

func TestAnErasureIsScrubbedUnaskedAcrossRestarts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, Options{})
		id := f.createLog(LogOptions{}).ID()
		f.appendNoise(f.Log(id), 64, "first", "second")
		f.fill(f.createLog(LogOptions{}), 100, 1000) // so that the garbage is not worth reclaiming
		pass := func(interval time.Duration) {
			f.advance(interval)
			f.reopen()
			time.Sleep(2 * scrubCheckInterval)
		}
		f.erase(f.Log(id), 0)
		pass(scrubDelay - time.Minute)
		f.wantOnDisk(true, "first")
		f.erase(f.Log(id), 1) // which must not put the scrub off
		pass(time.Minute)
		f.wantOnDisk(false, "first", "second")
	})
}

func TestAScrubRewritesOnlyTheTablesThatHeldRemovedMessages(t *testing.T) {
	// A small volume has small memtables. Pebble joins tables that are under half of one.
	volume := &smallVolume{FS: vfs.NewMem()}
	volume.free.Store(1 << 40)
	f := newFixture(t, Options{FS: volume})
	log := f.createLog(LogOptions{})
	for index := range 7 {
		f.appendNoise(log, 20_000, fmt.Sprint(index, "a"), fmt.Sprint(index, "b"))
		f.append(log, newEntry("", noise(fmt.Sprint(index), int(f.engine.UnitBytes()/2))))
		check(t, f.engine.Flush())
	}
	payloadTables := func() (names []string) {
		tables, err := f.engine.Tables()
		check(t, err)
		for _, table := range tables {
			if table.Keys.Overlaps(format.KindPayload.All()) {
				names = append(names, table.Name)
			}
		}
		return names
	}
	before := payloadTables()
	equal(t, "tables", len(before), 7)
	f.erase(log, 3, 16)
	f.scrub()
	f.wantOnDisk(false, "1a", "5b")
	equalSlices(t, "the tables that stay", payloadTables()[:5], []string{before[0], before[2], before[3], before[4], before[6]})
}

// Each round appends two messages, and erases the first of those of the round before.
func TestPowerLossBringsNothingErasedBack(t *testing.T) {
	const scrubbedBit = 1
	name := func(offset int64) string { return fmt.Sprint("message ", offset) }
	forSeeds(t, 4, func(t *testing.T, random *rand.Rand) {
		// What is confirmed is twice the rounds, plus one if a scrub has followed the last.
		files, confirmed := vfs.NewCrashableMem(), int64(0)
		for range 5 {
			stored := allBytes(t, cloneWithData(t, files))
			cut := newPowerCut(files, random, confirmed)
			f := newFixture(t, Options{FS: errorfs.Wrap(files, errorfs.InjectorFunc(cut.before))})
			if f.Log(1) == nil {
				f.createLog(LogOptions{})
			}
			log := f.Log(1)
			rounds := log.End() / 2
			equal(t, "whether the confirmed rounds are there", rounds >= confirmed/2, true)
			var want []received
			for offset := range 2 * rounds {
				if offset%2 == 1 || offset == 2*rounds-2 {
					want = append(want, received{offset: offset, body: string(noise(name(offset), 64+roundBytes(offset)))})
				} else if holdsNoise(stored, name(offset)) {
					scrubbed := confirmed&scrubbedBit != 0 && offset < confirmed/2*2-2
					equal(t, "whether a scrub is still owed for "+name(offset), f.erasedAt() != 0 && !scrubbed, true)
				}
			}
			same := func(x, y received) bool { return x.offset == y.offset && x.body == y.body }
			equal(t, "whether it holds just what was not erased", slices.EqualFunc(f.read(log, CursorOptions{}), want, same), true)
			for ; cut.confirm(2 * rounds); rounds++ {
				var b Batch
				for offset := 2 * rounds; offset < 2*rounds+2; offset++ {
					b.Append(log, newEntry("", noise(name(offset), 64+roundBytes(offset))))
				}
				b.Erase(log, []int64{2*rounds - 2}, new(int64))
				f.commit(&b)
				if random.IntN(3) == 0 {
					f.scrub()
					cut.confirm(2*(rounds+1) + scrubbedBit)
				}
			}
			check(t, f.Close())
			files, confirmed = cut.left, cut.confirmed
		}
		newFixture(t, Options{FS: files}).reopenVerified()
	})
}

// cloneWithData copies a file system, and gives it a data directory if it has none.
func cloneWithData(t testing.TB, files *vfs.MemFS) vfs.FS {
	clone := cloneFiles(files)
	check(t, clone.MkdirAll("/data", 0o750))
	return clone
}
