package replica

import (
	"errors"
	"fmt"
	"io/fs"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/runnel/runnel/stream"
	"github.com/runnel/runnel/stream/internal/apply"
	"github.com/runnel/runnel/stream/internal/engine"
	"github.com/runnel/runnel/stream/internal/journal"
)

// incomingFolder holds a snapshot while it arrives, laid out as a data directory.
const incomingFolder = "incoming"

// founding is the entry that a new cluster's data stands for. As no log has an
// entry before it, every other node starts from a snapshot.
var founding = journal.Position{Index: 1, Term: 1}

// directory is a node's locked data directory.
type directory struct {
	locked *engine.Locked
	// options open an engine under that lock.
	options engine.Options
	fs      vfs.FS
	// saved is what the NODE file holds.
	saved *identity
}

func engineOptions(store stream.Options) engine.Options {
	return engine.Options{
		Dir: store.Dir, FS: store.FS, Logger: store.Logger, Fatal: store.Fatal,
		DiskFreeLimit: store.DiskFreeLimit, CacheBytes: store.CacheBytes, MaxOpenFiles: store.MaxOpenFiles, Compression: store.Compression,
		NoWAL: true,
	}.WithDefaults()
}

func lockDirectory(store stream.Options) (*directory, error) {
	options := engineOptions(store)
	locked, err := engine.Lock(options)
	if err != nil {
		return nil, err
	}
	options.FS = locked.FS()
	return &directory{locked: locked, options: options, fs: options.FS}, nil
}

func (d *directory) close() error { return d.locked.Close() }

func (d *directory) path(names ...string) string {
	return d.fs.PathJoin(append([]string{d.options.Dir}, names...)...)
}

func (d *directory) sync() error { return engine.SyncFolder(d.fs, d.options.Dir) }

func (d *directory) journalOptions() journal.Options {
	return journal.Options{FS: d.fs, Folder: d.path(engine.JournalFolder)}
}

func (d *directory) hasDatabase() (bool, error) {
	files, err := d.locked.DatabaseFiles()
	return len(files) > 0, err
}

// readIdentity returns nil for a directory that is empty, or a single server's.
func (d *directory) readIdentity() (*identity, error) {
	if !engine.IsNode(d.options) {
		return nil, nil
	}
	line, err := engine.ReadNodeFile(d.options)
	if err != nil {
		return nil, err
	}
	d.saved, err = decodeIdentity(line)
	return d.saved, err
}

func (d *directory) saveIdentity(id *identity) error {
	if id == d.saved {
		return nil
	}
	if err := d.locked.WriteNodeFile(id.encode()); err != nil {
		return err
	}
	d.saved = id
	return nil
}

// finishStep does what the identity says has begun, and returns what it then is.
func (d *directory) finishStep(id *identity) (*identity, error) {
	for id.Step != "" {
		var err error
		var next step
		switch id.Step {
		case stepFound:
			err = d.found(id.Members)
		case stepSetAside:
			next, err = stepEmpty, d.setAside()
		case stepEmpty:
			err = d.empty()
		case stepInstall:
			err = d.install(id.Snapshot)
		default:
			err = fmt.Errorf("its %s file names the unknown step %q", engine.NodeFile, id.Step)
		}
		if err != nil {
			return id, err
		}
		if err := d.saveIdentity(id.at(next)); err != nil {
			return id, err
		}
		id = d.saved
	}
	return id, nil
}

func (d *directory) found(members *membership) error {
	e, err := engine.Open(d.options)
	if err != nil {
		return err
	}
	if err := errors.Join(apply.Found(e, founding, members.encode()), e.Close()); err != nil {
		return err
	}
	return errors.Join(journal.Create(d.journalOptions(), founding), d.sync())
}

func (d *directory) empty() error {
	if err := d.locked.RemoveDatabase(); err != nil {
		return err
	}
	return errors.Join(journal.Create(d.journalOptions(), journal.Position{}), d.sync())
}

// takeIncoming replaces the database with the incoming one, which stays whole
// until the step is over.
func (d *directory) takeIncoming() error {
	if err := d.locked.RemoveDatabase(); err != nil {
		return err
	}
	return d.linkFiles(d.path(incomingFolder, engine.PebbleFolder), d.path(engine.PebbleFolder))
}

func (d *directory) install(snapshot journal.Position) error {
	if err := d.takeIncoming(); err != nil {
		return err
	}
	log, err := journal.Open(d.journalOptions())
	if err != nil {
		return err
	}
	err = log.Resume(0)
	if err == nil {
		err = log.Restart(snapshot)
	}
	return errors.Join(err, log.Close())
}

func (d *directory) removeIncoming() error { return d.fs.RemoveAll(d.path(incomingFolder)) }

// linkFiles durably gives a folder the files of another, if that exists, but for its lock.
func (d *directory) linkFiles(from, to string) error {
	names, err := d.fs.List(from)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	if err := d.fs.MkdirAll(to, 0o750); err != nil {
		return err
	}
	for _, name := range names {
		info, err := d.fs.Stat(d.fs.PathJoin(from, name))
		if err == nil && !info.IsDir() && name != engine.LockFile {
			err = vfs.LinkOrCopy(d.fs, d.fs.PathJoin(from, name), d.fs.PathJoin(to, name))
		}
		if err != nil {
			return err
		}
	}
	return engine.SyncFolder(d.fs, to)
}

// openData opens the log and the engine, and changes nothing if either is
// damaged or they do not fit. The log is not resumed.
func (d *directory) openData() (*engine.Engine, *journal.Journal, error) {
	log, err := journal.Open(d.journalOptions())
	if err != nil {
		return nil, nil, err
	}
	exists, err := d.hasDatabase()
	if err != nil {
		return nil, nil, err
	} else if !exists && log.Base().Index > 0 {
		return nil, nil, fmt.Errorf("%w: the database is missing from %s", stream.ErrDamaged, engine.PebbleFolder)
	}
	options := d.options
	options.Check = func(e *engine.Engine) error { return apply.CheckLog(e, log) }
	e, err := engine.Open(options)
	if err != nil {
		return nil, nil, err
	}
	// Any number but zero has the manifest checked at the next start.
	if err := errors.Join(apply.CheckLog(e, log), e.MarkSynced(1)); err != nil {
		return nil, nil, errors.Join(err, e.Close())
	}
	return e, log, nil
}
