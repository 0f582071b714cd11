// Package stream is a durable store of append-only logs, on Pebble. It knows
// nothing of AMQP: a message is an opaque head and body, with hashed terms.
//
// A [Batch] is the one way to change anything, and commits whole. A log is
// read by a [Cursor], which only reads, or through a [Group], which also
// records what is settled. docs/format.md describes what is on disk.
//
// Locks nest in this order: Store.keepOpen, Store.tidying or the reclaimer's,
// a Group, a Log's trimming lock, Store.writing, Store.reading, and last the
// short locks that are never held across I/O.
package stream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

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
	// Now is the clock; by default, time.Now. It may step in either direction.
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
	// ChunkBytes is the size that chunks are cut to; by default 32 KiB. Those
	// with no terms, which no filter can skip a part of, may be thrice that.
	ChunkBytes int
	// OnProgress, if set, is told how far Verify or Repair has got, in bytes of work.
	OnProgress func(done, total int64)
}

// defaultChunkBytes is large enough to spread Pebble's cost for a key over
// hundreds of messages, and small enough that a filter skips precisely.
const defaultChunkBytes = 32 << 10

func (o Options) forEngine() engine.Options {
	return engine.Options{Dir: o.Dir, FS: o.FS, Logger: o.Logger, Fatal: o.Fatal, DiskFreeLimit: o.DiskFreeLimit, CacheBytes: o.CacheBytes}
}

// withDefaults fills in what is unset, and takes from the engine all that it has too.
func (o Options) withDefaults(e engine.Options) Options {
	o.Dir, o.FS, o.Logger, o.Fatal = e.Dir, e.FS, e.Logger, e.Fatal
	o.DiskFreeLimit, o.CacheBytes = e.DiskFreeLimit, e.CacheBytes
	if o.Now == nil {
		o.Now = time.Now
	}
	o.ChunkBytes = cmp.Or(o.ChunkBytes, defaultChunkBytes)
	return o
}

// Store is a directory of logs. It is safe for concurrent use.
type Store struct {
	options Options
	engine  *engine.Engine
	nextID  atomic.Uint64

	// writing orders all writes, and guards the fields beneath it.
	writing  sync.Mutex
	closed   bool
	counters format.Counters
	segments map[uint64]format.Segment
	scratch  writeScratch

	// reading is held, shared, for each bounded read. Taking it exclusively
	// waits out every reader that may still see data that is about to go.
	reading sync.RWMutex
	// keepOpen keeps Pebble open for Backup and Tidy, without holding up readers.
	keepOpen sync.Mutex
	// released is set, under both of those locks, when Pebble is closed.
	released bool

	logsMu sync.Mutex
	logs   map[uint64]*Log

	syncer   syncer
	schedule scheduleState
	tails    tailCache
	pins     pinSet
	activity activity
	// producers caches stored sequences. It is guarded by writing.
	producers map[producerName]int64
	// untidy and unsaved are the logs and groups that background work must visit.
	untidy  workSet[*Log]
	unsaved workSet[*Group]
	// tidying makes whoever runs Tidy the only one who changes sealed chunks.
	tidying   sync.Mutex
	reclaimer reclaimer

	stop       context.CancelFunc
	background sync.WaitGroup
	closeOnce  sync.Once
}

// Open opens the store in options.Dir, or creates one. It refuses, and changes
// nothing in, a directory that is in use, damaged, or in a newer format.
func Open(options Options) (*Store, error) {
	engineOptions := options.forEngine()
	// Loading reads every record that start-up needs, so it meets their damage before anything is written.
	engineOptions.Check = func(e *engine.Engine) error { return newStore(e, options).load() }
	e, err := engine.Open(engineOptions)
	if err != nil {
		return nil, fmt.Errorf("data directory %s: %w", options.Dir, err)
	}
	s := newStore(e, options)
	if err := s.open(); err != nil {
		return nil, errors.Join(fmt.Errorf("data directory %s: %w", options.Dir, err), s.release())
	}
	var ctx context.Context
	ctx, s.stop = context.WithCancel(context.Background())
	s.background.Go(func() { s.syncLoop(ctx) })
	s.every(ctx, saveInterval, s.saveGroups)
	s.every(ctx, watchInterval, s.watchDisk)
	s.every(ctx, tidyInterval, s.tidyLogs)
	s.every(ctx, tidyInterval, s.reclaimer.reclaim)
	return s, nil
}

func newStore(e *engine.Engine, options Options) *Store {
	s := &Store{
		options:   options.withDefaults(e.Options()),
		engine:    e,
		segments:  map[uint64]format.Segment{},
		logs:      map[uint64]*Log{},
		producers: map[producerName]int64{},
	}
	s.syncer.init()
	s.reclaimer.store, s.reclaimer.smallKeysCompacted = s, time.Now()
	s.tails.limit = int(e.Options().TailCacheBytes())
	return s
}

func (s *Store) open() error {
	if err := s.load(); err != nil {
		return err
	}
	// Recovery may have read commits that were never synced. They are about to
	// be shown to readers, so they must be on disk first.
	if err := s.markClean(false); err != nil {
		return err
	}
	s.engine.SetLowDisk(s.engine.MeasureDisk())
	return nil
}

// Close saves what is unsaved, and stops the store.
func (s *Store) Close() error {
	err := ErrClosed
	s.closeOnce.Do(func() {
		s.stop()
		s.background.Wait()
		err = errors.Join(s.saveGroups(context.Background()), s.saveFloors(), s.markClean(true))
		s.writing.Lock()
		s.closed = true
		s.writing.Unlock()
		// Tables report damage, whereas the write-ahead log takes it for a torn write.
		err = errors.Join(err, s.syncApplied(), s.engine.Flush(), s.release())
	})
	return err
}

// markClean records, durably, whether the store is stopping in good order.
func (s *Store) markClean(clean bool) error {
	_, err := s.write(func(w *write) error {
		w.counters.Clean = clean
		return nil
	})
	if err != nil {
		return err
	}
	if err := s.syncApplied(); err != nil {
		return err
	}
	return s.engine.MarkSynced(s.syncer.synced.Load())
}

func (s *Store) release() error {
	s.keepOpen.Lock()
	defer s.keepOpen.Unlock()
	s.reading.Lock()
	defer s.reading.Unlock()
	s.released = true
	return s.engine.Close()
}

// every runs work at the interval until the context ends.
func (s *Store) every(ctx context.Context, interval time.Duration, work func(context.Context) error) {
	s.background.Go(func() {
		ticker := time.NewTicker(interval)
		defer ticker.Stop()
		for {
			select {
			case <-ctx.Done():
				return
			case <-ticker.C:
			}
			// Damage has been logged once already, where it was found.
			if err := work(ctx); err != nil && ctx.Err() == nil && !errors.Is(err, ErrDamaged) {
				s.options.Logger.Error("background work failed", "error", err)
			}
		}
	})
}

// Now reads the store's clock.
func (s *Store) Now() time.Time { return s.options.Now() }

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
	logs := slices.DeleteFunc(s.allLogs(), (*Log).Deleted)
	slices.SortFunc(logs, func(x, y *Log) int { return cmp.Compare(x.id, y.id) })
	return logs
}

func (s *Store) allLogs() []*Log {
	s.logsMu.Lock()
	defer s.logsMu.Unlock()
	return slices.Collect(maps.Values(s.logs))
}
