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

// Checkpoint is the database at one moment, as links to its files. Space that
// the engine frees meanwhile comes back only after Remove. It stays usable when
// the engine is closed, until the directory is next opened.
type Checkpoint struct {
	// Folder holds the files that Names lists, in order.
	Folder string
	Names  []string

	engine *Engine
}

// Checkpoint puts all that is applied in tables, and links those into the scratch folder.
func (e *Engine) Checkpoint() (*Checkpoint, error) {
	if err := e.db.Flush(); err != nil {
		return nil, err
	}
	c := &Checkpoint{engine: e}
	if err := c.link(); err != nil {
		return nil, errors.Join(err, c.Remove())
	}
	return c, nil
}

func (c *Checkpoint) link() error {
	e, files := c.engine, c.engine.options.FS
	e.checkpoints.mu.Lock()
	defer e.checkpoints.mu.Unlock()
	e.checkpoints.made++
	c.Folder = files.PathJoin(e.directory.scratchPath(), strconv.Itoa(e.checkpoints.made))
	if err := e.db.Checkpoint(c.Folder); err != nil {
		return e.Inspect(err)
	}
	names, err := files.List(c.Folder)
	// The tables hold all that is promised, whereas a write-ahead log that was
	// copied while it was written can look damaged.
	c.Names = slices.DeleteFunc(names, func(name string) bool { return strings.HasSuffix(name, ".log") })
	slices.Sort(c.Names)
	return err
}

// Path is where one of the checkpoint's files is.
func (c *Checkpoint) Path(name string) string { return c.engine.options.FS.PathJoin(c.Folder, name) }

// Validate tests every checksum of one of the files, if that is a table. Damage
// where nobody reads would otherwise be found only when the copy is needed.
func (c *Checkpoint) Validate(name string) error {
	if !strings.HasSuffix(name, ".sst") {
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
	err := e.options.FS.RemoveAll(c.Folder)
	e.checkpoints.mu.Lock()
	defer e.checkpoints.mu.Unlock()
	_ = e.options.FS.Remove(e.directory.scratchPath()) // it stays while another checkpoint uses it
	return err
}
