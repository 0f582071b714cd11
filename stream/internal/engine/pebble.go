package engine

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/cockroachdb/pebble/v2"

	"github.com/runnel/runnel/stream/internal/format"
)

const (
	// memtableLimit is how many memtables may await flushing before writes stall.
	memtableLimit = 4
	// restingMemtables is how many Pebble keeps while flushing keeps up: the one in
	// use, and one for reuse. It takes their memory out of its cache.
	restingMemtables = 2
	// levelZeroStallDepth is high because payloads need no compaction, and
	// because acks must still be saved when damage has stopped compactions.
	levelZeroStallDepth = 100
	// levelZeroFiles lets some 64 GiB of payloads rest where they were flushed.
	// They do not overlap, so compacting them would only write them again.
	levelZeroFiles = 4096
	// levelZeroDepth is how many flushes of small keys are compacted together.
	// Each compaction rewrites all those in the base level, so that is kept small.
	levelZeroDepth = 4
	// compactions may run at once. The number is fixed, since only the scheduler's
	// periodic pass would notice it rise, and reclaiming would wait beside an idle slot.
	compactions = 2
	// tailCacheShare is the fraction of the cache that holds the logs' tails.
	tailCacheShare = 4
)

// wideningBytes is the size up to which Pebble may add neighbouring tables to
// a compaction. A full table of payloads is larger, and so is moved, not rewritten.
func wideningBytes(unit int64) int64 { return unit / 2 }

// access is a way to open the database.
type access int

const (
	readWrite access = iota
	readOnly
	// readWhatIsLeft is readOnly, and opens even if tables are missing or cut short.
	readWhatIsLeft
)

func (e *Engine) openPebble(mode access) error {
	e.room.fitToVolume()
	unit := e.room.unit
	e.gate = newCompactionGate(e)
	// Before a server runs, damage is what it looks for.
	e.directory.files.checkBlocks.Store(mode != readWrite)
	options := &pebble.Options{
		FS:   e.directory.files,
		Lock: e.directory.lock,
		// Older table formats do not checksum their footers.
		FormatMajorVersion:          pebble.FormatTableFormatV6,
		ReadOnly:                    mode != readWrite,
		DisableConsistencyCheck:     mode == readWhatIsLeft,
		DisableWAL:                  e.options.NoWAL,
		Logger:                      pebbleLogger{e},
		CacheSize:                   e.pebbleCacheBytes(),
		MemTableSize:                uint64(unit), // which also sizes the write-ahead logs, and so bounds recovery time
		MaxManifestFileSize:         unit,
		MemTableStopWritesThreshold: memtableLimit,
		L0StopWritesThreshold:       levelZeroStallDepth,
		L0CompactionThreshold:       2 * levelZeroDepth, // Pebble halves it
		L0CompactionFileThreshold:   levelZeroFiles,
		LBaseMaxBytes:               unit,
		FlushSplitBytes:             format.SegmentBytes,
		CompactionConcurrencyRange:  func() (lower, upper int) { return compactions, compactions },
		// The collector of statistics retries a damaged table without pause. They
		// would only steer compactions towards deletions, as the reclaimer does.
		DisableTableStats: true,
		EventListener: &pebble.EventListener{
			// The default listener exits, which would stop the readable data being served.
			DataCorruption: func(info pebble.DataCorruptionInfo) {
				e.reportDamage(damageError{fmt.Errorf("%s: %w", e.options.FS.PathBase(info.Path), info.Details)})
			},
			BackgroundError: e.handleBackgroundError,
			FlushEnd:        e.room.noteFlushed,
		},
	}
	limitOpenFiles(options, e.options.MaxOpenFiles)
	for level := range options.TargetFileSizes {
		options.TargetFileSizes[level] = e.room.tableBytes()
	}
	e.compressor.configure(options)
	options.Experimental.SpanPolicyFunc = splitTables
	options.Experimental.ReadSamplingMultiplier = -1 // reading must not cause writing
	options.Experimental.CompactionScheduler = e.gate
	db, err := pebble.Open(e.directory.pebblePath(), options)
	if files := e.directory.files; files.opening.failed() {
		if err == nil {
			_ = db.Close() // the first failure is the one to tell
		}
		return files.opening.cleanUp(files.FS)
	}
	if err != nil {
		return e.Inspect(err)
	}
	e.db = db
	return nil
}

// pebbleCacheBytes adds what Pebble will take out for its memtables, unless the
// cache is too small to hold a chunk, and so is meant to be off.
func (e *Engine) pebbleCacheBytes() int64 {
	blocks := e.options.CacheBytes - e.options.TailCacheBytes()
	if blocks < format.PartBytes {
		return blocks
	}
	return blocks + restingMemtables*e.room.unit
}

func (e *Engine) handleBackgroundError(err error) {
	err = e.Inspect(err)
	switch {
	case errors.Is(err, ErrNoRoom):
		e.gate.pause()
		e.options.Logger.Debug("a compaction waits for free disk space")
	case !errors.Is(err, format.ErrDamaged):
		e.options.Logger.Error("background work failed in Pebble", "error", err)
	}
}

// splitTables keeps the schedule, the IDs of messages and each segment of payloads
// in tables of their own, so that no other keys draw them into their compactions.
// The recent IDs, which are in every flush, are kept from the pages of IDs likewise.
func splitTables(start []byte) (policy pebble.SpanPolicy, end []byte, err error) {
	for _, first := range [][]byte{format.KindScheduled.Key(), format.KindID.Key(), format.RecentIDs().Lower, format.KindPayload.Key(0)} {
		if bytes.Compare(start, first) < 0 {
			return policy, first, nil
		}
	}
	return policy, format.KindPayload.InSegment(format.SegmentOf(format.FirstNumber(start))).Upper, nil
}

type pebbleLogger struct{ engine *Engine }

func (l pebbleLogger) Infof(layout string, arguments ...any) {
	l.engine.options.Logger.Debug(fmt.Sprintf(layout, withoutStacks(arguments)...))
}

func (l pebbleLogger) Errorf(layout string, arguments ...any) {
	l.engine.options.Logger.Error(fmt.Sprintf(layout, withoutStacks(arguments)...))
}

func (l pebbleLogger) Fatalf(layout string, arguments ...any) {
	l.engine.options.Fatal(fmt.Errorf(layout, withoutStacks(arguments)...))
}

func withoutStacks(arguments []any) []any {
	for index, argument := range arguments {
		if err, ok := argument.(error); ok {
			arguments[index] = withoutStack(err)
		}
	}
	return arguments
}

// withoutStack wraps an error of Pebble's, which would print a stack trace when logged.
func withoutStack(err error) error {
	if _, verbose := err.(fmt.Formatter); verbose { // only the outermost error is asked to format itself
		return fmt.Errorf("%w", err)
	}
	return err
}
