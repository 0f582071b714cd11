// Package clock gives a store its time, and keeps a wrong clock from doing
// lasting harm.
//
// What a store writes down is a stamp, in microseconds. Stamps do not follow the
// clock when it is set back by more than [Jump]. The step is noted in a
// [Timeline] instead, which says what time each stamp stands for. So a
// correction rewrites no message, and can be taken back if it was the mistake.
//
// The package does no I/O. The store must save the timeline no later than the
// first stamp that came with it.
package clock

import (
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// Jump is the largest step of the clock that is taken for an ordinary adjustment.
	Jump = time.Hour
	// grain is how far the highest stamp may lag behind mere readings, so that
	// readers on many cores seldom write to it.
	grain = time.Second
	// sameTime is how close to the time that it left a given clock must return, to undo a correction.
	sameTime = time.Minute
)

// Clock is a store's clock. It is safe for concurrent use, and takes a lock only
// when the time jumps. It calls nothing but its source and its logger.
type Clock struct {
	read   func() time.Time
	given  bool
	logger *slog.Logger

	// mu orders changes of the timeline.
	mu       sync.Mutex
	timeline atomic.Pointer[Timeline]
	// highest is the highest stamp that the clock has reached.
	highest atomic.Int64
}

// Given returns a clock that believes now at once.
func Given(now func() time.Time, logger *slog.Logger) *Clock {
	c := &Clock{read: now, given: true, logger: logger}
	c.timeline.Store(&Timeline{})
	return c
}

// Machine returns a clock that believes a forward jump only once it has lasted for Doubt.
func Machine(source Source, logger *slog.Logger) *Clock {
	c := Given(newMachine(source, logger).now, logger)
	c.given = false
	return c
}

// Resume tells a new clock the timeline that was saved, and the highest stamp
// in the store. The next reading then notices a clock that was set meanwhile.
func (c *Clock) Resume(saved *Timeline, highest int64) {
	for _, each := range saved.Corrections {
		highest = max(highest, each.Last+1)
	}
	c.timeline.Store(saved)
	c.highest.Store(highest)
}

// Timeline returns the timeline as of the last reading.
func (c *Clock) Timeline() *Timeline { return c.timeline.Load() }

// Highest returns the highest stamp so far, without reading the clock.
func (c *Clock) Highest() int64 { return c.highest.Load() }

// Reading is one look at the clock.
type Reading struct {
	Time     time.Time
	Stamp    int64
	Timeline *Timeline
}

// TimeOf returns the time that a stamp stands for, as of the reading.
func (r Reading) TimeOf(stamp int64) time.Time { return time.UnixMicro(r.Timeline.Time(stamp)) }

// Read reads the clock. A stamp that is to be stored must come from Take.
func (c *Clock) Read() Reading {
	r := c.look()
	ahead := r.Stamp - c.highest.Load()
	if !within(ahead, Jump) {
		return c.readAfterJump()
	}
	if ahead > grain.Microseconds() {
		c.reach(r.Stamp)
	}
	return r
}

// Take is Read for a stamp that will be stored.
func (c *Clock) Take() Reading {
	r := c.Read()
	c.reach(r.Stamp)
	return r
}

func (c *Clock) look() Reading {
	now, timeline := c.read(), c.timeline.Load()
	return Reading{now, now.UnixMicro() + timeline.lead(), timeline}
}

func (c *Clock) reach(stamp int64) {
	for {
		highest := c.highest.Load()
		if stamp <= highest || c.highest.CompareAndSwap(highest, stamp) {
			return
		}
	}
}

// readAfterJump looks again under the lock, since the first look may be from before another goroutine's change.
func (c *Clock) readAfterJump() Reading {
	c.mu.Lock()
	defer c.mu.Unlock()
	highest := c.highest.Load()
	r := c.look()
	now, corrections := r.Time.UnixMicro(), r.Timeline.Corrections
	switch {
	case highest-r.Stamp > Jump.Microseconds():
		c.logger.Warn("the clock was set back: what was stamped in the future counts as having arrived now",
			"from", time.UnixMicro(r.Timeline.Deadline(highest)), "to", r.Time)
		r.Timeline = &Timeline{append(slices.Clip(corrections), Correction{Last: highest, At: now})}
	case r.Stamp-highest > Jump.Microseconds():
		if standing := c.standingCorrections(r, highest); standing < len(corrections) {
			c.logger.Info("the clock is back at the time that it had left: messages have their own arrival times again", "to", r.Time)
			r.Timeline = &Timeline{corrections[:standing]}
		}
	}
	r.Stamp = now + r.Timeline.lead()
	c.timeline.Store(r.Timeline)
	c.reach(r.Stamp)
	return r
}

// standingCorrections returns how many corrections stand after a forward jump. A jump
// back to a time that the clock had left shows that leaving it was the mistake, as when
// a machine boots in 1970, and so were all corrections since. If one of them stood,
// everything would count as having arrived then, and expire.
func (c *Clock) standingCorrections(r Reading, highest int64) int {
	corrections := r.Timeline.Corrections
	standing, reachedSince := len(corrections), r.Timeline.Deadline(highest)
	for index, each := range slices.Backward(corrections) {
		before := &Timeline{corrections[:index]}
		left := before.Deadline(each.Last)
		if reachedSince < left && c.hasReturned(r.Time.UnixMicro()-before.Deadline(highest)) {
			standing = index
		}
		reachedSince = max(reachedSince, left)
	}
	return standing
}

// hasReturned reports whether a clock is back on an earlier course, given how far beyond that it is.
func (c *Clock) hasReturned(beyond int64) bool {
	if c.given {
		return within(beyond, sameTime) // its owner may let any time pass in one step
	}
	return beyond >= -Jump.Microseconds()
}
