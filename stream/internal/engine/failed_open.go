package engine

import (
	"errors"
	"sync"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// opening gets an error out of pebble.Open, which retries a failed flush without
// pause, and cannot be told to stop. From the first failure on, Pebble's writes
// seem to succeed and reach nothing. It then finishes, and is closed unused. That
// leaves the directory as a crash at the failure would have.
type opening struct {
	failure atomic.Pointer[error]

	mu sync.Mutex
	// unlisted are the new tables that no manifest can name yet.
	unlisted []string
}

func (o *opening) failed() bool { return o.failure.Load() != nil }

func (o *opening) noteFailure(err error) { o.failure.CompareAndSwap(nil, &err) }

func (o *opening) noteTable(path string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.unlisted = append(o.unlisted, path)
}

func (o *opening) noteManifestWrite() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.unlisted = nil
}

// cleanUp returns the failure, and gives back the disk that the attempt took. Pebble must be closed.
func (o *opening) cleanUp(files vfs.FS) error {
	err := *o.failure.Load()
	for _, path := range o.unlisted {
		err = errors.Join(err, files.Remove(path))
	}
	return err
}

// discardingFile is a file that keeps nothing.
type discardingFile struct{ vfs.File }

func newDiscardingFile() (vfs.File, error) {
	file, err := vfs.NewMem().Create("discarded", vfs.WriteCategoryUnspecified)
	return discardingFile{file}, err
}

func (discardingFile) Write(data []byte) (int, error) { return len(data), nil }
