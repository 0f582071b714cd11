package stream

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"go.uber.org/goleak"

	"github.com/runnel/runnel/filter"
	"github.com/runnel/runnel/stream/internal/engine"
	"github.com/runnel/runnel/stream/internal/filetest"
	"github.com/runnel/runnel/stream/internal/format"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// fixture is a store on a memory file system, with a clock that the test moves.
type fixture struct {
	*Store
	t       testing.TB
	options Options
	clock   atomic.Int64 // microseconds
	// delayed makes the store an attached one, and delays is then its journal.
	delayed bool
	delays  *delayingJournal
}

func newFixture(t testing.TB, options Options) *fixture {
	t.Helper()
	return startFixture(&fixture{t: t, options: options})
}

func newDelayedFixture(t testing.TB, options Options) *fixture {
	t.Helper()
	return startFixture(&fixture{t: t, options: options, delayed: true})
}

// fixtureMaker is newFixture or newDelayedFixture.
type fixtureMaker func(testing.TB, Options) *fixture

// forJournals runs a subtest on a local journal, and one on a journal that delays commits.
func forJournals(t *testing.T, test func(*testing.T, fixtureMaker)) {
	t.Run("local", func(t *testing.T) { test(t, newFixture) })
	t.Run("delayed", func(t *testing.T) { test(t, newDelayedFixture) })
}

func startFixture(f *fixture) *fixture {
	t := f.t
	t.Helper()
	f.clock.Store(time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC).UnixMicro())
	f.options.Now = func() time.Time { return time.UnixMicro(f.clock.Load()) }
	if f.options.Dir == "" {
		f.options.Dir = "/data"
	}
	if f.options.FS == nil {
		f.options.FS = vfs.NewMem()
	}
	f.open()
	t.Cleanup(func() {
		if f.Store == nil {
			return
		}
		if err := f.Close(); err != nil && !errors.Is(err, ErrClosed) {
			t.Errorf("closing: %v", err)
		}
	})
	return f
}

func (f *fixture) open() {
	f.t.Helper()
	if f.delayed {
		options := f.options.forEngine()
		options.NoWAL = true
		e, err := engine.Open(options)
		check(f.t, err)
		f.attach(e)
		return
	}
	var err error
	f.Store, err = Open(f.options)
	check(f.t, err)
}

// Close also closes the journal and the engine of an attached store.
func (f *fixture) Close() error {
	if !f.delayed || !f.engine.HasDatabase() {
		return f.Store.Close()
	}
	f.delays.resume()
	err := f.Store.Close()
	f.delays.stop()
	return errors.Join(err, f.engine.Flush(), f.engine.Close())
}

func signal(channel chan<- struct{}) {
	select {
	case channel <- struct{}{}:
	default:
	}
}

func (f *fixture) reopen() {
	f.t.Helper()
	check(f.t, f.Close())
	f.open()
}

// reopenVerified also holds Verify to finding nothing wrong with a sound store.
func (f *fixture) reopenVerified() {
	f.t.Helper()
	check(f.t, f.Close())
	verifyHealthy(f.t, f.options)
	f.open()
}

func verifyHealthy(t testing.TB, options Options) Report {
	t.Helper()
	report, err := Verify(options)
	check(t, err)
	equal(t, "the first problem", report.firstProblem(), "")
	return report
}

func (f *fixture) advance(by time.Duration) { f.clock.Add(by.Microseconds()) }

// commit commits the batch and waits for its fsync.
func (f *fixture) commit(b *Batch) {
	f.t.Helper()
	ticket, err := f.Commit(b)
	check(f.t, err)
	check(f.t, f.Await(ticket))
}

func (f *fixture) createLog(options LogOptions) *Log {
	f.t.Helper()
	var b Batch
	log := f.CreateLog(&b, options)
	f.commit(&b)
	return log
}

func (f *fixture) createGroup(log *Log, name string) *Group {
	f.t.Helper()
	var b Batch
	group := log.CreateGroup(&b, name, 0)
	f.commit(&b)
	return group
}

func (f *fixture) append(log *Log, entries ...*Entry) {
	f.t.Helper()
	var b Batch
	for _, entry := range entries {
		b.Append(log, entry)
	}
	f.commit(&b)
}

// fill appends messages whose bodies follow from their offsets.
func (f *fixture) fill(log *Log, count, bodyBytes int) {
	f.t.Helper()
	var b Batch
	for offset, end := log.End(), log.End()+int64(count); offset < end; offset++ {
		b.Append(log, newEntry("", bodyFor(log.id, offset, bodyBytes)))
	}
	f.commit(&b)
}

// settle tidies until all that waits for calm has been done.
func (f *fixture) settle() {
	f.t.Helper()
	for range calmTidyPasses + calmPasses + 2 {
		check(f.t, f.Tidy())
	}
}

func (f *fixture) stats(log *Log) Stats {
	f.t.Helper()
	stats, err := log.Stats()
	check(f.t, err)
	return stats
}

