package stream

import (
	"fmt"
	"testing"
	"time"

	"github.com/runnel/runnel/retention"
	"github.com/runnel/runnel/stream/internal/format"
)

func TestSummariesSkipChunks(t *testing.T) {
	const values, rounds, wanted = 100_000, 2, 54_321
	f := newFixture(t, Options{})
	log := f.createLog(LogOptions{})
	var b Batch
	for offset := range values * rounds {
		b.Append(log, newEntry(fmt.Sprint("value-", offset%values), make([]byte, 40)))
		if offset%1000 == 999 {
			f.commit(&b)
		}
	}
	chunks := int64(f.countKeys(format.KindSummary.Of(log.id)))
	check(t, f.Tidy())
	equal(t, "runs were summarised", f.countKeys(format.KindRun.Of(log.id)) > 0, true)

	selection := having(false, fmt.Sprint("value-", wanted))
	for _, options := range []CursorOptions{{Selection: selection}, {Selection: selection, Last: 2}} {
		before := f.Metrics()
		equalSlices(t, "matches", offsetsOf(f.read(log, options)), []int64{wanted, values + wanted})
		read, skipped := f.Metrics().ChunksRead-before.ChunksRead, f.Metrics().ChunksSkipped-before.ChunksSkipped
		t.Logf("last %d: read %d of %d chunks", options.Last, read, chunks)
		if read*20 > chunks || skipped*20 < chunks*19 {
			t.Errorf("read %d and skipped %d of %d chunks, want at least 95%% skipped", read, skipped, chunks)
		}
	}

	selection.Filter = unskippable{selection.Filter}
	cursor, err := log.NewCursor(CursorOptions{Selection: selection})
	check(t, err)
	progress, err := cursor.Read(func(*Message) bool { return true })
	check(t, err)
	equal(t, "a long scan gives way", progress, Yielded)

	log.SetRetention(retention.Policy{MaxMessages: 1})
	f.settle()
	equal(t, "runs after trimming", f.countKeys(format.KindRun.Of(log.id)), 0)
}

func TestAVisitorCanEndAReadWithItsChunk(t *testing.T) {
	f := newFixture(t, Options{ChunkBytes: 4 << 10})
	log := f.createLog(LogOptions{})
	var b Batch
	for offset := range 3000 {
		b.Append(log, newEntry(fmt.Sprint("value-", offset%1000), make([]byte, 40)))
	}
	f.commit(&b)
	cursor, err := log.NewCursor(CursorOptions{Selection: having(false, "value-500")})
	check(t, err)
	for _, want := range []int64{500, 1500, 2500} {
		var got []int64
		progress, err := cursor.Read(func(m *Message) bool {
			got = append(got, m.Offset)
			cursor.Yield()
			return true
		})
		check(t, err)
		equal(t, "progress", progress, Yielded)
		equalSlices(t, "matches", got, []int64{want})
	}
}

func TestSingleAppendsAreMergedIntoChunks(t *testing.T) {
	f := newFixture(t, Options{})
	log := f.createLog(LogOptions{Async: true})
	for range 2000 {
		f.fill(log, 1, 100)
	}
	if chunks, bursts := f.countKeys(format.KindSummary.Of(log.id)), f.countKeys(format.KindTail.Of(log.id)); chunks > 16 || bursts > 160 {
		t.Errorf("2000 messages take %d chunks and %d bursts", chunks, bursts)
	}
	before := f.Metrics().ChunksRead
	equalSlices(t, "a page", offsetsOf(f.read(log, CursorOptions{Last: 50, Until: &Bound{Offset: 1000}})), offsetRange(950, 1000))
	equal(t, "it takes at most two chunks", f.Metrics().ChunksRead-before <= 2, true)
}

func TestBoundsAreWaitedFor(t *testing.T) {
	f := newFixture(t, Options{})
	log := f.createLog(LogOptions{})
	byOffset, err := log.NewCursor(CursorOptions{Until: &Bound{Offset: 3}})
	check(t, err)
	byTime, err := log.NewCursor(CursorOptions{Until: &Bound{Time: f.Now().Add(time.Minute)}})
	check(t, err)
	expect := func(cursor *Cursor, count int, want Progress) {
		t.Helper()
		messages, progress, err := drain(cursor, -1)
		check(t, err)
		equal(t, "messages", len(messages), count)
		equal(t, "progress", progress, want)
	}
	f.fill(log, 2, 1)
	expect(byOffset, 2, CaughtUp)
	expect(byTime, 2, CaughtUp)
	f.fill(log, 2, 1)
	expect(byOffset, 1, Finished)
	f.advance(time.Minute)
	expect(byTime, 2, Finished)
}

func TestRemoteTimesDoNotOverflow(t *testing.T) {
	f := newFixture(t, Options{})
	log := f.createLog(LogOptions{})
	f.fill(log, 3, 1)
	for seconds, want := range map[int64]int64{-1 << 60: 0, 1 << 60: 3} {
		got, err := log.OffsetAt(time.Unix(seconds, 0))
		check(t, err)
		equal(t, "the offset", got, want)
	}
}

func TestTrimmedMessagesStayGoneAfterARestart(t *testing.T) {
	f := newFixture(t, Options{})
	log := f.createLog(LogOptions{})
	log.SetRetention(retention.Policy{MaxAge: time.Hour})
	f.fill(log, 10, 1)
	f.advance(2 * time.Hour)
	equal(t, "stats", f.stats(log), Stats{First: 10, Next: 10})
	f.reopen()
	equal(t, "stats with no policy", f.stats(f.Log(log.ID())), Stats{First: 10, Next: 10})
}

// Pebble's checksums would catch real damage first; these records are simply not there.
func TestMissingRecordsAreDamage(t *testing.T) {
	for name, key := range map[string][]byte{
		"a summary": format.KindSummary.Key(1, 20), "the last summary": format.KindSummary.Key(1, 30),
		"a payload": format.KindPayload.Key(0), "a burst": format.KindTail.Key(1, 31), "the last burst": format.KindTail.Key(1, 32),
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, Options{ChunkBytes: 1024})
			log := f.createLog(LogOptions{})
			for _, count := range []int{10, 10, 10, 1, 1, 1} {
				f.fill(log, count, 80)
			}
			check(t, f.engine.DB().Delete(key, nil))
			f.reopen()
			messages, err := readLog(f.Log(1), CursorOptions{})
			wantError(t, err, ErrDamaged)
			wantError(t, f.Health().Damage, ErrDamaged)
			equalSlices(t, "what came before", offsetsOf(messages), offsetRange(0, int64(len(messages))))
			check(t, f.Close())
			report, err := Verify(f.options)
			check(t, err)
			equal(t, "ranges lost", len(report.Logs[0].Lost), 1)
		})
	}
}
