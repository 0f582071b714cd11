package engine

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/runnel/runnel/stream/internal/watch"
)

// roomlessPause is how long compactions wait after one had no room, if nothing changes.
const roomlessPause = time.Minute

// compactionGate is Pebble's own scheduler, with a way to shut it. It is shut
// while Pebble opens, which would wait for a compaction. It shuts when one meets
// damage or has no room, since Pebble would retry that without pause. The
// scheduler's periodic pass is not needed, as each compaction that ends starts the next.
type compactionGate struct {
	pebble.CompactionScheduler
	engine *Engine
	opened atomic.Bool
	// awaited counts the calls of Compact that are under way.
	awaited atomic.Int64
	// onPause is told each time that a compaction has no room.
	onPause watch.List

	mu sync.Mutex
	// pausedAt is when a compaction last had no room, or zero once they have resumed.
	pausedAt time.Time
	// leastSpare is the room at the first measurement since, or at a later one if that was less.
	leastSpare int64
	measured   bool
}

func newCompactionGate(e *Engine) *compactionGate {
	return &compactionGate{CompactionScheduler: pebble.NewConcurrencyLimitSchedulerWithNoPeriodicGrantingForTest(), engine: e}
}

func (g *compactionGate) Register(goroutines int, db pebble.DBForCompaction) {
	g.CompactionScheduler.Register(goroutines, gatedDB{db, g})
}

// open starts whatever was refused meanwhile. Pebble does not ask twice, and
// the scheduler looks at those who wait only when a compaction ends.
func (g *compactionGate) open() {
	g.opened.Store(true)
	if granted, compaction := g.TrySchedule(); granted {
		compaction.Done()
	}
}

func (g *compactionGate) pause() {
	defer g.onPause.Wake()
	g.mu.Lock()
	defer g.mu.Unlock()
	g.opened.Store(false)
	g.pausedAt, g.measured = time.Now(), false
}

// resumeIfDue ends a pause once there is more room, somebody waits to give disk
// back, or enough time has passed.
func (g *compactionGate) resumeIfDue() {
	if g.endPause() {
		g.open()
	}
}

func (g *compactionGate) endPause() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.pausedAt.IsZero() {
		return false
	}
	room := g.engine.room
	if !g.measured || room.spare() < g.leastSpare {
		g.leastSpare, g.measured = room.spare(), true
	}
	if g.awaited.Load() == 0 && room.spare() < g.leastSpare+room.unit && time.Since(g.pausedAt) < roomlessPause {
		return false
	}
	g.pausedAt = time.Time{}
	return true
}

type gatedDB struct {
	pebble.DBForCompaction
	gate *compactionGate
}

func (d gatedDB) GetAllowedWithoutPermission() int {
	if !d.gate.opened.Load() || d.gate.engine.Health().Damage != nil {
		return 0
	}
	return d.DBForCompaction.GetAllowedWithoutPermission()
}
