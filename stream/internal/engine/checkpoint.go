package engine

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/cockroachdb/pebble/v2/sstable"
)

type checkpointState struct {
	// mu keeps the scratch folder from being removed while a checkpoint is made in it.
	mu   sync.Mutex
	made int
}

// Checkpoint is the database at one moment. It takes no disk for its tables, which
// stay where they are, but space that the engine frees meanwhile comes back only
// after Remove. It stays usable when the engine is closed, until the directory is next opened.
type Checkpoint struct {
	// Names lists its files, in order.
	Names []string

	engine *Engine
	// folder holds all of them but the tables.
	folder string
}

// Checkpoint puts all that is applied in tables, and holds on to those.
func (e *Engine) Checkpoint() (*Checkpoint, error) {
	if err := e.Flush(); err != nil {
		return nil, err
	}
	c := &Checkpoint{engine: e}
	if err := c.take(); err != nil {
		return nil, errors.Join(err, c.Remove())
	}
	return c, nil
}

func (c *Checkpoint) take() error {
	e, files := c.engine, c.engine.directory.files
	e.checkpoints.mu.Lock()
	defer e.checkpoints.mu.Unlock()
	e.checkpoints.made++
	c.folder = files.PathJoin(e.directory.scratchPath(), strconv.Itoa(e.checkpoints.made))
	// Each checkpoint has a copy of the manifest, and there can be many at once.
	if !e.room.take(files.directory.manifestBytes(), compacting) {
		return ErrNoRoom
	}
	if err := e.db.Checkpoint(c.folder); err != nil {
		return e.Inspect(err)
	}
	var err error
	c.Names, err = files.List(c.folder)
	for _, path := range files.held.pathsOf(c.folder) {
		c.Names = append(c.Names, files.PathBase(path))
	}
	slices.Sort(c.Names)
	return err
}

// Path is where one of the checkpoint's files is.
func (c *Checkpoint) Path(name string) string {
	folder := c.folder
	if strings.HasSuffix(name, tableSuffix) {
		folder = c.engine.PebblePath()
	}
	return c.engine.options.FS.PathJoin(folder, name)
}

// Validate tests every checksum of one of the files, if that is a table. Damage
// where nobody reads would otherwise be found only when the copy is needed.
func (c *Checkpoint) Validate(name string) error {
	if !strings.HasSuffix(name, tableSuffix) {
		return nil
	}
	if err := withTable(c.engine.options.FS, c.Path(name), (*sstable.Reader).ValidateBlockChecksums); err != nil {
		return c.engine.Inspect(fmt.Errorf("%s: %w", name, err))
	}
	return nil
}

// Remove removes the checkpoint's files.
func (c *Checkpoint) Remove() error {
	e := c.engine
	err := errors.Join(e.directory.files.held.release(c.folder), e.options.FS.RemoveAll(c.folder))
	e.checkpoints.mu.Lock()
	defer e.checkpoints.mu.Unlock()
	_ = e.options.FS.Remove(e.directory.scratchPath()) // it stays while another checkpoint uses it
	return err
}
