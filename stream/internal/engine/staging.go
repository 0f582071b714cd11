package engine

import (
	"errors"
	"fmt"
	"io"
	"io/fs"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// Staging is a data directory that a restore or a repair is filling. It gets
// its FORMAT file last, so one that a crash cuts short never opens.
type Staging struct {
	*Engine
	// made is the outermost folder that did not exist, if there was one.
	made string
}

// Stage locks a directory that is empty or absent. Fill it with AddFile, or
// through the engine after CreateDatabase.
func Stage(options Options) (*Staging, error) {
	if options.Dir == "" {
		return nil, errUnnamedDirectory
	}
	e := newEngine(options)
	d := e.directory
	names, err := d.fs.List(d.path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for _, name := range names {
		if name != "lost+found" { // a new volume has that
			return nil, fmt.Errorf("it is not empty (it holds %s): name a new directory", name)
		}
	}
	made, err := d.makeFolders()
	if err != nil {
		return nil, err
	}
	// If this fails, what is there is some other process's.
	if err := d.acquire(); err != nil {
		return nil, err
	}
	return &Staging{Engine: e, made: made}, nil
}

// CreateDatabase opens an empty database in the directory.
func (s *Staging) CreateDatabase() error { return s.openToWrite() }

// AddFile stores one of the files of a checkpoint.
func (s *Staging) AddFile(name string, contents io.Reader) error {
	d := s.directory
	file, err := d.fs.Create(d.fs.PathJoin(d.pebblePath(), name), vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, contents)
	return errors.Join(err, file.Sync(), file.Close())
}

// Finish makes the directory one that opens, in that version of the format.
func (s *Staging) Finish(version int) error {
	d := s.directory
	if err := d.clearScratch(); err != nil {
		return err
	}
	if err := SyncFolder(d.fs, d.pebblePath()); err != nil {
		return err
	}
	return d.writeFormat(version)
}

// Discard removes all that was written. The engine must be closed.
func (s *Staging) Discard() error {
	d := s.directory
	err := d.fs.RemoveAll(s.made)
	if s.made != d.pebblePath() {
		return err
	}
	for _, name := range []string{FormatFile, FormatFile + newSuffix, MarkerFile, MarkerFile + newSuffix, ScratchFolder} {
		err = errors.Join(err, d.fs.RemoveAll(d.fs.PathJoin(d.path, name)))
	}
	return err
}
