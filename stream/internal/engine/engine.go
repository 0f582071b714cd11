// Package engine is a locked data directory with Pebble in it. It applies
// batches, reads keys, compacts, makes checkpoints and keeps track of damage.
// It knows nothing of logs or groups, and outlives any store that uses it.
//
// An engine never opens a state older than what was marked as synced, and
// changes nothing in a directory that it refuses. Once it is open, a failed
// write or fsync is fatal. It has no goroutine but Pebble's, and is safe for
// concurrent use, but its owner must end all other calls before Close.
//
// An engine also reckons the room on its volume. Its compactions stop before they
// fill that, and so do the owner's writes if it calls Reserve for each large one.
//
// Every reliance on what Pebble does not promise is in this package, and
// reliance_test.go has a test for each that fails when Pebble changes it.
package engine

import (
	"cmp"
	"errors"
	"log/slog"
	"os"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
)

// DefaultCacheBytes is the default for Options.CacheBytes.
const DefaultCacheBytes = 96 << 20

// Options configure an Engine. Only Dir is required. Those that stream.Options
// has too are described there.
type Options struct {
	Dir           string
	FS            vfs.FS
	Logger        *slog.Logger
	Fatal         func(error)
	DiskFreeLimit int64
	MaxOpenFiles  int
	Compression   Compression
	// CacheBytes is shared between Pebble's blocks and TailCacheBytes.
	CacheBytes int64
	// NoWAL turns Pebble's write-ahead log off, for an owner that has a log of its
	// own. That owner must also compare its log with the database. Without it, the
	// directory of a cluster's node is refused.
	NoWAL bool
	// Check, if set, reads an existing database before Open writes anything. An
	// error from it, or damage that it meets, refuses the directory.
	Check func(*Engine) error
}

// WithDefaults fills in what is unset, and makes sure that Fatal does not return.
func (o Options) WithDefaults() Options {
	if o.FS == nil {
		o.FS = vfs.Default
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
	o.CacheBytes = cmp.Or(o.CacheBytes, DefaultCacheBytes)
	return o
}

// TailCacheBytes is the part of the cache that the engine leaves to its store.
func (o Options) TailCacheBytes() int64 { return o.CacheBytes / tailCacheShare }

// Engine is an open data directory.
type Engine struct {
	options   Options
	directory *directory
	// db is nil only in an engine from Examine or Stage whose database is not open.
	db   *pebble.DB
	gate *compactionGate
	room *room

	compressor  compressor
	health      healthState
	syncs       syncHistogram
	checkpoints checkpointState
}

func newEngine(options Options) *Engine {
	options = options.WithDefaults()
	room := newRoom(options)
	return &Engine{options: options, directory: newDirectory(options, room), room: room, compressor: compressor{kind: options.Compression}}
}

// Open opens the directory, or creates it. It refuses, and changes nothing in,
// one that is in use, damaged, or in a newer format. One in an older format is
// marked with the current one.
func Open(options Options) (*Engine, error) {
	if err := options.Compression.Validate(); err != nil {
		return nil, err
	}
	e := newEngine(options)
	if !options.NoWAL && IsNode(options) {
		return nil, errNodeDirectory
	}
	if err := e.directory.checkFormat(true); err != nil {
		return nil, err
	}
	if err := e.directory.acquire(); err != nil {
		return nil, err
	}
	if err := e.checkBeforeWriting(); err != nil {
		return nil, errors.Join(err, e.Close())
	}
	if err := e.directory.clearScratch(); err != nil {
		return nil, errors.Join(err, e.Close())
	}
	if err := e.directory.raiseFormat(); err != nil {
		return nil, errors.Join(err, e.Close())
	}
	if err := e.openToWrite(); err != nil {
		return nil, errors.Join(err, e.Close())
	}
	return e, nil
}

func (e *Engine) openToWrite() error {
	if err := e.openPebble(readWrite); err != nil {
		return err
	}
	e.directory.files.armed.Store(true)
	e.gate.open()
	return nil
}

// Close closes the database, without flushing it, and unlocks the directory.
func (e *Engine) Close() error { return errors.Join(e.closeDatabase(), e.directory.close()) }

func (e *Engine) closeDatabase() error {
	db := e.db
	if db == nil {
		return nil
	}
	e.db = nil
	return withoutStack(db.Close())
}

// Options returns the engine's options, with their defaults.
func (e *Engine) Options() Options { return e.options }

// DB returns Pebble itself, for tests that damage or measure it, and for a
// repair to fill its scratch database.
func (e *Engine) DB() *pebble.DB { return e.db }
