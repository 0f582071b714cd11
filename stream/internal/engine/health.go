package engine

import (
	"errors"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"

	"github.com/runnel/runnel/stream/internal/format"
	"github.com/runnel/runnel/stream/internal/watch"
)

const (
	defaultDiskFreeLimit = 1 << 30
	// smallVolumeShare is the fraction of a small volume that is kept free.
	smallVolumeShare = 10
)

// Health says whether the engine should be given more messages. It has the
// fields of stream.Health, so that it converts to that.
type Health struct {
	// Damage is the first damage found. It lasts until the directory is repaired.
	Damage error
	// LowDisk is what SetLowDisk was last told.
	LowDisk bool
}

type healthState struct {
	mu       sync.Mutex // orders changes
	current  atomic.Pointer[Health]
	watchers watch.List

	freeBytes, freeLimit atomic.Int64
}

// Health returns the engine's health. It is cheap enough to ask for each message.
func (e *Engine) Health() Health {
	if current := e.health.current.Load(); current != nil {
		return *current
	}
	return Health{}
}

// WatchHealth calls wake after each change of health, until stop is called.
// Wake must not block, or call the engine but for Health.
func (e *Engine) WatchHealth(wake func()) (stop func()) { return e.health.watchers.Add(wake) }

func (e *Engine) changeHealth(change func(*Health) bool) (changed bool) {
	e.health.mu.Lock()
	defer e.health.mu.Unlock()
	current := e.Health()
	changed = change(&current)
	if changed {
		e.health.current.Store(&current)
		e.health.watchers.Wake()
	}
	return changed
}

// Inspect passes an error on. If it shows damage, that is recorded, and the
// result wraps format.ErrDamaged.
func (e *Engine) Inspect(err error) error {
	if err == nil {
		return nil
	}
	if pebble.IsCorruptionError(err) && !errors.Is(err, format.ErrDamaged) {
		err = damageError{err}
	}
	if errors.Is(err, format.ErrDamaged) {
		e.reportDamage(err)
	}
	return err
}

// damageError is an error of Pebble's that shows damage, in one line.
type damageError struct{ cause error }

func (e damageError) Error() string {
	line, _, _ := strings.Cut(e.cause.Error(), "\n")
	return format.ErrDamaged.Error() + ": " + line
}

func (e damageError) Unwrap() []error { return []error{format.ErrDamaged, e.cause} }

func (e *Engine) reportDamage(damage error) {
	first := e.changeHealth(func(h *Health) bool {
		if h.Damage != nil {
			return false
		}
		h.Damage = damage
		return true
	})
	// Damage that is found while opening is returned instead.
	if first && e.directory.files.armed.Load() {
		e.options.Logger.Error("found damaged data: publishing is blocked until the directory is repaired", "error", damage)
	}
}

// MeasureDisk reads the volume's free space, and reports whether it is below the
// limit. While the file system cannot tell, the last reading stands.
func (e *Engine) MeasureDisk() (low bool) {
	usage, err := e.options.FS.GetDiskUsage(e.options.Dir)
	if err == nil {
		limit := e.options.DiskFreeLimit
		if limit == 0 {
			limit = min(defaultDiskFreeLimit, int64(usage.TotalBytes/smallVolumeShare))
		}
		e.health.freeBytes.Store(int64(usage.AvailBytes))
		e.health.freeLimit.Store(limit)
	}
	return e.health.freeBytes.Load() < e.health.freeLimit.Load()
}

// SetLowDisk sets Health.LowDisk, and logs a change. A single server passes on
// what MeasureDisk says, and a cluster whether a majority has room.
func (e *Engine) SetLowDisk(low bool) {
	changed := e.changeHealth(func(h *Health) bool {
		was := h.LowDisk
		h.LowDisk = low
		return was != low
	})
	free, limit := e.health.freeBytes.Load(), e.health.freeLimit.Load()
	if changed && low {
		e.options.Logger.Warn("free disk space is low: publishing is blocked", "free_bytes", free, "limit_bytes", limit)
	} else if changed {
		e.options.Logger.Info("free disk space is back: publishing resumes", "free_bytes", free)
	}
}
