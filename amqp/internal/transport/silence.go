package transport

import (
	"sync"
	"time"
)

const (
	// lastLookTime is the length of the wait that a client gets once its time is up.
	lastLookTime = 100 * time.Millisecond
	// pauseTime is how far a wait must overrun to show that the server was not running.
	pauseTime = time.Second
	// silenceSteps is how many waits a limit is divided into, and so the fraction of it that one pause can use up.
	silenceSteps = 4
)

// Silence judges whether a client has kept the server waiting for too long. The
// clock alone cannot tell: after the server has been paused, its timers fire
// before it has looked at what clients sent meanwhile. So time counts only as
// far as the server meant to wait, and the verdict follows one last look.
//
// Make one for each wait. Call Next for a deadline, and TimedOut if that passes.
type Silence struct {
	// Limit is 0 for none.
	Limit time.Duration

	counted, step time.Duration
	stepBegan     time.Time
}

// Next returns the deadline of the next step, which is no further off than longest.
func (s *Silence) Next(now time.Time, longest time.Duration) time.Time {
	switch {
	case s.Limit == 0:
		s.step = longest
	case s.counted >= s.Limit:
		s.step = lastLookTime
	default:
		s.step = min(longest, s.Limit/silenceSteps, s.Limit-s.counted)
	}
	s.stepBegan = now
	return now.Add(s.step)
}

// TimedOut notes that nothing came in a step, and reports whether the client is now judged silent.
func (s *Silence) TimedOut(now time.Time) (silent bool) {
	waited := now.Sub(s.stepBegan)
	silent = s.Limit > 0 && s.counted >= s.Limit && waited < s.step+pauseTime
	s.counted += min(waited, s.step)
	return silent
}

// AfterSilence is time.AfterFunc for a limit on a client, which it counts as a Silence does.
// Expire must not block. It is not called once stop has returned.
func AfterSilence(limit time.Duration, expire func()) (stop func()) {
	var mu sync.Mutex
	var timer *time.Timer
	silence := Silence{Limit: limit}
	step := func() time.Duration {
		now := time.Now()
		return silence.Next(now, limit).Sub(now)
	}
	mu.Lock()
	defer mu.Unlock()
	timer = time.AfterFunc(step(), func() {
		mu.Lock()
		defer mu.Unlock()
		silent := silence.TimedOut(time.Now())
		switch {
		case timer == nil:
		case silent:
			expire()
		default:
			timer.Reset(step())
		}
	})
	return func() {
		mu.Lock()
		defer mu.Unlock()
		timer.Stop()
		timer = nil
	}
}
