package stream

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"syscall"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/vfs"
)

// unknownEndSkip is how far a repair moves offsets and IDs on when it cannot
// tell how many were given out. It is more than a lost write-ahead log can hold,
// and a year's worth at 30,000 a second.
const unknownEndSkip = 1 << 40

// survey reads all that can be read of a stopped store, notes what cannot, and,
// for a repair, copies the rest. Verify and Repair share it so that they agree.
type survey struct {
	source *Store
	// target is nil unless this is a repair.
	target *Store
	report Report
	// err is the first failure to write the target, after which nothing is written.
	err error

	tables []tableFile
	// doubtful are the ranges in which records may be missing or out of date.
	doubtful []keyRange
	// commitsLost is set if the source may be older than what was confirmed.
	commitsLost bool
	// headless are the logs that are known only from their other records.
	headless map[uint64]bool
	// counted is what the segments' records should say.
	counted     map[uint64]segment
	done, total int64
}

func beginSurvey(options Options) (*survey, error) {
	v := &survey{
		source: newStore(options), report: Report{Metadata: map[string][]byte{}},
		headless: map[uint64]bool{}, counted: map[uint64]segment{},
	}
	if err := v.openDirectory(); err != nil {
		return nil, fmt.Errorf("data directory %s: %w", options.Dir, err)
	}
	return v, nil
}

// openDirectory accepts a damaged FORMAT file, and a disk that has turned read-only.
func (v *survey) openDirectory() (err error) {
	d := newDirectory(v.source.options)
	if err := d.checkFormat(false); errors.Is(err, ErrDamaged) {
		v.problem(err.Error())
	} else if err != nil {
		return err
	}
	if err = d.acquire(); errors.Is(err, syscall.EROFS) {
		d.lock, err = pebble.LockDirectory(d.pebblePath(), locklessFS{d.fs})
	}
	v.source.directory = d
	return err
}

// locklessFS grants every lock. Where the lock file cannot be written, no server can run.
type locklessFS struct{ vfs.FS }

func (locklessFS) Lock(string) (io.Closer, error) { return io.NopCloser(nil), nil }

func (v *survey) fail(err error) { v.err = errors.Join(v.err, err) }

func (v *survey) problem(text string) {
	if line := firstLine(text); !slices.Contains(v.report.Problems, line) {
		v.report.Problems = append(v.report.Problems, line)
	}
}

func (v *survey) progress(bytes int64) {
	if report := v.source.options.OnProgress; report != nil {
		v.done += bytes
		report(min(v.done, v.total), v.total)
	}
}

// copy makes a write to the target, if there is one.
func (v *survey) copy(build func(*write) error) {
	if v.target != nil && v.err == nil {
		_, v.err = v.target.write(build)
	}
}

func (v *survey) copyRecord(key, value []byte) {
	v.copy(func(w *write) error {
		w.set(key, value)
		return nil
	})
}

// openSource opens the source read-only, and reports whether Pebble can read
// all its small keys. It tests every block of every table, since reading the
// live records passes over some that a compaction would meet.
func (v *survey) openSource() bool {
	s := v.source
	if err := s.openToRead(readOnly); err != nil {
		v.problem(err.Error())
		// If the manifest is sound, it says which keys a missing table held.
		_ = s.openToRead(readWhatIsLeft)
	}
	var err error
	v.tables, err = v.listTables()
	v.fail(err)
	for _, table := range v.tables {
		v.total += 2 * table.bytes // once as a file, and once for its records
	}
	if s.db == nil {
		return false
	}
	if err := s.scan(smallKeys(), func(_, _ []byte) error { return nil }); err != nil {
		v.problem(err.Error())
		return false
	}
	v.readTables(func(_ tableFile, table *sstable.Reader) error { return table.ValidateBlockChecksums() })
	return true
}

// visit shows the records of a range to use, and doubts those that it fails on.
// Nothing writes the source, so use may read it too.
func (v *survey) visit(keys keyRange, use func(key, value []byte) error) {
	v.fail(v.source.scan(keys, func(key, value []byte) error {
		if use(key, value) != nil {
			v.doubtful = append(v.doubtful, only(bytes.Clone(key)))
		}
		return nil
	}))
}

// intact reports whether the records of a range that has been visited are all there, and current.
func (v *survey) intact(keys keyRange) bool { return !slices.ContainsFunc(v.doubtful, keys.overlaps) }

