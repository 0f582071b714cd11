package stream

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2"
)

const (
	// watchInterval is how often free space is read and the witness is written.
	watchInterval = 500 * time.Millisecond

	defaultDiskFreeLimit = 1 << 30
	// smallVolumeShare is the fraction of a small volume that is kept free.
	smallVolumeShare = 10
)

// Health says whether the store should be given more messages. The store does
// not refuse them itself, so that acks, trims and deletions go on.
type Health struct {
	// Damage is the first damage found. It lasts until the directory is repaired.
	Damage error
	// LowDisk is set while free space is below the limit.
	LowDisk bool
}

// Writable reports whether all is well.
func (h Health) Writable() bool { return h.Damage == nil && !h.LowDisk }

type health struct {
	mu       sync.Mutex // orders changes
	current  atomic.Pointer[Health]
	watchers watchers

	freeBytes, freeLimit atomic.Int64
}

// Health returns the store's health. It is cheap enough to ask for each message.
func (s *Store) Health() Health {
	if current := s.health.current.Load(); current != nil {
		return *current
	}
	return Health{}
}

// WatchHealth calls wake after each change of health, until stop is called.
// Wake must not block or call the store.
func (s *Store) WatchHealth(wake func()) (stop func()) { return s.health.watchers.add(wake) }

func (s *Store) changeHealth(change func(*Health) bool) (changed bool) {
	s.health.mu.Lock()
	defer s.health.mu.Unlock()
	current := s.Health()
	if changed = change(&current); changed {
		s.health.current.Store(&current)
		s.health.watchers.wake()
	}
	return changed
}

// inspect passes an error on. If it shows damage, that is recorded, and the
// result wraps ErrDamaged.
func (s *Store) inspect(err error) error {
	if err == nil {
		return nil
	}
	if pebble.IsCorruptionError(err) && !errors.Is(err, ErrDamaged) {
		err = damageError{err}
	}
	if errors.Is(err, ErrDamaged) {
		s.reportDamage(err)
	}
	return err
}

// damageError is an error of Pebble's that shows damage, in one line.
type damageError struct{ cause error }

func (e damageError) Error() string   { return ErrDamaged.Error() + ": " + firstLine(e.cause.Error()) }
func (e damageError) Unwrap() []error { return []error{ErrDamaged, e.cause} }

func firstLine(text string) string {
	line, _, _ := strings.Cut(text, "\n")
	return line
}

func (s *Store) reportDamage(damage error) {
	first := s.changeHealth(func(h *Health) bool {
		if h.Damage != nil {
			return false
		}
		h.Damage = damage
		return true
	})
	// Damage that is found while opening is returned instead.
	if first && s.directory != nil && s.directory.files.armed.Load() {
		s.options.Logger.Error("found damaged data: publishing is blocked until the directory is repaired", "error", damage)
	}
}

func (s *Store) watchDisk(context.Context) error {
	s.checkFreeSpace()
	return s.directory.witnessCommit(Ticket(s.syncer.synced.Load()))
}

func (s *Store) checkFreeSpace() {
	usage, err := s.options.FS.GetDiskUsage(s.options.Dir)
	if err != nil {
		return // a file system that cannot tell is taken to have room
	}
	free, limit := int64(usage.AvailBytes), s.options.DiskFreeLimit
	if limit == 0 {
		limit = min(defaultDiskFreeLimit, int64(usage.TotalBytes/smallVolumeShare))
	}
	s.health.freeBytes.Store(free)
	s.health.freeLimit.Store(limit)
	low := free < limit
	changed := s.changeHealth(func(h *Health) bool {
		was := h.LowDisk
		h.LowDisk = low
		return was != low
	})
	if changed && low {
		s.options.Logger.Warn("free disk space is low: publishing is blocked", "free_bytes", free, "limit_bytes", limit)
	} else if changed {
		s.options.Logger.Info("free disk space is back: publishing resumes", "free_bytes", free)
	}
}
