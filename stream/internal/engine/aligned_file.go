package engine

import (
	"bufio"
	"errors"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// tableWriteBytes is a multiple of any page size.
const tableWriteBytes = 64 << 10

// alignedFile writes a table in whole, aligned pieces. Pebble makes two uneven
// writes for each chunk, which costs the kernel more to cache, and to read back
// (the system time of runnel bench's publish and replay workloads).
type alignedFile struct {
	vfs.File
	buffer *bufio.Writer
}

func newAlignedFile(file vfs.File) vfs.File {
	return &alignedFile{file, bufio.NewWriterSize(file, tableWriteBytes)}
}

func (t *alignedFile) Write(data []byte) (count int, err error) {
	// A bufio.Writer would pass a long write straight on.
	for count < len(data) && err == nil {
		var written int
		written, err = t.buffer.Write(data[count:min(len(data), count+tableWriteBytes)])
		count += written
	}
	return count, err
}

func (t *alignedFile) Sync() error     { return errors.Join(t.buffer.Flush(), t.File.Sync()) }
func (t *alignedFile) SyncData() error { return errors.Join(t.buffer.Flush(), t.File.SyncData()) }
func (t *alignedFile) Close() error    { return errors.Join(t.buffer.Flush(), t.File.Close()) }

func (t *alignedFile) SyncTo(length int64) (fullSync bool, err error) {
	fullSync, err = t.File.SyncTo(length - int64(t.buffer.Buffered()))
	return fullSync && t.buffer.Buffered() == 0, err
}
