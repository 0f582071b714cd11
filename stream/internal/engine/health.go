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
	return withoutStack(err)
}

// damageError is an error of Pebble's that shows damage, in one line.
type damageError struct{ cause error }

func (e damageError) Error() string {
	line, _, _ := strings.Cut(e.cause.Error(), "\n")
	return format.ErrDamaged.Error() + ": " + line
}

func (e damageError) Unwrap() []error { return []error{format.ErrDamaged, e.cause} }

func (e *Engine) reportDamage(damage error) {
	e.directory.files.checkBlocks.Store(true)
	first := e.changeHealth(func(h *Health) bool {
		if h.Damage != nil {
			return false
		}
		h.Damage = damage
		return true
	})
	// Damage that is found while opening is returned instead, and a cluster's node says for itself what follows.
	if first && !e.options.NoWAL && e.directory.files.armed.Load() {
		e.options.Logger.Error("found damaged data: publishing is blocked until the directory is repaired", "error", damage)
	}
}

// SetLowDisk sets Health.LowDisk, and logs a change. A single server passes on
// what MeasureDisk says, and a cluster whether a majority has room.
func (e *Engine) SetLowDisk(low bool) {
	changed := e.changeHealth(func(h *Health) bool {
		was := h.LowDisk
		h.LowDisk = low
		return was != low
	})
	free, limit := e.room.free.Load(), e.room.leastFree()
	if changed && low {
		e.options.Logger.Warn("free disk space is low: publishing is blocked", "free_bytes", free, "being_written_bytes", max(0, free-e.room.spare()), "limit_bytes", limit)
	} else if changed {
		e.options.Logger.Info("free disk space is back: publishing resumes", "free_bytes", free)
	}
}
