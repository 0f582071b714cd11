package engine

import (
	"errors"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"golang.org/x/sys/windows"
)

const (
	renamePatience = 2 * time.Second
	renamePause    = 10 * time.Millisecond
)

// renameOver tries again for a while, because Windows refuses to replace a file
// that another program has open, as a virus scanner has each new one for a moment.
func renameOver(files vfs.FS, from, to string) error {
	deadline := time.Now().Add(renamePatience)
	for {
		err := files.Rename(from, to)
		inUse := errors.Is(err, windows.ERROR_ACCESS_DENIED) || errors.Is(err, windows.ERROR_SHARING_VIOLATION)
		if !inUse || time.Now().After(deadline) {
			return err
		}
		time.Sleep(renamePause)
	}
}
