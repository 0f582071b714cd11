package clock

import (
	"log/slog"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// Doubt is how long a forward jump of the machine's clock must last to be believed.
	Doubt = 10 * time.Minute
	// jitter is the most that the two readings of the machine's time are expected to drift apart.
	jitter = time.Second
)

// Source reads the machine's clock, and a monotonic one, which nobody can set.
type Source func() (wall time.Time, elapsed time.Duration)

// System returns the machine's own source.
func System() Source {
	start := time.Now()
	return func() (time.Time, time.Duration) {
		now := time.Now()
		return now, now.Sub(start)
	}
}

// machine follows the machine's clock, but for a forward jump: through that it
// goes on by the monotonic clock, until the jump is undone or has lasted for Doubt.
type machine struct {
	source Source
	logger *slog.Logger
	// origin is the time, by the clock that is believed, at which the monotonic
	// clock read zero. A step of the clock shows as a change of it.
	origin   atomic.Int64
	doubting atomic.Bool

	mu sync.Mutex
	// doubted is the origin that is in doubt, and since the monotonic time at which it appeared.
	doubted int64
	since   time.Duration
}

func newMachine(source Source, logger *slog.Logger) *machine {
	m := &machine{source: source, logger: logger}
	m.origin.Store(originOf(source()))
	return m
}

func originOf(wall time.Time, elapsed time.Duration) int64 {
	return wall.UnixMicro() - elapsed.Microseconds()
}

func (m *machine) now() time.Time {
	wall, elapsed := m.source()
	if within(originOf(wall, elapsed)-m.origin.Load(), jitter) && !m.doubting.Load() {
		return wall
	}
	return m.nowAfterStep()
}

func (m *machine) nowAfterStep() time.Time {
	m.mu.Lock()
	defer m.mu.Unlock()
	wall, elapsed := m.source()
	origin := originOf(wall, elapsed)
	believed := time.UnixMicro(m.origin.Load()).Add(elapsed)
	switch {
	case origin-m.origin.Load() <= Jump.Microseconds():
		if m.doubting.Load() {
			m.logger.Info("the clock's jump was undone")
		}
	case !m.doubting.Load() || origin-m.doubted > Jump.Microseconds():
		m.doubting.Store(true)
		m.doubted, m.since = origin, elapsed
		m.logger.Warn("the clock jumped forward: retention and delays go by the time before the jump for ten minutes", "from", believed, "to", wall)
		return believed
	case elapsed-m.since < Doubt:
		return believed
	default:
		m.logger.Warn("the clock's jump has lasted ten minutes: retention and delays now go by it", "from", believed, "to", wall)
	}
	m.origin.Store(origin)
	m.doubting.Store(false)
	return wall
}

func within(microseconds int64, limit time.Duration) bool {
	return max(microseconds, -microseconds) <= limit.Microseconds()
}
