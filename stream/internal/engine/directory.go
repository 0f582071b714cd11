package engine

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"sync"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/runnel/runnel/stream/internal/format"
)

// The entries of a data directory.
const (
	FormatFile   = "FORMAT"
	MarkerFile   = "SYNCED"
	PebbleFolder = "pebble"
	// ScratchFolder holds the work of a backup or a repair, and is cleared at every start.
	ScratchFolder = "runnel-scratch"
	// newSuffix marks a file that is about to replace another.
	newSuffix = ".new"

	formatLayout = "runnel format %d\n"
)

var errUnnamedDirectory = errors.New("no directory was named")

// directory is a locked data directory, and its files that are not Pebble's.
type directory struct {
	fs    vfs.FS
	path  string
	lock  *pebble.Lock
	files *guardedFS

	mu     sync.Mutex
	marker syncMarker
}

func newDirectory(options Options, room *room) *directory {
	d := &directory{fs: options.FS, path: options.Dir}
	d.files = &guardedFS{FS: options.FS, directory: d, room: room, fatal: options.Fatal, held: heldTables{files: options.FS}}
	return d
}

func (d *directory) acquire() (err error) {
	d.lock, err = pebble.LockDirectory(d.pebblePath(), d.fs)
	if unwritable := new(fs.PathError); err == nil || errors.As(err, &unwritable) || errors.Is(err, fs.ErrPermission) {
		return err
	}
	return fmt.Errorf("it is in use by another process (%w)", err)
}

func (d *directory) pebblePath() string { return d.fs.PathJoin(d.path, PebbleFolder) }

func (d *directory) close() error { return d.lock.Close() }

func (d *directory) scratchPath() string { return d.fs.PathJoin(d.path, ScratchFolder) }

func (d *directory) clearScratch() error { return d.fs.RemoveAll(d.scratchPath()) }

func (d *directory) checkFormat(create bool) error {
	if d.path == "" {
		return errUnnamedDirectory
	}
	text, err := d.read(FormatFile)
	if err == nil {
		_, err = ParseVersion(text)
		return err
	} else if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if names, _ := d.fs.List(d.pebblePath()); len(names) > 0 {
		return fmt.Errorf("%w: it holds a database but no %s file", format.ErrDamaged, FormatFile)
	}
	if !create {
		return fmt.Errorf("it has no %s file, so it is not a Runnel data directory", FormatFile)
	}
	if _, err := d.makeFolders(); err != nil {
		return err
	}
	return d.writeFormat(format.Version)
}

// ParseVersion returns the version that a FORMAT file names, if this one reads it.
func ParseVersion(text string) (version int, err error) {
	if _, err := fmt.Sscanf(text, formatLayout, &version); err != nil || version < 1 {
		return 0, fmt.Errorf("%w: its %s file names no format", format.ErrDamaged, FormatFile)
	}
	if version > format.Version {
		return 0, fmt.Errorf("it is in format %d, and this version of Runnel reads up to %d: upgrade Runnel", version, format.Version)
	}
	return version, nil
}

// raiseFormat marks an older directory with the current format. It must precede
// any write to the database, so that no older server misreads that.
func (d *directory) raiseFormat() error {
	text, err := d.read(FormatFile)
	if err != nil {
		return err
	}
	version, err := ParseVersion(text)
	if err != nil || version == format.Version {
		return err
	}
	return d.writeFormat(format.Version)
}

func (d *directory) writeFormat(version int) error {
	return d.replace(FormatFile, fmt.Sprintf(formatLayout, version))
}

// makeFolders makes Pebble's folder, and returns the outermost one that it had to make.
func (d *directory) makeFolders() (made string, err error) {
	// Each folder must be synced in its parent, or power loss takes it whole. That
	// goes for the data directory even if somebody else has just made it.
	var parents []string
	for path := d.pebblePath(); path != d.fs.PathDir(path); path = d.fs.PathDir(path) {
		if _, err := d.fs.Stat(path); errors.Is(err, fs.ErrNotExist) {
			made = path
		} else if len(parents) > 1 {
			break
		}
		parents = append(parents, d.fs.PathDir(path))
	}
	if err := d.fs.MkdirAll(d.pebblePath(), 0o750); err != nil {
		return "", err
	}
	for _, parent := range parents {
		if err := SyncFolder(d.fs, parent); err != nil && !errors.Is(err, fs.ErrPermission) {
			return "", err
		}
	}
	return made, nil
}

func (d *directory) read(name string) (string, error) {
	file, err := d.fs.Open(d.fs.PathJoin(d.path, name))
	if err != nil {
		return "", err
	}
	text, err := ReadShort(file)
	return text, errors.Join(err, file.Close())
}

// ReadShort reads a text of a line or two.
func ReadShort(r io.Reader) (string, error) {
	const longest = 1 << 10
	text, err := io.ReadAll(io.LimitReader(r, longest))
	return string(text), err
}

// replace gives a file new contents, atomically and durably.
func (d *directory) replace(name, text string) error {
	path := d.fs.PathJoin(d.path, name)
	file, err := d.fs.Create(path+newSuffix, vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	_, err = file.Write([]byte(text))
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	if err := renameOver(d.fs, path+newSuffix, path); err != nil {
		return err
	}
	return SyncFolder(d.fs, d.path)
}

// SyncFolder makes the names in a folder durable.
func SyncFolder(files vfs.FS, path string) error {
	folder, err := files.OpenDir(path)
	if err != nil {
		return err
	}
	return errors.Join(folder.Sync(), folder.Close())
}

// manifestBytes is the size of the manifest, as of its last fsync.
func (d *directory) manifestBytes() int64 {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.marker.latest.bytes
}
