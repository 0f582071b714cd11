package engine

import (
	"errors"
	"io"
	"syscall"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/runnel/runnel/stream/internal/format"
)

// Examine locks a stopped store's directory in order to read it, and never
// writes there. It accepts a disk that has turned read-only, and a damaged
// FORMAT file, which it tells report. OpenToExamine opens the database.
func Examine(options Options, report func(damage error)) (*Engine, error) {
	e := newEngine(options)
	d := e.directory
	err := d.checkFormat(false)
	if errors.Is(err, format.ErrDamaged) {
		report(err)
	} else if err != nil {
		return nil, err
	}
	err = d.acquire()
	if errors.Is(err, syscall.EROFS) {
		d.lock, err = pebble.LockDirectory(d.pebblePath(), locklessFS{d.fs})
	}
	if err != nil {
		return nil, err
	}
	return e, nil
}

// locklessFS grants every lock. Where the lock file cannot be written, no server can run.
type locklessFS struct{ vfs.FS }

func (locklessFS) Lock(string) (io.Closer, error) { return io.NopCloser(nil), nil }

// OpenToExamine opens the database read-only. If that fails it returns why, and
// opens what is left if it can: a sound manifest says which keys a missing table
// held. HasDatabase tells whether anything is open.
func (e *Engine) OpenToExamine() error {
	err := e.openToRead(readOnly)
	if err != nil {
		_ = e.openToRead(readWhatIsLeft)
	}
	return err
}

// HasDatabase reports whether there is an open database to read.
func (e *Engine) HasDatabase() bool { return e.db != nil }

// UseScratchDatabase replaces the database of an engine under examination with
// an empty one, in the staging directory's scratch folder, for a repair to fill.
func (e *Engine) UseScratchDatabase(in *Staging) (err error) {
	if err := e.closeDatabase(); err != nil {
		return err
	}
	options := &pebble.Options{FS: in.options.FS, DisableWAL: true, MemTableSize: maxUnitBytes, Logger: pebbleLogger{e}}
	// Pebble would retry a flush to a full disk for ever.
	options.EventListener = &pebble.EventListener{BackgroundError: e.options.Fatal}
	e.db, err = pebble.Open(in.directory.scratchPath(), options)
	return err
}

// PebblePath is the folder of Pebble's files.
func (e *Engine) PebblePath() string { return e.directory.pebblePath() }
