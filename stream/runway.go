package stream

import "github.com/cockroachdb/pebble/v2/vfs"

const (
	pageBytes = 4 << 10
	// maxRunwayBytes costs one slower fsync for every thousand or so small ones.
	maxRunwayBytes = 256 << 10
	// smallSyncBytes is the size up to which an fsync's time is mostly overhead.
	smallSyncBytes = 16 << 10
)

var zeroPage [pageBytes]byte

// runway is a write-ahead log that keeps zeros ahead of its end while it is
// synced in small steps. An fsync that overwrites need not go through the file
// system's journal, as one that extends a file must (BenchmarkSerialCommit).
// Pebble takes zeros for the end of a log, as it does the rest of a recycled file.
type runway struct {
	vfs.File
	// size is the file's, end the log's, and synced its end at the last fsync.
	size, end, synced int64
}

func newRunway(file vfs.File) (vfs.File, error) {
	info, err := file.Stat()
	if err != nil {
		return file, err
	}
	return &runway{File: file, size: info.Size()}, nil
}

func (r *runway) Write(data []byte) (int, error) {
	count, err := r.File.Write(data)
	r.end += int64(count)
	r.size = max(r.size, r.end)
	return count, err
}

func (r *runway) SyncData() error {
	step := r.end - r.synced
	if r.synced = r.end; step <= smallSyncBytes && r.size < r.end+step {
		// A page at a time, or the kernel caches them as one large page, and every fsync pays for that.
		for wanted := r.end + min(r.end, maxRunwayBytes); r.size < wanted; {
			count, err := r.WriteAt(zeroPage[r.size%pageBytes:], r.size)
			if r.size += int64(count); err != nil {
				return err
			}
		}
	}
	return r.File.SyncData()
}
