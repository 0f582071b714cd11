package engine

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"

	"github.com/cockroachdb/pebble/v2"

	"github.com/runnel/runnel/stream/internal/format"
)

// checkBeforeWriting makes sure that the database holds all that was synced.
// It opens it read-only, because an ordinary open would discard the files that
// a damaged log or manifest no longer reaches.
func (e *Engine) checkBeforeWriting() (err error) {
	if err := e.openToRead(readOnly); err != nil || e.db == nil {
		return err
	}
	defer func() { err = errors.Join(err, e.closeDatabase()) }()
	stored, err := e.Counters()
	if err != nil {
		return err
	}
	if !e.options.NoWAL {
		if err := e.CheckReaches(stored.Commit); err != nil {
			return err
		}
	}
	if e.options.Check == nil {
		return nil
	}
	return cmp.Or(e.options.Check(e), e.Health().Damage)
}

// openToRead checks the files, and opens the database if there is one.
func (e *Engine) openToRead(mode access) error {
	exists, err := e.checkFiles()
	if err != nil || !exists {
		return err
	}
	// Pebble does not count a missing table or unreadable options as corruption.
	err = e.openPebble(mode)
	if err != nil && !errors.Is(err, format.ErrDamaged) && !errors.Is(err, fs.ErrPermission) {
		return damageError{err}
	}
	return err
}

// checkFiles checks the sync marker and the manifest, and reports whether there is a database.
func (e *Engine) checkFiles() (exists bool, err error) {
	d := e.directory
	if err := d.readMarker(); err != nil {
		return false, err
	}
	description, err := pebble.Peek(d.pebblePath(), d.fs)
	switch {
	case err != nil:
		return false, e.Inspect(err)
	case !description.Exists && d.marker.commit > 0:
		return false, fmt.Errorf("%w: the database is missing from %s", format.ErrDamaged, PebbleFolder)
	case d.marker.commit == 0:
		// Creation was cut short, or this is a backup: there is nothing to hold it to.
		// Pebble starts a new manifest only at its first flush, so a mark may come
		// before that, and must name this one.
		if description.Exists {
			d.marker.latest = syncedManifest{name: d.fs.PathBase(description.ManifestFilename)}
		}
		return description.Exists && description.FormatMajorVersion != pebble.FormatDefault, nil
	}
	return true, d.checkManifest(description.ManifestFilename)
}
