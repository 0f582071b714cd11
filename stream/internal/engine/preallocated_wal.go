package engine

import "github.com/cockroachdb/pebble/v2/vfs"

const (
	pageBytes = 4 << 10
	// maxPreallocatedBytes costs one slower fsync for every thousand or so small ones.
	maxPreallocatedBytes = 256 << 10
	// smallSyncBytes is the size up to which an fsync's time is mostly overhead.
	smallSyncBytes = 16 << 10
)

var zeroPage [pageBytes]byte

// preallocatedWAL is a write-ahead log that keeps zeros ahead of its end while it is
// synced in small steps. An fsync that overwrites need not go through the file
// system's journal, as one that extends a file must (BenchmarkSerialCommit).
// Pebble takes zeros for the end of a log, as it does the rest of a recycled file.
type preallocatedWAL struct {
	vfs.File
	// size is the file's, end the log's, and synced its end at the last fsync.
	size, end, synced int64
}

func newPreallocatedWAL(file vfs.File) (vfs.File, error) {
	info, err := file.Stat()
	if err != nil {
		return file, err
	}
	return &preallocatedWAL{File: file, size: info.Size()}, nil
}

func (w *preallocatedWAL) Write(data []byte) (int, error) {
	count, err := w.File.Write(data)
	w.end += int64(count)
	w.size = max(w.size, w.end)
	return count, err
}

func (w *preallocatedWAL) SyncData() error {
	step := w.end - w.synced
	w.synced = w.end
	if step <= smallSyncBytes && w.size < w.end+step {
		// A page at a time, or the kernel caches them as one large page, and every fsync pays for that.
		for wanted := w.end + min(w.end, maxPreallocatedBytes); w.size < wanted; {
			count, err := w.WriteAt(zeroPage[w.size%pageBytes:], w.size)
			w.size += int64(count)
			if err != nil {
				return err
			}
		}
	}
	return w.File.SyncData()
}