func (v *survey) run() {
	v.readCounters()
	v.readLogRecords()
	v.readMetadata()
	v.readSchedule()
	for _, id := range slices.Sorted(maps.Keys(v.source.logs)) {
		if log := v.source.logs[id]; !log.deleted.Load() && v.err == nil {
			v.report.Logs = append(v.report.Logs, v.readLog(log))
		}
	}
	// Anything else that is wrong would explain a difference.
	if v.report.Healthy() && !maps.Equal(v.counted, v.source.segments) {
		v.problem("the accounts of stored bytes do not match the chunks")
	}
	if v.target != nil {
		lastID := v.source.counters.lastID
		if v.commitsLost || !v.intact(kindCounters.all()) {
			lastID = max(lastID, v.source.nextID.Load()) + unknownEndSkip
		}
		v.target.nextID.Store(lastID)
	}
}

func (v *survey) readCounters() {
	s := v.source
	v.readKind(kindCounters, "the store's counters", func(_, value []byte) error { return s.counters.decode(value) })
	if !v.intact(kindCounters.all()) {
		s.counters.clean = false
	}
	if err := s.directory.witness.check(s.counters.commit); err != nil {
		v.problem(err.Error())
		v.commitsLost = true
	}
}

// readKind visits all the keys of a kind, and notes it if some are in doubt.
func (v *survey) readKind(kind keyKind, what string, use func(key, value []byte) error) {
	if v.visit(kind.all(), use); !v.intact(kind.all()) {
		v.problem("records may be missing or out of date in " + what)
	}
}

// readLogRecords finds the logs and their groups, and counts the bytes that they hold.
func (v *survey) readLogRecords() {
	s := v.source
	v.readKind(kindHead, "the list of logs", func(key, value []byte) error {
		v.sawID(firstNumber(key))
		return s.loadHead(key, value)
	})
	v.readKind(kindFront, "the logs' floors", func(key, value []byte) error { return v.logOf(firstNumber(key)).decodeFront(value) })
	v.readKind(kindGroup, "the list of groups", func(key, value []byte) error {
		v.sawID(firstNumber(key))
		v.logOf(uint64((&decoder{data: value}).number()))
		return s.loadGroup(key, value)
	})
	ofLog := func(key, _ []byte) error {
		v.logOf(firstNumber(key))
		return nil
	}
	v.readKind(kindProducer, "the producers' sequences", ofLog)
	v.readKind(kindRun, "the summaries of runs", ofLog)
	v.readKind(kindTail, "the logs' newest messages", ofLog)
	v.readKind(kindSummary, "the summaries of chunks", func(key, value []byte) error {
		v.logOf(firstNumber(key))
		var chunk summary
		err := chunk.decode(key, value)
		v.count(chunk.payload, false)
		for bodies := (decoder{data: chunk.largeBodies}); len(bodies.data) > 0; {
			for part := range bodies.extent().parts() {
				v.count(part, false)
			}
		}
		return err
	})
	v.readKind(kindUnsettled, "the groups' unsettled messages", func(_, _ []byte) error { return nil })
	v.readKind(kindSegment, "the accounts of stored bytes", s.loadSegment)
	v.readKind(kindGarbage, "the list of space to reclaim", func(key, value []byte) error {
		d := decoder{data: value}
		v.count(extent{firstNumber(key), d.number()}, true)
		return d.err()
	})
}

// sawID keeps the highest ID in use, in case the counters are lost.
func (v *survey) sawID(id uint64) { v.source.nextID.Store(max(v.source.nextID.Load(), id)) }

// logOf returns the log that a record belongs to, even if its head is lost.
func (v *survey) logOf(id uint64) *Log {
	s := v.source
	if s.logs[id] == nil {
		s.logs[id], v.headless[id] = &Log{store: s, id: id}, true
		v.sawID(id)
	}
	return s.logs[id]
}

func (v *survey) count(payload extent, garbage bool) {
	if payload.length == 0 {
		return
	}
	number := segmentOf(payload.address)
	counted := v.counted[number]
	if garbage {
		counted.garbage += payload.length
	} else {
		counted.live += payload.length
	}
	v.counted[number] = counted
}

func (v *survey) readMetadata() {
	v.visit(kindMetadata.all(), func(key, value []byte) error {
		v.report.Metadata[string(key[1:])] = bytes.Clone(value)
		v.copyRecord(key, value)
		return nil
	})
	if !v.intact(kindMetadata.all()) {
		v.problem("metadata may be missing or out of date")
	}
}

func (v *survey) readSchedule() {
	v.visit(kindScheduled.all(), func(key, value []byte) error {
		v.sawID(lastNumber(key))
		v.report.Scheduled++
		v.copy(func(w *write) error {
			w.set(key, value)
			w.counters.scheduled++
			return nil
		})
		return nil
	})
	if !v.intact(kindScheduled.all()) {
		v.problem("scheduled entries may be missing, or be back after their release")
	}
	if recorded := v.source.counters.scheduled; recorded != v.report.Scheduled && v.intact(kindCounters.all()) {
		v.problem(fmt.Sprintf("%d of %d scheduled entries were found", v.report.Scheduled, recorded))
	}
}
