package engine

import (
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"slices"
	"strings"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/runnel/runnel/stream/internal/format"
)

// The entries that only the directory of a cluster's node has.
const (
	NodeFile      = "NODE"
	JournalFolder = "raft"
)

// LockFile is Pebble's name for the file that it locks.
const LockFile = "LOCK"

// maxNodeFileBytes is far more than a NODE file takes.
const maxNodeFileBytes = 64 << 10

var errNodeDirectory = errors.New(`it belongs to a node of a cluster: start it with --node and --cluster, or make it a single server's with "runnel cluster detach"`)

// IsNode reports whether the directory is that of a cluster's node.
func IsNode(options Options) bool {
	files := options.WithDefaults().FS
	return slices.ContainsFunc([]string{NodeFile, JournalFolder}, func(name string) bool {
		_, err := files.Stat(files.PathJoin(options.Dir, name))
		return err == nil
	})
}

// ReadNodeFile returns the line that a node's NODE file holds. A second line has its CRC.
func ReadNodeFile(options Options) (string, error) {
	files := options.WithDefaults().FS
	file, err := files.Open(files.PathJoin(options.Dir, NodeFile))
	if errors.Is(err, fs.ErrNotExist) {
		return "", fmt.Errorf("%w: it holds a raft log but no %s file", format.ErrDamaged, NodeFile)
	} else if err != nil {
		return "", err
	}
	text, err := io.ReadAll(io.LimitReader(file, maxNodeFileBytes))
	if err := errors.Join(err, file.Close()); err != nil {
		return "", err
	}
	line, _, _ := strings.Cut(string(text), "\n")
	if withChecksum(line) != string(text) {
		return "", fmt.Errorf("%w: the %s file fails its checksum", format.ErrDamaged, NodeFile)
	}
	return line, nil
}

func withChecksum(line string) string {
	return fmt.Sprintf("%s\n%08x\n", line, crc32.ChecksumIEEE([]byte(line)))
}

// Locked is a data directory that stays locked while engines are opened and
// closed in it, and while its database is replaced.
type Locked struct{ directory *directory }

// Lock locks a directory, or creates one that has no database. It changes
// nothing in one that exists. A node's damaged FORMAT file is left for Open to report.
func Lock(options Options) (*Locked, error) {
	d := newEngine(options).directory
	err := d.checkFormat(true)
	if err != nil && (!errors.Is(err, format.ErrDamaged) || !IsNode(options)) {
		return nil, err
	}
	if _, err := d.makeFolders(); err != nil {
		return nil, err
	}
	if err := d.acquire(); err != nil {
		return nil, err
	}
	return &Locked{d}, nil
}

// FS is the file system on which to open an engine in the directory.
func (l *Locked) FS() vfs.FS { return locklessFS{l.directory.fs} }

// DatabaseFiles lists the files of the database, if there is one.
func (l *Locked) DatabaseFiles() ([]string, error) {
	names, err := l.directory.fs.List(l.directory.pebblePath())
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return slices.DeleteFunc(names, func(name string) bool { return name == LockFile }), err
}

// RemoveDatabase durably removes the database, which must be closed, and leaves
// the directory as a new one.
func (l *Locked) RemoveDatabase() error {
	d := l.directory
	names, err := l.DatabaseFiles()
	if err != nil {
		return err
	}
	for _, name := range names {
		if err := d.fs.RemoveAll(d.fs.PathJoin(d.pebblePath(), name)); err != nil {
			return err
		}
	}
	if err := errors.Join(SyncFolder(d.fs, d.pebblePath()), d.fs.RemoveAll(d.fs.PathJoin(d.path, MarkerFile))); err != nil {
		return err
	}
	return d.writeFormat(format.Version)
}

// WriteNodeFile gives the NODE file a new line, atomically and durably.
func (l *Locked) WriteNodeFile(line string) error {
	return l.directory.replace(NodeFile, withChecksum(line))
}

// Close unlocks the directory.
func (l *Locked) Close() error { return l.directory.close() }
