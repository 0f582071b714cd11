package stream

import (
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"strings"

	"github.com/cockroachdb/pebble/v2/record"
)

const witnessLayout = "commit %d manifest %q %d previous %q %d"

// witness records, outside Pebble, how far its files are known to have been
// synced. Pebble takes damage to its log or manifest for a torn write, and
// silently opens an older state; being behind the witness gives that away.
type witness struct {
	commit Ticket
	// A new manifest is synced before Pebble turns to it, so a crash can leave
	// either the latest or the previous one in use.
	latest, previous syncedManifest
}

type syncedManifest struct {
	name  string
	bytes int64
}

func (w witness) encode() string {
	line := fmt.Sprintf(witnessLayout, w.commit, w.latest.name, w.latest.bytes, w.previous.name, w.previous.bytes)
	return fmt.Sprintf("%s\n%08x\n", line, crc32.ChecksumIEEE([]byte(line)))
}

// check makes sure that a database that ends at the commit holds all that was synced.
func (w witness) check(stored Ticket) error {
	if stored < w.commit {
		return fmt.Errorf("%w: commit %d was synced, but the write-ahead log ends at commit %d", ErrDamaged, w.commit, stored)
	}
	return nil
}

// readWitness loads the witness. A directory that has none has promised nothing.
func (d *directory) readWitness() error {
	text, err := d.read(witnessFile)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	var w witness
	line, _, _ := strings.Cut(text, "\n")
	_, err = fmt.Sscanf(line, witnessLayout, &w.commit, &w.latest.name, &w.latest.bytes, &w.previous.name, &w.previous.bytes)
	if err != nil || w.encode() != text {
		return fmt.Errorf("%w: the %s file fails its checksum", ErrDamaged, witnessFile)
	}
	d.witness = w
	return nil
}

func (d *directory) witnessCommit(commit Ticket) error {
	return d.updateWitness(func(w *witness) { w.commit = commit })
}

func (d *directory) witnessManifest(name string, syncedBytes int64) error {
	return d.updateWitness(func(w *witness) {
		if name != w.latest.name {
			w.previous = w.latest
		}
		w.latest = syncedManifest{name, syncedBytes}
	})
}

func (d *directory) updateWitness(change func(*witness)) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	changed := d.witness
	if change(&changed); changed == d.witness {
		return nil
	}
	if err := d.replace(witnessFile, changed.encode()); err != nil {
		return err
	}
	d.witness = changed
	return nil
}

// checkManifest reads the manifest in use through. Only what follows the
// witnessed bytes may be torn.
func (d *directory) checkManifest(path string) (err error) {
	name := d.fs.PathBase(path)
	if name == d.witness.previous.name && name != d.witness.latest.name {
		d.witness.latest = d.witness.previous // the later one was never used
	}
	if name != d.witness.latest.name {
		return fmt.Errorf("%w: the database uses %s, but %s was the last to be synced", ErrDamaged, name, d.witness.latest.name)
	}
	file, err := d.fs.Open(path)
	if err != nil {
		return fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	for reader := record.NewReader(file, 0); reader.Offset() < d.witness.latest.bytes; {
		good := reader.Offset()
		entry, err := reader.Next()
		if err == nil {
			_, err = io.Copy(io.Discard, entry)
		}
		if err != nil {
			return fmt.Errorf("%w: %s cannot be read past byte %d (%w)", ErrDamaged, name, good, err)
		}
	}
	return nil
}
