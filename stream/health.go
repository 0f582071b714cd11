package stream

import (
	"context"
	"time"
)

// watchInterval is how often free space is read and the sync marker is written.
const watchInterval = 500 * time.Millisecond

// Health says whether the store should be given more messages. The store refuses
// them itself only when its volume is nearly full, with ErrNoRoom. Acks, trims
// and deletions always go on.
type Health struct {
	// Damage is the first damage found. It lasts until the directory is repaired.
	Damage error
	// LowDisk is set while free space is below the limit, or below what the
	// store keeps for its own work.
	LowDisk bool
}

// Writable reports whether all is well.
func (h Health) Writable() bool { return h.Damage == nil && !h.LowDisk }

// Health returns the store's health. It is cheap enough to ask for each message.
func (s *Store) Health() Health { return Health(s.engine.Health()) }

// WatchHealth calls wake after each change of health, until stop is called.
// Wake must not block or call the store.
func (s *Store) WatchHealth(wake func()) (stop func()) { return s.engine.WatchHealth(wake) }

func (s *Store) watchDisk(context.Context) error {
	s.engine.SetLowDisk(s.engine.MeasureDisk())
	return s.engine.MarkSynced(s.pipeline.synced.Load())
}
