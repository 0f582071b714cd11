package commit

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/runnel/runnel/stream/internal/engine"
)

// lazySyncDelay is how long an entry that nobody waits for may stay unsynced.
const lazySyncDelay = 100 * time.Millisecond

// Local is a single server's journal: Pebble's own write-ahead log. An entry is
// applied within Append, with no copy and no wait for the disk. One goroutine
// then syncs, and each fsync covers whatever was applied during the one before,
// so there is no timer to tune.
type Local struct {
	engine   *engine.Engine
	listener Listener
	applied  atomic.Uint64
	// synced belongs to whoever calls Sync.
	synced            uint64
	urgent, unhurried chan struct{}
}

// NewLocal returns a journal for an engine that has a write-ahead log.
func NewLocal(e *engine.Engine) *Local {
	return &Local{engine: e, urgent: make(chan struct{}, 1), unhurried: make(chan struct{}, 1)}
}

// Start implements Journal.
func (l *Local) Start(listener Listener) { l.listener = listener }

// Append implements Journal.
func (l *Local) Append(entry Entry) error {
	if err := l.engine.Apply(entry.Batch); err != nil {
		return err
	}
	l.listener.Applied(entry.Number)
	l.applied.Store(entry.Number)
	due := l.unhurried
	if entry.Urgent {
		due = l.urgent
	}
	select {
	case due <- struct{}{}:
	default:
	}
	return nil
}

// SyncUntilDone syncs entries as they are appended, until the context ends.
func (l *Local) SyncUntilDone(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-l.urgent:
		case <-l.unhurried:
			select {
			case <-ctx.Done():
			case <-l.urgent:
			case <-time.After(lazySyncDelay):
			}
		}
		if err := l.Sync(); err != nil {
			l.engine.Options().Fatal(err)
		}
	}
}

// Sync makes every entry so far durable. Call it only while SyncUntilDone is not running.
func (l *Local) Sync() error {
	target := l.applied.Load()
	if target == l.synced {
		return nil
	}
	start := time.Now()
	if err := l.engine.Sync(); err != nil {
		return err
	}
	l.engine.CountSync(time.Since(start))
	l.synced = target
	l.listener.Durable(target)
	return nil
}
