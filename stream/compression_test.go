package stream

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/vfs"
)

// fillWithText appends messages that compress well, and returns the size of their bodies.
func (f *fixture) fillWithText(log *Log, count int) (total int64) {
	f.t.Helper()
	var b Batch
	for number := range count {
		body := fmt.Appendf(nil, `{"number":%d,"text":"%s"}`, number, strings.Repeat("hello, ", 10+number%20))
		b.Append(log, newEntry("", body))
		total += int64(len(body))
	}
	f.commit(&b)
	return total
}

// flushedBytes is the size of the tables that flushes have written, which no compaction changes.
func (f *fixture) flushedBytes() int64 {
	return int64(f.engine.DB().Metrics().Levels[0].TableBytesFlushed)
}

func TestEachCompressionIsReadByEveryOther(t *testing.T) {
	f := newFixture(t, Options{})
	id := f.createLog(LogOptions{}).ID()
	for _, kind := range []Compression{"", CompressionSmall, CompressionOff, CompressionFast} {
		want := f.read(f.Log(id), CursorOptions{})
		f.options.Compression = kind
		f.reopenVerified()
		equalSlices(t, "messages", f.read(f.Log(id), CursorOptions{}), want)
		before := f.flushedBytes()
		bodies := f.fillWithText(f.Log(id), 2000)
		check(t, f.engine.Flush())
		equal(t, "whether it shrank with "+string(kind), f.flushedBytes()-before < bodies/2, kind != CompressionOff)
	}
}

func TestUnknownCompressionIsRefused(t *testing.T) {
	_, err := Open(Options{Dir: "/data", FS: vfs.NewMem(), Compression: "gzip"})
	if err == nil || !strings.Contains(err.Error(), `"gzip": use off, fast or small`) {
		t.Fatalf("got %v", err)
	}
}

func TestDamageToACompressedBlockCostsOnlyItsMessages(t *testing.T) {
	for _, kind := range []Compression{CompressionFast, CompressionSmall} {
		t.Run(string(kind), func(t *testing.T) {
			f := newFixture(t, Options{Compression: kind, ChunkBytes: 4 << 10})
			log := f.createLog(LogOptions{})
			f.fillWithText(log, 5000)
			want := f.read(log, CursorOptions{})
			f.reopen()
			check(t, f.Close())
			var largest string
			var data []byte
			for path, contents := range snapshot(t, f.options.FS, "/data") {
				if strings.HasSuffix(path, ".sst") && len(contents) > len(data) {
					largest, data = path, []byte(contents)
				}
			}
			data[len(data)/2] ^= 1
			overwrite(t, f.options.FS, largest, data)

			report, err := Repair(f.options, "/repaired")
			check(t, err)
			equal(t, "lost ranges", len(report.Logs[0].Lost), 1)
			lost := report.Logs[0].Lost[0]
			equal(t, "whether it lost one chunk", lost.End-lost.First < 200, true)
			repaired := newFixture(t, Options{FS: f.options.FS, Dir: "/repaired"})
			equalSlices(t, "messages", repaired.read(repaired.Log(log.ID()), CursorOptions{}), append(want[:lost.First], want[lost.End:]...))
		})
	}
}

// tablesHold looks in every value of every table, since a search of the files would miss what is compressed.
func (f *fixture) tablesHold(text string) (found bool) {
	f.t.Helper()
	tables, err := f.engine.Tables()
	check(f.t, err)
	for _, table := range tables {
		err := f.engine.ReadTable(table, func(reader *sstable.Reader) error {
			iterator, err := reader.NewIter(sstable.NoTransforms, nil, nil, sstable.AssertNoBlobHandles)
			if err != nil {
				return err
			}
			for entry := iterator.First(); entry != nil; entry = iterator.Next() {
				found = found || bytes.Contains(entry.InPlaceValue(), []byte(text))
			}
			return errors.Join(iterator.Error(), iterator.Close())
		})
		if errors.Is(err, fs.ErrNotExist) {
			return f.tablesHold(text) // A compaction has moved its values to a table that is not on this list.
		}
		check(f.t, err)
	}
	return found
}

func TestAScrubReachesCompressedBlocks(t *testing.T) {
	for _, kind := range []Compression{CompressionFast, CompressionSmall} {
		f := newFixture(t, Options{Compression: kind})
		log := f.createLog(LogOptions{})
		f.fillWithText(log, 1000)
		check(t, f.engine.Flush())
		const secret = `{"number":500,"text":"hello`
		equal(t, "whether a table holds it at first", f.tablesHold(secret), true)
		f.erase(log, 500)
		check(t, f.Scrub(t.Context()))
		equal(t, "whether a table holds it after the scrub", f.tablesHold(secret), false)
	}
}
