// Package stream is a durable store of append-only logs, on Pebble. It knows
// nothing of AMQP: a message is an opaque head and body, with hashed terms.
//
// A [Batch] holds changes that commit whole. A log is read by a [Cursor], which
// only reads, or through a [Group], which also records what is settled.
// docs/format.md describes what is on disk.
//
// Locks nest in this order: Store.keepOpen; Store.tidying or the reclaimer's;
// Groups, by ID; Logs' trimming locks, by ID; Store.writing; then either Store.reading
// or the pipeline's; and last the short locks that are never held across I/O.
package stream

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/runnel/runnel/stream/internal/commit"
	"github.com/runnel/runnel/stream/internal/engine"
	"github.com/runnel/runnel/stream/internal/format"
)

// FormatVersion is the version of the stored format that this package writes.
const FormatVersion = format.Version

// The errors that callers may want to tell apart.
var (
	// ErrDamaged is wrapped by every error about stored data that is not as it was written.
	ErrDamaged = format.ErrDamaged
	// ErrDeleted reports the use of a log or a group that has been deleted.
	ErrDeleted = errors.New("deleted")
	// ErrClosed reports the use of a store that has been closed.
	ErrClosed = errors.New("the store is closed")
)

// Options configure a Store. Only Dir is required.
type Options struct {
	// Dir is the data directory. It is created if need be.
	Dir string
	// FS is the file system; by default, the real one.
	FS vfs.FS
	// Now is the clock, which may step in either direction, and is believed at once.
	// By default it is the machine's, whose forward jumps of over an hour are believed
	// only after ten minutes. When a clock goes back by over an hour, what was stamped
	// in the future counts as having arrived at that moment.
	Now func() time.Time
	// Logger receives the store's logs; by default they are dropped.
	Logger *slog.Logger
	// Fatal is called when a write or an fsync fails, after which nothing can be
	// promised. It must not return. By default it logs the error and exits with 1.
	Fatal func(error)
	// DiskFreeLimit is the free space, in bytes, below which Health asks writers
	// to stop; by default 1 GiB, or a tenth of a smaller volume.
	DiskFreeLimit int64
	// CacheBytes is the memory for recently written and read data; by default 96 MiB.
	CacheBytes int64
	// MaxOpenFiles is about how many of its tables the store keeps open: by default
	// 1,000, and never fewer than 64. If it cannot create a file, that is Fatal, so
	// the rest of the process must leave it these and a few dozen more.
	MaxOpenFiles int
	// ChunkBytes is the size that chunks are cut to; by default 32 KiB. Those
	// with no terms, which no filter can skip a part of, may be thrice that.
	ChunkBytes int
	// Compression is CompressionFast by default.
	Compression Compression
	// OnProgress, if set, is told how far Verify or Repair has got, in bytes of work.
	OnProgress func(done, total int64)
}

// defaultChunkBytes is large enough to spread Pebble's cost for a key over
// hundreds of messages, and small enough that a filter skips precisely.
const defaultChunkBytes = 32 << 10

func (o Options) forEngine() engine.Options {
	return engine.Options{
		Dir: o.Dir, FS: o.FS, Logger: o.Logger, Fatal: o.Fatal,
		DiskFreeLimit: o.DiskFreeLimit, CacheBytes: o.CacheBytes, MaxOpenFiles: o.MaxOpenFiles, Compression: o.Compression,
	}
}

// withDefaults fills in what is unset, and takes from the engine all that it has too.
func (o Options) withDefaults(e engine.Options) Options {
	o.Dir, o.FS, o.Logger, o.Fatal = e.Dir, e.FS, e.Logger, e.Fatal
	o.DiskFreeLimit, o.CacheBytes = e.DiskFreeLimit, e.CacheBytes
	o.ChunkBytes = cmp.Or(o.ChunkBytes, defaultChunkBytes)
	return o
}

// Store is a directory of logs. It is safe for concurrent use.
type Store struct {
	options Options
	engine  *engine.Engine
	clock   storeClock
	journal commit.Journal
	// local is the journal too, unless the store came from Attach.
	local  *commit.Local
	nextID atomic.Uint64

	// writing orders all writes, and guards the fields beneath it. They are as
	// the last write left them, whether or not that is applied.
	writing  sync.Mutex
	closed   bool
	counters format.Counters
	segments map[uint64]format.Segment
	// producers caches sequences, and holds all those that are in flight.
	producers map[producerName]cachedSequence
	scratch   writeScratch

	// reading is held, shared, for each bounded read. Taking it exclusively
	// waits out every reader that may still see data that is about to go.
	reading sync.RWMutex
	// keepOpen keeps the engine open for Backup and Tidy, without holding up readers.
	keepOpen jobLock
	// released is set, under both of those locks, when the store lets go of the engine.
	released bool

	logsMu sync.Mutex
	logs   map[uint64]*Log

	pipeline  pipeline
	schedule  scheduleState
	ids       idState
	tails     tailCache
	pins      pinSet
	bookmarks bookmarkSet
	activity  activity
	// untidy and unsaved are the logs and groups that background work must visit.
	untidy   workQueue[*Log]
	unsaved  workQueue[*Group]
	expiries expirySchedule
	// tidying makes whoever runs Tidy the only one who changes sealed chunks.
	// Its holder waits for its writes to be applied before it lets go.
	tidying   jobLock
	reclaimer reclaimer
	scrubber  scrubber

	// running ends when the store starts to stop.
	running    context.Context
	stop       context.CancelFunc
	background sync.WaitGroup
	closeOnce  sync.Once
}

// Log returns the log with that ID, or nil.
func (s *Store) Log(id uint64) *Log {
	s.logsMu.Lock()
	defer s.logsMu.Unlock()
	if log := s.logs[id]; log != nil && !log.deleted.Load() {
		return log
	}
	return nil
}

// Logs returns every log, in order of ID.
func (s *Store) Logs() []*Log {
	type entry struct {
		id  uint64 // beside the pointer, so that sorting a million does not visit each twenty times
		log *Log
	}
	s.logsMu.Lock()
	entries := make([]entry, 0, len(s.logs))
	for id, log := range s.logs {
		entries = append(entries, entry{id, log})
	}
	s.logsMu.Unlock()
	slices.SortFunc(entries, func(x, y entry) int { return cmp.Compare(x.id, y.id) })
	logs := make([]*Log, 0, len(entries))
	for _, each := range entries {
		if !each.log.Deleted() {
			logs = append(logs, each.log)
		}
	}
	return logs
}
