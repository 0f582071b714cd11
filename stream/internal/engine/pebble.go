package engine

import (
	"bytes"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"

	"github.com/runnel/runnel/stream/internal/format"
)

const (
	// memtableBytes also sizes the write-ahead logs, which bound recovery time.
	memtableBytes = 16 << 20
	// memtableLimit is how many memtables may await flushing before writes stall.
	memtableLimit = 4
	// levelZeroStallDepth is high because payloads need no compaction, and
	// because acks must still be saved when damage has stopped compactions.
	levelZeroStallDepth = 100
	// levelZeroFiles lets some 64 GiB of payloads rest where they were flushed.
	// They do not overlap, so compacting them would only write them again.
	levelZeroFiles = 4096
	// levelZeroDepth is how many flushes of small keys are compacted together.
	// Each compaction rewrites all those in the base level, so that is kept small.
	levelZeroDepth = 4
	baseLevelBytes = 16 << 20
	// wideningBytes is the size up to which Pebble may add neighbouring tables to
	// a compaction. A full table of payloads is larger, and so is moved, not rewritten.
	wideningBytes = memtableBytes / 2
	// compactions may run at once. The number is fixed, since only the scheduler's
	// periodic pass would notice it rise, and reclaiming would wait beside an idle slot.
	compactions = 2
	// tailCacheShare is the fraction of the cache that holds the logs' tails.
	tailCacheShare = 4
)

// access is a way to open the database.
type access int

const (
	readWrite access = iota
	readOnly
	// readWhatIsLeft is readOnly, and opens even if tables are missing or cut short.
	readWhatIsLeft
)

func (e *Engine) openPebble(mode access) error {
	options := &pebble.Options{
		FS:   e.directory.files,
		Lock: e.directory.lock,
		// Older table formats do not checksum their footers.
		FormatMajorVersion:          pebble.FormatTableFormatV6,
		ReadOnly:                    mode != readWrite,
		DisableConsistencyCheck:     mode == readWhatIsLeft,
		DisableWAL:                  e.options.NoWAL,
		Logger:                      pebbleLogger{e},
		CacheSize:                   e.options.CacheBytes - e.options.TailCacheBytes(),
		MemTableSize:                memtableBytes,
		MemTableStopWritesThreshold: memtableLimit,
		L0StopWritesThreshold:       levelZeroStallDepth,
		L0CompactionThreshold:       2 * levelZeroDepth, // Pebble halves it
		L0CompactionFileThreshold:   levelZeroFiles,
		LBaseMaxBytes:               baseLevelBytes,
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
			BackgroundError: func(err error) {
				if !errors.Is(e.Inspect(err), format.ErrDamaged) {
					e.options.Logger.Error("background work failed in Pebble", "error", err)
				}
			},
		},
	}
	for level := range options.TargetFileSizes {
		options.TargetFileSizes[level] = format.SegmentBytes / 2
	}
	// Readers use blocks in place; decompressing would cost more than all the rest of a replay.
	options.ApplyCompressionSettings(func() pebble.DBCompressionSettings { return pebble.DBCompressionNone })
	options.Experimental.SpanPolicyFunc = splitTables
	options.Experimental.ReadSamplingMultiplier = -1 // reading must not cause writing
	gate := &compactionGate{CompactionScheduler: pebble.NewConcurrencyLimitSchedulerWithNoPeriodicGrantingForTest(), engine: e}
	options.Experimental.CompactionScheduler = gate
	db, err := pebble.Open(e.directory.pebblePath(), options)
	if err != nil {
		return e.Inspect(err)
	}
	e.db = db
	if mode == readWrite {
		gate.open()
	}
	return nil
}

// splitTables keeps the schedule, and each segment of payloads, in tables of its
// own, so that no other keys draw it into their compactions.
func splitTables(start []byte) (policy pebble.SpanPolicy, end []byte, err error) {
	for _, first := range [][]byte{format.KindScheduled.Key(), format.KindPayload.Key(0)} {
		if bytes.Compare(start, first) < 0 {
			return policy, first, nil
		}
	}
	return policy, format.KindPayload.InSegment(format.SegmentOf(format.FirstNumber(start))).Upper, nil
}

// compactionGate is Pebble's own scheduler, shut while Pebble opens, which
// would wait for a compaction, and once damage is found, since a compaction that
// meets damage would be retried for ever. The scheduler's periodic pass is not
// needed, as each compaction that ends starts the next.
type compactionGate struct {
	pebble.CompactionScheduler
	engine *Engine
	opened atomic.Bool
}

func (g *compactionGate) Register(goroutines int, db pebble.DBForCompaction) {
	g.CompactionScheduler.Register(goroutines, gatedDB{db, g})
}

// open starts whatever was refused meanwhile. Pebble does not ask twice, and
// the scheduler looks at those who wait only when a compaction ends.
func (g *compactionGate) open() {
	g.opened.Store(true)
	granted, compaction := g.TrySchedule()
	if granted {
		compaction.Done()
	}
}

type gatedDB struct {
	pebble.DBForCompaction
	gate *compactionGate
}

func (d gatedDB) GetAllowedWithoutPermission() int {
	if !d.gate.opened.Load() || d.gate.engine.Health().Damage != nil {
		return 0
	}
	return d.DBForCompaction.GetAllowedWithoutPermission()
}

type pebbleLogger struct{ engine *Engine }

func (l pebbleLogger) Infof(format string, arguments ...any) {
	l.engine.options.Logger.Debug(fmt.Sprintf(format, arguments...))
}

func (l pebbleLogger) Errorf(format string, arguments ...any) {
	l.engine.options.Logger.Error(fmt.Sprintf(format, arguments...))
}

func (l pebbleLogger) Fatalf(format string, arguments ...any) {
	l.engine.options.Fatal(fmt.Errorf(format, arguments...))
}
