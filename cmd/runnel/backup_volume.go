package main

import (
	"fmt"
	"io"
	"os"

	"github.com/dustin/go-humanize"
)

// A backup's file may share a volume with the data directory, and a server stops at a write that
// fails. So a backup leaves keptFreeBytes, which is about what a server needs for its own
// work, or the fraction keptFreeShare of a small volume.
const (
	keptFreeBytes = 256 << 20
	keptFreeShare = 10
	// spaceCheckBytes is how much is written between two looks at the free space.
	spaceCheckBytes = 1 << 20
)

// volumeSpace is the size of a volume, and how much of it this user may still fill, in bytes.
type volumeSpace struct{ total, free uint64 }

// roomKeeper is a writer that fails before it fills its volume.
type roomKeeper struct {
	out     io.Writer
	measure func() (volumeSpace, error)
	// allowed is how much may be written before the next measurement.
	allowed int
}

// keepingRoom guards a regular file, and returns any other writer as it is.
func keepingRoom(w io.Writer) io.Writer {
	file, isFile := w.(*os.File)
	if !isFile {
		return w
	}
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return w
	}
	return &roomKeeper{out: file, measure: func() (volumeSpace, error) { return measureVolume(file) }}
}

func (k *roomKeeper) Write(data []byte) (int, error) {
	if len(data) > k.allowed {
		k.allowed = max(len(data), spaceCheckBytes)
		if err := k.checkRoom(uint64(k.allowed)); err != nil {
			k.allowed = 0
			return 0, err
		}
	}
	k.allowed -= len(data)
	return k.out.Write(data)
}

// checkRoom lets a write go ahead on a volume that cannot tell its size, as some network ones cannot.
func (k *roomKeeper) checkRoom(bytes uint64) error {
	space, err := k.measure()
	kept := min(keptFreeBytes, space.total/keptFreeShare)
	if err == nil && space.total > 0 && space.free < kept+bytes {
		return volumeFullError{kept}
	}
	return nil
}

type volumeFullError struct{ kept uint64 }

func (e volumeFullError) Error() string {
	return fmt.Sprintf("the backup would leave less than %s free on its volume, which a server there would need: write it to another volume", humanize.IBytes(e.kept))
}
