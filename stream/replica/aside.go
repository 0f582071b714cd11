package replica

import (
	"errors"
	"log/slog"

	"github.com/runnel/runnel/stream/internal/engine"
)

const (
	// asideFolder holds the last data that was found damaged, laid out as a data directory.
	asideFolder = "damaged"
	// maxAsideUnits of it may stay once the node has healed. That fits the bound on a directory at rest.
	maxAsideUnits = 4
)

// asideParts are the folders of a data directory whose files are set aside.
var asideParts = []string{engine.PebbleFolder, engine.JournalFolder, "."}

// setAside links the data into a folder of its own, where verify can read it.
func (d *directory) setAside() error {
	if err := d.removeAside(); err != nil {
		return err
	}
	for _, folder := range asideParts {
		if err := d.linkFiles(d.path(folder), d.path(asideFolder, folder)); err != nil {
			return err
		}
	}
	return d.sync()
}

func (d *directory) removeAside() error { return d.fs.RemoveAll(d.path(asideFolder)) }

// asideBytes passes over what it cannot read, since the folder may be deleted at any time.
func (d *directory) asideBytes() (total int64) {
	for _, folder := range asideParts {
		names, _ := d.fs.List(d.path(asideFolder, folder))
		for _, name := range names {
			if info, err := d.fs.Stat(d.path(asideFolder, folder, name)); err == nil {
				total += info.Size()
			}
		}
	}
	return total
}

// limitAside deletes what was set aside if that is much, once this node has a whole copy in its place.
func (c *core) limitAside() {
	c.mu.Lock()
	healed := c.await(c.ctx, func() bool { return c.members.get(c.id).Voter })
	c.mu.Unlock()
	bytes := c.node.directory.asideBytes()
	if !healed || bytes <= maxAsideUnits*c.engine.UnitBytes() {
		return
	}
	c.logger.Info("deleting the damaged data, since this node has a sound copy again", "bytes", bytes)
	c.deleteAside()
}

// makeRoomAfter deletes what was set aside if a snapshot failed for lack of
// room, so that the next may fit. The caller does not hold mu.
func (c *core) makeRoomAfter(failure error) {
	if !errors.Is(failure, errSnapshotTooLarge) {
		return
	}
	bytes := c.node.directory.asideBytes()
	if bytes == 0 {
		return
	}
	c.node.complain(slog.LevelWarn, "deleting the data that was set aside, to make room for a snapshot", "bytes", bytes)
	c.deleteAside()
}

func (c *core) deleteAside() {
	if err := c.node.directory.removeAside(); err != nil {
		c.node.complain(slog.LevelError, "cannot delete the damaged data", "error", err)
	}
}
