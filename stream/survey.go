package stream

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/cockroachdb/pebble/v2/sstable"

	"github.com/runnel/runnel/stream/internal/engine"
	"github.com/runnel/runnel/stream/internal/format"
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

	tables []engine.Table
	// doubtful are the ranges in which records may be missing or out of date.
	doubtful []format.KeyRange
	// commitsLost is set if the source may be older than what was confirmed.
	commitsLost bool
	// headless are the logs that are known only from their other records.
	headless map[uint64]bool
	// counted is what the segments' records should say.
	counted     map[uint64]format.Segment
	done, total int64
}

func beginSurvey(options Options) (*survey, error) {
	v := &survey{
		report:   Report{Metadata: map[string][]byte{}},
		headless: map[uint64]bool{}, counted: map[uint64]format.Segment{},
	}
	e, err := engine.Examine(options.forEngine(), func(damage error) { v.problem(damage.Error()) })
	if err != nil {
		return nil, fmt.Errorf("data directory %s: %w", options.Dir, err)
	}
	v.source = newStore(e, options)
	return v, nil
}

func (v *survey) fail(err error) { v.err = errors.Join(v.err, err) }

func (v *survey) problem(text string) {
	if line, _, _ := strings.Cut(text, "\n"); !slices.Contains(v.report.Problems, line) {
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
	if err := s.engine.OpenToExamine(); err != nil {
		v.problem(err.Error())
	}
	var err error
	v.tables, err = s.engine.Tables()
	v.fail(err)
	for _, table := range v.tables {
		v.total += 2 * table.Bytes // once as a file, and once for its records
	}
	if !s.engine.HasDatabase() {
		return false
	}
	if err := s.scan(format.SmallKeys(), func(_, _ []byte) error { return nil }); err != nil {
		v.problem(err.Error())
		return false
	}
	v.readTables(func(_ engine.Table, table *sstable.Reader) error { return table.ValidateBlockChecksums() })
	return true
}

// readTables shows each table to use, and notes those that fail.
func (v *survey) readTables(use func(engine.Table, *sstable.Reader) error) (failed []engine.Table) {
	for _, table := range v.tables {
		if err := v.source.engine.ReadTable(table, func(reader *sstable.Reader) error { return use(table, reader) }); err != nil {
			v.problem(fmt.Sprintf("%s: %v", table.Name, err))
			failed = append(failed, table)
		}
		v.progress(table.Bytes)
	}
	return failed
}

// visit shows the records of a range to use, and doubts those that it fails on.
// Nothing writes the source, so use may read it too.
func (v *survey) visit(keys format.KeyRange, use func(key, value []byte) error) {
	v.fail(v.source.scan(keys, func(key, value []byte) error {
		if use(key, value) != nil {
			v.doubtful = append(v.doubtful, format.Only(bytes.Clone(key)))
		}
		return nil
	}))
}

// intact reports whether the records of a range that has been visited are all there, and current.
func (v *survey) intact(keys format.KeyRange) bool {
	return !slices.ContainsFunc(v.doubtful, keys.Overlaps)
}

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
		lastID := v.source.counters.LastID
		if v.commitsLost || !v.intact(format.KindCounters.All()) {
			lastID = max(lastID, v.source.nextID.Load()) + unknownEndSkip
		}
		v.target.nextID.Store(lastID)
	}
}

func (v *survey) readCounters() {
	s := v.source
	v.readKind(format.KindCounters, "the store's counters", func(_, value []byte) error { return s.counters.Decode(value) })
	if !v.intact(format.KindCounters.All()) {
		s.counters.Clean = false
	}
	if err := s.engine.CheckReaches(s.counters.Commit); err != nil {
		v.problem(err.Error())
		v.commitsLost = true
	}
}

// readKind visits all the keys of a kind, and notes it if some are in doubt.
func (v *survey) readKind(kind format.Kind, what string, use func(key, value []byte) error) {
	v.visit(kind.All(), use)
	if !v.intact(kind.All()) {
		v.problem("records may be missing or out of date in " + what)
	}
}

// readLogRecords finds the logs and their groups, and counts the bytes that they hold.
func (v *survey) readLogRecords() {
	s := v.source
	v.readKind(format.KindHead, "the list of logs", func(key, value []byte) error {
		v.sawID(format.FirstNumber(key))
		return s.loadHead(key, value)
	})
	v.readKind(format.KindFront, "the logs' floors", func(key, value []byte) error { return v.logOf(format.FirstNumber(key)).decodeFront(value) })
	v.readKind(format.KindGroup, "the list of groups", func(key, value []byte) error {
		v.sawID(format.FirstNumber(key))
		var group format.Group
		_ = group.Decode(value) // loadGroup reports it
		v.logOf(group.Log)
		return s.loadGroup(key, value)
	})
	ofLog := func(key, _ []byte) error {
		v.logOf(format.FirstNumber(key))
		return nil
	}
	v.readKind(format.KindProducer, "the producers' sequences", ofLog)
	v.readKind(format.KindRun, "the summaries of runs", ofLog)
	v.readKind(format.KindTail, "the logs' newest messages", ofLog)
	v.readKind(format.KindSummary, "the summaries of chunks", func(key, value []byte) error {
		v.logOf(format.FirstNumber(key))
		var chunk format.Summary
		err := chunk.Decode(key, value)
		v.count(chunk.Payload, false)
		for body := range chunk.LargeBodies() {
			for part := range body.Parts() {
				v.count(part, false)
			}
		}
		return err
	})
	v.readKind(format.KindUnsettled, "the groups' unsettled messages", func(_, _ []byte) error { return nil })
	v.readKind(format.KindSegment, "the accounts of stored bytes", s.loadSegment)
	v.readKind(format.KindGarbage, "the list of space to reclaim", func(key, value []byte) error {
		payload, err := format.DecodeGarbage(key, value)
		v.count(payload, true)
		return err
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

func (v *survey) count(payload format.Extent, garbage bool) {
	if payload.Length == 0 {
		return
	}
	number := format.SegmentOf(payload.Address)
	counted := v.counted[number]
	if garbage {
		counted.Garbage += payload.Length
	} else {
		counted.Live += payload.Length
	}
	v.counted[number] = counted
}

func (v *survey) readMetadata() {
	v.visit(format.KindMetadata.All(), func(key, value []byte) error {
		v.report.Metadata[string(key[1:])] = bytes.Clone(value)
		v.copyRecord(key, value)
		return nil
	})
	if !v.intact(format.KindMetadata.All()) {
		v.problem("metadata may be missing or out of date")
	}
}

func (v *survey) readSchedule() {
	v.visit(format.KindScheduled.All(), func(key, value []byte) error {
		v.sawID(format.LastNumber(key))
		v.report.Scheduled++
		v.copy(func(w *write) error {
			w.set(key, value)
			w.counters.Scheduled++
			return nil
		})
		return nil
	})
	if !v.intact(format.KindScheduled.All()) {
		v.problem("scheduled entries may be missing, or be back after their release")
	}
	if recorded := v.source.counters.Scheduled; recorded != v.report.Scheduled && v.intact(format.KindCounters.All()) {
		v.problem(fmt.Sprintf("%d of %d scheduled entries were found", v.report.Scheduled, recorded))
	}
}
