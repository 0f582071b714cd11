package repair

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

// checker reads all that can be read of a stopped store, notes what cannot, and,
// for a repair, copies the rest.
type checker struct {
	source *engine.Engine
	// target is nil unless this is a repair.
	target *target
	report Report
	// err is any failure that is not damage. Nothing is written after one.
	err error

	tables []engine.Table
	// doubtful are the ranges in which records may be missing or out of date.
	doubtful []format.KeyRange
	// commitsLost is set if the source may be older than what was confirmed.
	commitsLost bool

	counters format.Counters
	logs     map[uint64]*storedLog
	// highestID is the highest that any record uses, in case the counters are lost.
	highestID uint64
	// recorded is what the segments' records say, and counted what they should say.
	recorded, counted map[uint64]format.Segment

	onProgress  func(done, total int64)
	done, total int64
}

func newChecker(options Options) (*checker, error) {
	c := &checker{
		report:     Report{Metadata: map[string][]byte{}},
		logs:       map[uint64]*storedLog{},
		recorded:   map[uint64]format.Segment{},
		counted:    map[uint64]format.Segment{},
		onProgress: options.OnProgress,
	}
	source, err := engine.Examine(options.Source, func(damage error) { c.problem(damage.Error()) })
	if err != nil {
		return nil, fmt.Errorf("data directory %s: %w", options.Source.Dir, err)
	}
	c.source = source
	if engine.IsNode(options.Source) {
		return c, c.addRaftLog(options.Source)
	}
	return c, nil
}

func (c *checker) finish() (Report, error) {
	c.progress(c.total)
	return c.report, errors.Join(c.err, c.source.Close())
}

func (c *checker) noteError(err error) {
	if err != nil {
		c.err = errors.Join(c.err, err)
	}
}

func (c *checker) problem(text string) {
	line, _, _ := strings.Cut(text, "\n")
	if !slices.Contains(c.report.Problems, line) {
		c.report.Problems = append(c.report.Problems, line)
	}
}

func (c *checker) progress(bytes int64) {
	if c.onProgress != nil {
		c.done += bytes
		c.onProgress(min(c.done, c.total), c.total)
	}
}

// openSource opens the source read-only, and reports whether Pebble can read
// all its small keys. It tests every block of every table, since reading the
// live records passes over some that a compaction would meet.
func (c *checker) openSource() bool {
	if err := c.source.OpenToExamine(); err != nil {
		c.problem(err.Error())
	}
	var err error
	c.tables, err = c.source.Tables()
	c.noteError(err)
	for _, table := range c.tables {
		c.total += 2 * table.Bytes // once as a file, and once for its records
	}
	if !c.source.HasDatabase() {
		return false
	}
	if err := c.source.Scan(format.SmallKeys(), func(_, _ []byte) error { return nil }); err != nil {
		c.problem(err.Error())
		return false
	}
	c.readTables(func(_ engine.Table, table *sstable.Reader) error { return table.ValidateBlockChecksums() })
	return true
}

// readTables shows each table to use, and notes those that fail.
func (c *checker) readTables(use func(engine.Table, *sstable.Reader) error) (failed []engine.Table) {
	for _, table := range c.tables {
		if err := c.source.ReadTable(table, func(reader *sstable.Reader) error { return use(table, reader) }); err != nil {
			c.problem(fmt.Sprintf("%s: %v", table.Name, err))
			failed = append(failed, table)
		}
		c.progress(table.Bytes)
	}
	return failed
}

// visit shows the records of a range to use, and doubts those that it fails on.
// Nothing writes the source, so use may read it too.
func (c *checker) visit(keys format.KeyRange, use func(key, value []byte) error) {
	c.noteError(c.source.Scan(keys, func(key, value []byte) error {
		if use(key, value) != nil {
			c.doubtful = append(c.doubtful, format.Only(bytes.Clone(key)))
		}
		return nil
	}))
}

// intact reports whether the records of a range that has been visited are all there, and current.
func (c *checker) intact(keys format.KeyRange) bool {
	return !slices.ContainsFunc(c.doubtful, keys.Overlaps)
}

func (c *checker) readAll() {
	c.readCounters()
	c.readClock()
	c.readLogRecords()
	c.readAccounts()
	c.readMetadata()
	c.readSchedule()
	c.readIDs()
	for _, id := range slices.Sorted(maps.Keys(c.logs)) {
		if log := c.logs[id]; !log.gone() && c.err == nil {
			c.report.Logs = append(c.report.Logs, c.readLog(log))
		}
	}
	// Anything else that is wrong would explain a difference.
	if c.report.healthy() && !maps.Equal(c.counted, c.recorded) {
		c.problem("the accounts of stored bytes do not match the chunks")
	}
}

func (c *checker) copyTo(staging *engine.Staging) error {
	if err := staging.CreateDatabase(); err != nil {
		return err
	}
	c.target = newTarget(staging.Engine)
	if !c.openSource() {
		if err := c.rebuildSource(staging); err != nil {
			return err
		}
	}
	// Other members may have gone on without a node.
	c.commitsLost = c.commitsLost || engine.IsNode(c.source.Options())
	c.readAll()
	if c.err != nil {
		return nil // finish reports it
	}
	// A copy of a store that crashed must be taken for one, as deliveries may have gone unrecorded.
	counters := format.Counters{LastID: c.counters.LastID, Scheduled: c.report.Scheduled, Clean: c.counters.Clean}
	if c.commitsLost || !c.intact(format.KindCounters.All()) {
		counters.LastID = max(counters.LastID, c.highestID) + UnknownEndSkip
	}
	return c.target.finish(counters)
}

// write writes to the target, if there is one.
func (c *checker) write(build func(*target)) {
	if c.target != nil && c.err == nil {
		build(c.target)
		c.noteError(c.target.applyIfFull())
	}
}

func (c *checker) copyRecord(key, value []byte) {
	c.write(func(t *target) { t.batch.Set(key, value) })
}
