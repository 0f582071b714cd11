package engine

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// How Pebble names its files, and labels those that compactions write.
const (
	logSuffix          = ".log"
	tableSuffix        = ".sst"
	manifestPrefix     = "MANIFEST-"
	compactionCategory = "pebble-compaction"
)

// guardedFS is the file system that Pebble sees. It ends the process at the
// first failed write or fsync, since a second fsync may succeed without the
// lost pages. It makes the manifest safe against power loss and damage, and
// keeps compactions and checkpoints from filling the volume.
type guardedFS struct {
	vfs.FS
	directory *directory
	room      *room
	fatal     func(error)
	// armed is set once the engine is open. Until then a failure goes to opening.
	armed   atomic.Bool
	opening opening
	// written counts the bytes written to the live database.
	written atomic.Int64
	// checkBlocks turns on the tests of checkedTable.
	checkBlocks atomic.Bool
	held        heldTables

	// frugal keeps write-ahead logs from taking more disk than they have filled.
	frugal atomic.Bool
	// reusing is held to reuse an old log, or to remove one that Pebble means to reuse.
	reusing sync.Mutex
	// replacing counts the scrubs during which no log may be reused.
	replacing atomic.Int64
}

func (g *guardedFS) Unwrap() vfs.FS { return g.FS }

// GetDiskUsage understates the free space. Pebble uses that only to pace
// deletions, which is off, and to bound the widening of compactions, for which
// it has no option (BenchmarkFullServer).
func (g *guardedFS) GetDiskUsage(string) (vfs.DiskUsage, error) {
	return vfs.DiskUsage{AvailBytes: uint64(2 * compactions * wideningBytes(g.room.unit))}, nil
}

func (g *guardedFS) Open(path string, options ...vfs.OpenOption) (vfs.File, error) {
	file, err := g.FS.Open(path, options...)
	if err != nil || !strings.HasSuffix(path, tableSuffix) {
		return file, err
	}
	return checkedTable{file, &g.checkBlocks}, nil
}

func (g *guardedFS) Create(path string, category vfs.DiskWriteCategory) (vfs.File, error) {
	// A checkpoint needs no log, as it follows a flush.
	if g.opening.failed() || !g.owns(path) && strings.HasSuffix(path, logSuffix) {
		return newDiscardingFile()
	}
	file, err := g.FS.Create(path, category)
	return g.guard(path, category, file, err)
}

// maxReusedLogBytes is the largest write-ahead log worth reusing. Pebble would keep any, at its full size.
func maxReusedLogBytes(unit int64) int64 { return unit + unit/2 }

func (g *guardedFS) ReuseForWrite(oldPath, path string, category vfs.DiskWriteCategory) (vfs.File, error) {
	g.reusing.Lock()
	defer g.reusing.Unlock()
	info, err := g.Stat(oldPath)
	if err == nil && info.Size() <= maxReusedLogBytes(g.room.unit) && !g.frugal.Load() && g.replacing.Load() == 0 && !g.opening.failed() {
		file, err := g.FS.ReuseForWrite(oldPath, path, category)
		return g.guard(path, category, file, err)
	}
	if err := g.Remove(oldPath); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return g.guard(path, category, nil, err)
	}
	return g.Create(path, category)
}

// Link is called only for the tables of a checkpoint, which are held instead.
func (g *guardedFS) Link(path, inCheckpoint string) error {
	g.held.hold(g.PathDir(inCheckpoint), path)
	return nil
}

func (g *guardedFS) Remove(path string) error {
	if g.opening.failed() || g.held.putOffRemoval(path) {
		return nil
	}
	return g.FS.Remove(path)
}

func (g *guardedFS) Rename(oldPath, path string) error {
	if g.opening.failed() {
		return nil
	}
	return g.FS.Rename(oldPath, path)
}

func (g *guardedFS) OpenDir(path string) (vfs.File, error) {
	folder, err := g.FS.OpenDir(path)
	if err != nil || !g.owns(g.PathJoin(path, "entry")) {
		return folder, err
	}
	return &guardedFile{File: folder, fs: g, name: PebbleFolder}, nil
}

// owns reports whether the file is part of the live database, unlike a backup's.
func (g *guardedFS) owns(path string) bool { return g.PathDir(path) == g.directory.pebblePath() }

func (g *guardedFS) guard(path string, category vfs.DiskWriteCategory, file vfs.File, err error) (vfs.File, error) {
	if !g.owns(path) {
		return file, err
	}
	name := g.PathBase(path)
	if err != nil {
		g.noteFailure("creating", name, err)
		return newDiscardingFile()
	}
	guarded := &guardedFile{File: file, fs: g, name: name, compaction: category == compactionCategory}
	switch {
	case strings.HasPrefix(name, manifestPrefix):
		guarded.manifest = true
		// Pebble may point to a new manifest before its name is durable.
		err = SyncFolder(g.FS, g.directory.pebblePath())
	case strings.HasSuffix(name, logSuffix):
		guarded.File, err = newPreallocatedWAL(file)
	case strings.HasSuffix(name, tableSuffix):
		guarded.File = newAlignedFile(file)
		if !g.armed.Load() {
			g.opening.noteTable(path)
		}
	}
	g.noteFailure("creating", name, err)
	return guarded, nil
}

// noteFailure deals with an error, if there is one, so that Pebble never sees it.
func (g *guardedFS) noteFailure(action, name string, err error) {
	if err == nil {
		return
	}
	err = fmt.Errorf("%s %s: %w", action, name, err)
	if g.armed.Load() {
		g.fatal(err)
	}
	g.opening.noteFailure(err)
}

type guardedFile struct {
	vfs.File
	fs                   *guardedFS
	name                 string
	manifest, compaction bool
	written              int64
}

func (f *guardedFile) Write(data []byte) (int, error) {
	if f.fs.opening.failed() {
		return len(data), nil
	}
	// Pebble drops what a failed compaction has written, and keeps its inputs.
	if f.compaction && !f.fs.room.take(int64(len(data)), f.purpose()) {
		return 0, ErrNoRoom
	}
	if f.manifest {
		f.fs.opening.noteManifestWrite()
	}
	count, err := f.File.Write(data)
	f.written += int64(count)
	f.fs.written.Add(int64(count))
	f.fs.noteFailure("writing", f.name, err)
	return len(data), nil
}

func (f *guardedFile) purpose() Purpose {
	if f.written < f.fs.room.unit/4 {
		return compactingLittle
	}
	return compacting
}

func (f *guardedFile) Preallocate(offset, length int64) error {
	if f.fs.frugal.Load() || f.fs.opening.failed() || !f.fs.room.take(length, Adding) {
		return nil
	}
	return f.File.Preallocate(offset, length)
}

func (f *guardedFile) Sync() error     { return f.sync(f.File.Sync) }
func (f *guardedFile) SyncData() error { return f.sync(f.File.SyncData) }

func (f *guardedFile) SyncTo(length int64) (fullSync bool, _ error) {
	fullSync, err := f.File.SyncTo(length)
	f.fs.noteFailure("syncing", f.name, err)
	return fullSync, nil
}

func (f *guardedFile) sync(syncFile func() error) error {
	if f.fs.opening.failed() {
		return nil
	}
	err := syncFile()
	if err == nil && f.manifest {
		// Pebble deletes what a manifest entry replaces only after this returns.
		err = f.fs.directory.markManifest(f.name, f.written)
	}
	f.fs.noteFailure("syncing", f.name, err)
	return nil
}

func (f *guardedFile) Close() error {
	err := f.File.Close()
	if f.fs.opening.failed() {
		return nil
	}
	return err
}
