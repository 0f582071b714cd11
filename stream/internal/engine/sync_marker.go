package engine

import (
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"strings"

	"github.com/cockroachdb/pebble/v2/record"

	"github.com/runnel/runnel/stream/internal/format"
)

const markerLayout = "commit %d manifest %q %d previous %q %d"

// syncMarker records, outside Pebble, how far its files are known to have been
// synced. Pebble takes damage to its log or manifest for a torn write, and
// silently opens an older state; being behind the marker gives that away.
type syncMarker struct {
	commit uint64
	// A new manifest is synced before Pebble turns to it, so a crash can leave
	// either the latest or the previous one in use.
	latest, previous syncedManifest
}

type syncedManifest struct {
	name  string
	bytes int64
}

func (m syncMarker) encode() string {
	line := fmt.Sprintf(markerLayout, m.commit, m.latest.name, m.latest.bytes, m.previous.name, m.previous.bytes)
	return fmt.Sprintf("%s\n%08x\n", line, crc32.ChecksumIEEE([]byte(line)))
}

// MarkSynced records that the commit, and all before it, are on disk.
func (e *Engine) MarkSynced(commit uint64) error {
	return e.directory.updateMarker(func(m *syncMarker) { m.commit = commit })
}

// MarkedSynced returns the last commit that was marked, by this process or an
// earlier one. It is zero if there is none.
func (e *Engine) MarkedSynced() uint64 {
	e.directory.mu.Lock()
	defer e.directory.mu.Unlock()
	return e.directory.marker.commit
}

// CheckReaches makes sure that a database that ends at the commit holds all that was synced.
func (e *Engine) CheckReaches(stored uint64) error {
	if marked := e.MarkedSynced(); stored < marked {
		return fmt.Errorf("%w: commit %d was synced, but the write-ahead log ends at commit %d", format.ErrDamaged, marked, stored)
	}
	return nil
}

// readMarker loads the marker. A directory that has none has promised nothing.
func (d *directory) readMarker() error {
	text, err := d.read(MarkerFile)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	var m syncMarker
	line, _, _ := strings.Cut(text, "\n")
	_, err = fmt.Sscanf(line, markerLayout, &m.commit, &m.latest.name, &m.latest.bytes, &m.previous.name, &m.previous.bytes)
	if err != nil || m.encode() != text {
		return fmt.Errorf("%w: the %s file fails its checksum", format.ErrDamaged, MarkerFile)
	}
	d.marker = m
	return nil
}

func (d *directory) markManifest(name string, syncedBytes int64) error {
	return d.updateMarker(func(m *syncMarker) {
		if name != m.latest.name {
			m.previous = m.latest
		}
		m.latest = syncedManifest{name, syncedBytes}
	})
}

func (d *directory) updateMarker(change func(*syncMarker)) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	changed := d.marker
	change(&changed)
	if changed == d.marker {
		return nil
	}
	if err := d.replace(MarkerFile, changed.encode()); err != nil {
		return err
	}
	d.marker = changed
	return nil
}

// checkManifest reads the manifest in use through. Only what follows the
// marked bytes may be torn.
func (d *directory) checkManifest(path string) (err error) {
	name := d.fs.PathBase(path)
	if name == d.marker.previous.name && name != d.marker.latest.name {
		d.marker.latest = d.marker.previous // the later one was never used
	}
	if name != d.marker.latest.name {
		return fmt.Errorf("%w: the database uses %s, but %s was the last to be synced", format.ErrDamaged, name, d.marker.latest.name)
	}
	file, err := d.fs.Open(path)
	if err != nil {
		return fmt.Errorf("%w: %w", format.ErrDamaged, err)
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	for reader := record.NewReader(file, 0); reader.Offset() < d.marker.latest.bytes; {
		good := reader.Offset()
		entry, err := reader.Next()
		if err == nil {
			_, err = io.Copy(io.Discard, entry)
		}
		if err != nil {
			return fmt.Errorf("%w: %s cannot be read past byte %d (%w)", format.ErrDamaged, name, good, err)
		}
	}
	return nil
}