func (f *fixture) countKeys(keys format.KeyRange) (count int) {
	f.t.Helper()
	check(f.t, f.scan(keys, func(_, _ []byte) error { count++; return nil }))
	return count
}

func (f *fixture) read(log *Log, options CursorOptions) []received {
	f.t.Helper()
	messages, err := readLog(log, options)
	check(f.t, err)
	return messages
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %+v, want %+v", what, got, want)
	}
}

func equalSlices[T comparable](t testing.TB, what string, got, want []T) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Fatalf("%s:\n got %v\nwant %v", what, got, want)
	}
}

func wantError(t testing.TB, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got the error %v, want %v", err, want)
	}
}

// headFields reads the heads of these tests: filter values, between spaces.
type headFields []byte

func fieldsOf(head []byte) filter.Fields { return headFields(head) }

func (headFields) Header(string) filter.Value            { return filter.Value{} }
func (headFields) Property(filter.Property) filter.Value { return filter.Value{} }

func (h headFields) Terms(kind filter.Kind) [][]byte {
	if kind != filter.FilterValue {
		return nil
	}
	return bytes.Fields(h)
}

func having(orNone bool, values ...string) Selection {
	return Selection{Filter: filter.Having(filter.Requirement{Values: values, OrNone: orNone}), Fields: fieldsOf}
}

func newEntry(head string, body []byte) *Entry {
	return &Entry{Head: []byte(head), Body: body, Size: int64(len(head) + len(body)), Terms: filter.AppendTerms(nil, headFields(head))}
}

// bodyFor returns a body that no other message has, if the size allows. Small ones
// compress well. Others are noise after their start, so that they take their size on disk.
func bodyFor(log uint64, offset int64, size int) []byte {
	pattern := fmt.Appendf(nil, "%d:%d;", offset, log)
	if size >= 1000 {
		return append(pattern, noise(string(pattern), size-len(pattern))...)
	}
	return bytes.Repeat(pattern, size/len(pattern)+1)[:size]
}

// received is a copy of a Message.
type received struct {
	offset, arrival, size int64
	head, body            string
}

func (r received) String() string {
	return fmt.Sprintf("%d(%q, %d bytes)", r.offset, r.head, len(r.body))
}

func offsetsOf(messages []received) (offsets []int64) {
	for _, m := range messages {
		offsets = append(offsets, m.offset)
	}
	return offsets
}

func offsetRange(first, end int64) (offsets []int64) {
	for offset := first; offset < end; offset++ {
		offsets = append(offsets, offset)
	}
	return offsets
}

func readLog(log *Log, options CursorOptions) ([]received, error) {
	cursor, err := log.NewCursor(options)
	if err != nil {
		return nil, err
	}
	messages, _, err := drain(cursor, -1)
	return messages, err
}

// drain reads until the cursor has no more, or it has the limit of messages.
// It returns what it read before any error.
func drain(cursor *Cursor, limit int) (messages []received, progress Progress, err error) {
	for again := true; again && err == nil; {
		var large *Body
		progress, err = cursor.Read(func(m *Message) bool {
			if len(messages) == limit || large != nil {
				return false
			}
			if m.Large() {
				large = m.OpenBody()
			}
			messages = append(messages, received{m.Offset, m.Time().UnixMicro(), m.Size, string(m.Head), string(m.Body)})
			return true
		})
		again = progress == Yielded || large != nil
		if large != nil {
			body, failure := large.ReadAll()
			if failure != nil {
				return messages[:len(messages)-1], progress, failure
			}
			messages[len(messages)-1].body = string(body)
		}
	}
	return messages, progress, err
}

// snapshot returns the contents of every file under a folder, which must exist.
func snapshot(t testing.TB, files vfs.FS, folder string) map[string]string {
	t.Helper()
	_, err := files.Stat(folder)
	check(t, err)
	return filetest.Contents(t, files, folder)
}

// listFiles is for a directory that is at rest.
func listFiles(t testing.TB, files vfs.FS, folder string) (paths []string) {
	t.Helper()
	names, err := files.List(folder)
	check(t, err)
	slices.Sort(names)
	for _, name := range names {
		path := files.PathJoin(folder, name)
		if info, err := files.Stat(path); err == nil && info.IsDir() {
			paths = append(paths, listFiles(t, files, path)...)
		} else if err == nil {
			paths = append(paths, path)
		}
	}
	return paths
}

func readFile(t testing.TB, files vfs.FS, path string) []byte {
	t.Helper()
	file, err := files.Open(path)
	check(t, err)
	data, err := io.ReadAll(file)
	check(t, errors.Join(err, file.Close()))
	return data
}

func overwrite(t testing.TB, files vfs.FS, path string, data []byte) {
	t.Helper()
	file, err := files.Create(path, vfs.WriteCategoryUnspecified)
	check(t, err)
	_, err = file.Write(data)
	check(t, errors.Join(err, file.Sync(), file.Close()))
}
