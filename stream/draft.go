package stream

import (
	"errors"
	"fmt"
	"io/fs"
)

// draft is a data directory that a restore or a repair is filling. It gets its
// FORMAT file last, so one that a crash cuts short never opens.
type draft struct {
	*directory
	// made is the outermost folder that did not exist, if there was one.
	made string
}

// newDraft locks a directory that is empty or absent.
func newDraft(options Options) (*draft, error) {
	if options.Dir == "" {
		return nil, errUnnamedDirectory
	}
	d := &draft{directory: newDirectory(options)}
	names, err := d.fs.List(d.path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for _, name := range names {
		if name != "lost+found" { // a new volume has that
			return nil, fmt.Errorf("it is not empty (it holds %s): name a new directory", name)
		}
	}
	if d.made, err = d.makeFolders(); err != nil {
		return nil, err
	}
	// If this fails, what is there is some other process's.
	return d, d.acquire()
}

// discard removes all that was written. The draft must be closed.
func (d *draft) discard() error {
	err := d.fs.RemoveAll(d.made)
	if d.made != d.pebblePath() {
		return err
	}
	for _, name := range []string{formatFile, formatFile + newSuffix, witnessFile, witnessFile + newSuffix, scratchFolder} {
		err = errors.Join(err, d.fs.RemoveAll(d.fs.PathJoin(d.path, name)))
	}
	return err
}
