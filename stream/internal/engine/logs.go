package engine

import (
	"errors"
	"io/fs"
	"strings"
)

// KeptLogBytes is the most that write-ahead logs may take while they await reuse.
const KeptLogBytes = (memtableLimit + 1) * (maxUnitBytes + maxUnitBytes/2)

// ShrinkLogs gives back the disk that write-ahead logs take and do not need.
// That is what a huge commit has added to one, or, if disk is short, all of it.
// Only one goroutine at a time may call it.
func (e *Engine) ShrinkLogs(short bool) error {
	files, unit := e.directory.files, e.room.unit
	wasShort := files.frugal.Swap(short)
	if !short {
		if int64(e.db.Metrics().WAL.ObsoletePhysicalSize) <= (memtableLimit+1)*maxReusedLogBytes(unit) {
			return nil
		}
		return e.Flush() // which turns to the next of them
	}
	// A flush adds to the depth of level 0, so it is not repeated for a trickle of acks.
	if wasShort && e.room.unflushed.Load() < unit/8 {
		return nil
	}
	names, err := files.List(e.PebblePath())
	if err := errors.Join(err, e.Flush()); err != nil {
		return err
	}
	return e.removeOldLogs(names)
}

// removeOldLogs removes the logs among files that were listed before a flush,
// which has made them needless. Pebble keeps their names, and has no way to let go of them.
func (e *Engine) removeOldLogs(names []string) error {
	if e.options.NoWAL {
		return nil // Pebble then has one empty log, which it never leaves, and which a checkpoint opens.
	}
	files := e.directory.files
	e.checkpoints.mu.Lock() // one that began before the flush would still open them
	defer e.checkpoints.mu.Unlock()
	files.reusing.Lock()
	defer files.reusing.Unlock()
	for _, name := range names {
		if !strings.HasSuffix(name, logSuffix) {
			continue
		}
		if err := files.Remove(files.PathJoin(e.PebblePath(), name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}
