package engine

import (
	"fmt"
	"strings"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// maxReusedLogBytes is the largest write-ahead log worth reusing. Pebble would keep any, at its full size.
const maxReusedLogBytes = memtableBytes + memtableBytes/2

// guardedFS is the file system that Pebble sees. It ends the process at the
// first failed write or fsync, since a second fsync may succeed without the
// lost pages, and it makes the manifest safe against power loss and damage.
type guardedFS struct {
	vfs.FS
	directory *directory
	fatal     func(error)
	// armed is set once the engine is open. Until then failures are returned.
	armed atomic.Bool
	// written counts the bytes written to the live database.
	written atomic.Int64
}

func (g *guardedFS) Unwrap() vfs.FS { return g.FS }

// GetDiskUsage understates the free space. Pebble uses that only to pace
// deletions, which is off, and to bound the widening of compactions, for which
// it has no option (BenchmarkFullServer).
func (*guardedFS) GetDiskUsage(string) (vfs.DiskUsage, error) {
	return vfs.DiskUsage{AvailBytes: 2 * compactions * wideningBytes}, nil
}

func (g *guardedFS) Create(path string, category vfs.DiskWriteCategory) (vfs.File, error) {
	file, err := g.FS.Create(path, category)
	return g.guard(path, file, err)
}

func (g *guardedFS) ReuseForWrite(oldPath, path string, category vfs.DiskWriteCategory) (vfs.File, error) {
	if info, err := g.Stat(oldPath); err == nil && info.Size() > maxReusedLogBytes {
		if err := g.Remove(oldPath); err != nil {
			return g.guard(path, nil, err)
		}
		return g.Create(path, category)
	}
	file, err := g.FS.ReuseForWrite(oldPath, path, category)
	return g.guard(path, file, err)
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

func (g *guardedFS) guard(path string, file vfs.File, err error) (vfs.File, error) {
	if !g.owns(path) {
		return file, err
	}
	name := g.PathBase(path)
	manifest := strings.HasPrefix(name, "MANIFEST-")
	if err == nil && manifest {
		// Pebble may point to a new manifest before its name is durable.
		err = SyncFolder(g.FS, g.directory.pebblePath())
	}
	if err == nil && strings.HasSuffix(name, ".log") {
		file, err = newPreallocatedWAL(file)
	}
	if err == nil && strings.HasSuffix(name, ".sst") {
		file = newAlignedFile(file)
	}
	if err != nil {
		return nil, g.check("creating", name, err)
	}
	return &guardedFile{File: file, fs: g, name: name, manifest: manifest}, nil
}

func (g *guardedFS) check(action, name string, err error) error {
	if err != nil && g.armed.Load() {
		g.fatal(fmt.Errorf("%s %s: %w", action, name, err))
	}
	return err
}

type guardedFile struct {
	vfs.File
	fs       *guardedFS
	name     string
	manifest bool
	written  int64
}

func (f *guardedFile) Write(data []byte) (int, error) {
	count, err := f.File.Write(data)
	f.written += int64(count)
	f.fs.written.Add(int64(count))
	return count, f.fs.check("writing", f.name, err)
}

func (f *guardedFile) Sync() error     { return f.synced(f.File.Sync()) }
func (f *guardedFile) SyncData() error { return f.synced(f.File.SyncData()) }

func (f *guardedFile) SyncTo(length int64) (fullSync bool, err error) {
	fullSync, err = f.File.SyncTo(length)
	return fullSync, f.fs.check("syncing", f.name, err)
}

func (f *guardedFile) synced(err error) error {
	if err == nil && f.manifest {
		// Pebble deletes what a manifest entry replaces only after this returns.
		err = f.fs.directory.markManifest(f.name, f.written)
	}
	return f.fs.check("syncing", f.name, err)
}
