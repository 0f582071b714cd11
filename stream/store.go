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
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
)

// The errors that callers may want to tell apart.
var (
	// ErrDamaged is wrapped by every error about stored data that is not as it was written.
	ErrDamaged = errors.New("damaged data")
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

const (
	defaultCacheBytes = 96 << 20
	// defaultChunkBytes is large enough to spread Pebble's cost for a key over
	// hundreds of messages, and small enough that a filter skips precisely.
	defaultChunkBytes = 32 << 10
)

func (o Options) withDefaults() Options {
	if o.FS == nil {
		o.FS = vfs.Default
	}
	if o.Now == nil {
		o.Now = time.Now
	}
	if o.Fatal == nil {
		logger := cmp.Or(o.Logger, slog.Default())
		o.Fatal = func(err error) {
			logger.Error("stopping: the disk failed, and nothing more can be confirmed", "error", err)
			os.Exit(1)
		}
	}
	fatal := o.Fatal
	o.Fatal = func(err error) {
		fatal(err)
		panic(err) // Pebble would go on, and report the lost write as synced
	}
	o.Logger = cmp.Or(o.Logger, slog.New(slog.DiscardHandler))
	o.CacheBytes = cmp.Or(o.CacheBytes, defaultCacheBytes)
	o.ChunkBytes = cmp.Or(o.ChunkBytes, defaultChunkBytes)
	return o
}

// Store is a directory of logs. It is safe for concurrent use.
type Store struct {
	options   Options
	directory *directory
	db        *pebble.DB
	nextID    atomic.Uint64

	// writing orders all writes, and guards the fields beneath it.
	writing  sync.Mutex
	closed   bool
	counters counters
	segments map[uint64]segment
	scratch  writeScratch

	// reading is held, shared, for each bounded read. Taking it exclusively
	// waits out every reader that may still see data that is about to go.
	reading sync.RWMutex
	// keepOpen keeps Pebble open for Backup and Tidy, without holding up readers.
	keepOpen sync.Mutex
	backups  atomic.Int64
	// released is set, under both of those locks, when Pebble is closed.
	released bool

	logsMu sync.Mutex
	logs   map[uint64]*Log

	syncer   syncer
	health   health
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
	s := newStore(options)
	if err := s.open(); err != nil {
		return nil, errors.Join(fmt.Errorf("data directory %s: %w", options.Dir, err), s.release())
	}
	var ctx context.Context
	ctx, s.stop = context.WithCancel(context.Background())
	s.background.Go(func() { s.syncLoop(ctx) })
	s.every(ctx, saveInterval, s.saveGroups)
	s.every(ctx, watchInterval, s.watchDisk)
	s.every(ctx, tidyInterval, s.tidyLogs)
	s.every(ctx, tidyInterval, s.reclaimer.run)
	return s, nil
}

func newStore(options Options) *Store {
	s := &Store{
		options:   options.withDefaults(),
		segments:  map[uint64]segment{},
		logs:      map[uint64]*Log{},
		producers: map[producerName]int64{},
	}
	s.syncer.init()
	s.reclaimer.store, s.reclaimer.smallKeysCompacted = s, time.Now()
	s.tails.limit = int(s.options.CacheBytes / tailCacheShare)
	return s
}

func (s *Store) open() (err error) {
	if s.directory, err = openDirectory(s.options); err != nil {
		return err
	}
	if err := s.checkBeforeWriting(); err != nil {
		return err
	}
	if err := s.directory.clearScratch(); err != nil {
		return err
	}
	if s.db, err = s.openPebble(readWrite); err != nil {
		return err
	}
	if err := s.load(); err != nil {
		return err
	}
	// Recovery may have read commits that were never synced. They are about to
	// be shown to readers, so they must be on disk first.
	if err := s.markClean(false); err != nil {
		return err
	}
	s.directory.files.armed.Store(true)
	s.checkFreeSpace()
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
		err = errors.Join(err, s.syncApplied(), s.db.Flush(), s.release())
	})
	return err
}

// markClean records, durably, whether the store is stopping in good order.
func (s *Store) markClean(clean bool) error {
	_, err := s.write(func(w *write) error {
		w.counters.clean = clean
		return nil
	})
	if err != nil {
		return err
	}
	if err := s.syncApplied(); err != nil {
		return err
	}
	return s.directory.witnessCommit(Ticket(s.syncer.synced.Load()))
}

func (s *Store) release() (err error) {
	s.keepOpen.Lock()
	defer s.keepOpen.Unlock()
	s.reading.Lock()
	defer s.reading.Unlock()
	s.released = true
	if s.db != nil {
		err = s.db.Close()
	}
	if s.directory != nil {
		err = errors.Join(err, s.directory.close())
	}
	return err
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
