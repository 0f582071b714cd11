package stream

import (
	"bytes"
	"strings"
	"testing"
	"time"

	"github.com/runnel/runnel/retention"
	"github.com/runnel/runnel/stream/internal/engine"
	"github.com/runnel/runnel/stream/internal/format"
)

// tableBytes measures the tables of a stopped store, which has deleted all that it means to.
func (f *fixture) tableBytes() int64 { return f.fileBytes(".sst") }

func (f *fixture) fileBytes(suffix string) (total int64) {
	f.t.Helper()
	for _, path := range listFiles(f.t, f.options.FS, f.options.Dir) {
		if info, err := f.options.FS.Stat(path); err == nil && strings.HasSuffix(path, suffix) {
			total += info.Size()
		}
	}
	return total
}

func TestDiskComesBack(t *testing.T) {
	const mebibyte, messageBytes = 1 << 20, 4 << 10
	f := newFixture(t, Options{})
	kept, trimmed, deleted := f.createLog(LogOptions{}), f.createLog(LogOptions{}), f.createLog(LogOptions{})
	// Interleaved, so that no table can go without being rewritten.
	for range 80 {
		f.fill(kept, mebibyte/8/messageBytes, messageBytes)
		f.fill(trimmed, mebibyte/2/messageBytes, messageBytes)
		f.fill(deleted, 1, mebibyte/2)
	}
	trimmed.SetRetention(retention.Policy{MaxBytes: mebibyte})
	var b Batch
	b.DeleteLog(deleted)
	f.commit(&b)
	f.settle()
	held := f.stats(kept).Bytes + f.stats(trimmed).Bytes
	equal(t, "bytes held", held, 11*mebibyte)
	check(t, f.Close())
	t.Logf("wrote 90 MiB; %d bytes held in %d bytes of tables", held, f.tableBytes())
	equal(t, "the tables are within a tenth of that", f.tableBytes() < held+held/10, true)
	verifyHealthy(t, f.options)
}

func TestOpenBodyOutlivesItsLog(t *testing.T) {
	f := newFixture(t, Options{})
	log := f.createLog(LogOptions{})
	f.fill(log, 1, 3*LargeBody)
	cursor, err := log.NewCursor(CursorOptions{})
	check(t, err)
	var body *Body
	_, err = cursor.Read(func(m *Message) bool { body = m.OpenBody(); return true })
	check(t, err)
	var b Batch
	b.DeleteLog(log)
	f.commit(&b)
	f.settle()
	whole, err := body.ReadAll()
	check(t, err)
	equal(t, "the body is whole", bytes.Equal(whole, bodyFor(log.id, 0, 3*LargeBody)), true)
	f.settle()
	equal(t, "bytes stored once it is closed", f.storedBytes(), 0)
}

func TestReclaimerChoosesWhatPays(t *testing.T) {
	const mebibyte = 1 << 20
	r := reclaimer{unit: 16 * mebibyte}
	segments := map[uint64]format.Segment{
		0: {Garbage: 64 * mebibyte},
		1: {Live: 60 * mebibyte, Garbage: 4 * mebibyte},
		2: {Live: 30 * mebibyte, Garbage: 34 * mebibyte},
		3: {Garbage: mebibyte},
	}
	for range calmPasses {
		equalSlices(t, "at once", r.choose(segments, 3), []uint64{0})
	}
	delete(segments, 0)
	equalSlices(t, "once calm", r.choose(segments, 3), []uint64{3, 2})
	r = reclaimer{unit: 16 * mebibyte, short: true}
	equalSlices(t, "while disk is short", r.choose(segments, 3), []uint64{3, 2})
}

func TestHugeCommitsLeaveNoHugeLogs(t *testing.T) {
	const mebibyte = 1 << 20
	f := newFixture(t, Options{})
	log := f.createLog(LogOptions{})
	f.fill(log, engine.KeptLogBytes/mebibyte+1, mebibyte)
	var b Batch
	b.DeleteLog(log)
	f.commit(&b)
	f.settle()
	equal(t, "the logs are within their bound", f.fileBytes(".log") <= engine.KeptLogBytes, true)
	f.reopenVerified()
}

// scheduleMebibytes stores that much in a table of its own.
func (f *fixture) scheduleMebibytes(count int) {
	var b Batch
	value := noise("", 64<<10)
	for range count * 16 {
		b.Schedule(f.Now().Add(time.Hour), value)
	}
	f.commit(&b)
	check(f.t, f.engine.Flush())
}

func TestSmallKeysAreCompactedInPieces(t *testing.T) {
	const backlogMebibytes, wanted = 2 * format.SegmentBytes >> 20, format.SegmentBytes / 4
	f := newFixture(t, Options{})
	for range backlogMebibytes / 4 {
		f.scheduleMebibytes(4)
	}
	pieces, err := f.engine.CutAtTables(format.SmallKeys(), wanted)
	check(t, err)
	next := format.SmallKeys().Lower
	for _, piece := range pieces {
		equalSlices(t, "the start of a piece", piece.Lower, next)
		equal(t, "it has at most a table too much", f.countKeys(piece)*64<<10 <= wanted+format.SegmentBytes, true)
		next = piece.Upper
	}
	equalSlices(t, "the end of the last", next, format.SmallKeys().Upper)
}

func TestOtherTrafficDoesNotRewriteTheSchedule(t *testing.T) {
	const rounds, backlogMebibytes = 6, 4
	f := newFixture(t, Options{})
	log := f.createLog(LogOptions{})
	f.scheduleMebibytes(backlogMebibytes)
	check(t, f.engine.Compact(t.Context(), format.SmallKeys()))
	before := f.Metrics().BytesWritten
	for range rounds {
		f.fill(log, 1, 10)
		check(t, f.engine.Compact(t.Context(), format.Between(format.KindCounters.Key(), format.KindHead.Key())))
	}
	equal(t, "less than the backlog was written", f.Metrics().BytesWritten-before < backlogMebibytes<<20, true)
}
