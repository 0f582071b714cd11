package stream

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/runnel/runnel/stream/internal/format"
)

// lazySyncDelay is how long a write that nobody waits for may stay unsynced.
const lazySyncDelay = 100 * time.Millisecond

// Ticket stands for a commit and all before it. Later commits have higher
// tickets. The zero Ticket is always synced.
type Ticket uint64

// syncer holds the two watermarks. A write is applied by its own caller, which
// never waits for the disk. One goroutine then syncs, and each fsync covers
// whatever was applied during the one before, so there is no timer to tune.
type syncer struct {
	synced    atomic.Uint64
	urgent    chan struct{}
	unhurried chan struct{}
	mu        sync.Mutex
	applied   Ticket
	invisible []pendingVisibility // in ticket order
	waiters   []waiter
}

// pendingVisibility is appended messages that readers may see once a ticket is synced.
type pendingVisibility struct {
	ticket Ticket
	log    *Log
	tally  format.Tally
}

type waiter struct {
	ticket Ticket
	wake   func()
}

func (y *syncer) init() {
	y.urgent = make(chan struct{}, 1)
	y.unhurried = make(chan struct{}, 1)
}

func signal(channel chan<- struct{}) {
	select {
	case channel <- struct{}{}:
	default:
	}
}

// advance moves the applied watermark over a write.
func (y *syncer) advance(w *write) {
	y.mu.Lock()
	y.applied = Ticket(w.counters.Commit)
	for _, change := range w.changes {
		if !change.log.options.Async {
			y.invisible = append(y.invisible, pendingVisibility{y.applied, change.log, change.head.Tally})
		}
	}
	y.mu.Unlock()
	if w.urgent {
		signal(y.urgent)
	} else {
		signal(y.unhurried)
	}
}

func (s *Store) syncLoop(ctx context.Context) {
	y := &s.syncer
	for {
		select {
		case <-ctx.Done():
			return
		case <-y.urgent:
		case <-y.unhurried:
			select {
			case <-ctx.Done():
			case <-y.urgent:
			case <-time.After(lazySyncDelay):
			}
		}
		if err := s.syncApplied(); err != nil {
			s.options.Fatal(err)
		}
	}
}

// syncApplied syncs all that is applied. Messages become readable before
// anyone hears of the sync, so whatever is confirmed can be read.
func (s *Store) syncApplied() error {
	y := &s.syncer
	y.mu.Lock()
	target, covered := y.applied, len(y.invisible)
	y.mu.Unlock()
	if s.Synced(target) {
		return nil
	}
	start := time.Now()
	if err := s.engine.Sync(); err != nil {
		return err
	}
	s.engine.CountSync(time.Since(start))

	y.mu.Lock()
	defer y.mu.Unlock()
	for _, r := range y.invisible[:covered] {
		r.log.makeVisible(r.tally)
	}
	y.invisible = slices.Delete(y.invisible, 0, covered)
	y.synced.Store(uint64(target))
	y.waiters = slices.DeleteFunc(y.waiters, func(w waiter) bool {
		if w.ticket <= target {
			w.wake()
		}
		return w.ticket <= target
	})
	return nil
}

// Synced reports whether the ticket's commit is on disk.
func (s *Store) Synced(ticket Ticket) bool { return uint64(ticket) <= s.syncer.synced.Load() }

// OnSynced calls wake once, when the ticket's commit is on disk. Wake must not
// block or call the store.
func (s *Store) OnSynced(ticket Ticket, wake func()) {
	y := &s.syncer
	y.mu.Lock()
	defer y.mu.Unlock()
	if s.Synced(ticket) {
		wake()
	} else {
		y.waiters = append(y.waiters, waiter{ticket, wake})
	}
}

// Wait returns when the ticket's commit is on disk.
func (s *Store) Wait(ticket Ticket) {
	if s.Synced(ticket) {
		return
	}
	done := make(chan struct{})
	s.OnSynced(ticket, func() { close(done) })
	<-done
}
