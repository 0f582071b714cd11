package clock

import (
	"log/slog"
	"math"
	"math/rand/v2"
	"testing"
	"time"
)

const year = 365 * 24 * time.Hour

var (
	start = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	quiet = slog.New(slog.DiscardHandler)
)

// host is a machine whose clock is wrong by an amount that the test sets.
type host struct {
	*Clock
	t              *testing.T
	elapsed, wrong time.Duration
}

func newHost(t *testing.T) *host {
	h := &host{t: t}
	h.Clock = Machine(h.source, quiet)
	return h
}

func (h *host) source() (time.Time, time.Duration) { return h.right().Add(h.wrong), h.elapsed }
func (h *host) right() time.Time                   { return start.Add(h.elapsed) }

// run lets time pass while the clock is read, as a store reads it.
func (h *host) run(span time.Duration) {
	h.Read()
	for end := h.elapsed + span; h.elapsed < end; h.Read() {
		h.elapsed = min(end, h.elapsed+time.Minute)
	}
}

func (h *host) restart(highest int64) {
	saved := h.Timeline()
	h.Clock = Machine(h.source, quiet)
	h.Resume(saved, highest)
}

func (h *host) wantNow(want time.Time) {
	h.t.Helper()
	if got := h.Read().Time; !got.Equal(want) {
		h.t.Fatalf("the clock reads %v, want %v", got, want)
	}
}

func (h *host) wantTime(stamp int64, want time.Time) {
	h.t.Helper()
	if got := time.UnixMicro(h.Read().Timeline.Time(stamp)); !got.Equal(want) {
		h.t.Fatalf("the stamp stands for %v, want %v", got.UTC(), want)
	}
}

func TestForwardJumpThatIsUndoneIsNeverSeen(t *testing.T) {
	h := newHost(t)
	for range 3 {
		h.wrong = year
		h.wantNow(h.right())
		h.run(Doubt - time.Second)
		h.wantNow(h.right())
		h.wrong = 0
		h.wantNow(h.right())
	}
	if corrections := h.Timeline().Corrections; len(corrections) > 0 {
		t.Fatalf("it made the corrections %v", corrections)
	}
}

func TestForwardJumpIsBelievedOnceItLastsOrAtARestart(t *testing.T) {
	h := newHost(t)
	h.wrong = 2 * time.Hour
	h.run(Doubt)
	h.wantNow(h.right().Add(h.wrong))
	h.wrong = year
	h.wantNow(h.right().Add(2 * time.Hour))
	h.restart(0)
	h.wantNow(h.right().Add(year))
}

func TestSecondJumpIsDoubtedAfresh(t *testing.T) {
	h := newHost(t)
	h.wrong = 2 * time.Hour
	h.run(Doubt - time.Minute)
	h.wrong = year
	h.run(Doubt - time.Minute)
	h.wantNow(h.right())
}

func TestAdjustmentsAreBelievedAtOnce(t *testing.T) {
	h := newHost(t)
	for _, step := range []time.Duration{Jump, Jump, time.Millisecond, -Jump} {
		h.wrong += step
		h.wantNow(h.right().Add(h.wrong))
		h.wantTime(h.Take().Stamp, h.right().Add(h.wrong))
	}
}

func TestStampsFromTheFutureCountAsTheCorrection(t *testing.T) {
	for _, restart := range []bool{false, true} {
		h := newHost(t)
		early := h.Take().Stamp
		h.wrong = year
		h.run(2 * time.Hour)
		future := h.Take().Stamp
		h.wrong = 0
		if restart {
			h.restart(future)
		}
		corrected := h.right()
		h.run(time.Hour)
		later := h.Take().Stamp
		h.restart(later)
		h.wantTime(early, start)
		h.wantTime(future, corrected)
		h.wantTime(later, h.right())
		if later <= future {
			t.Fatalf("the stamp %d follows %d", later, future)
		}
	}
}

func TestMistakenStepBackAgesNothing(t *testing.T) {
	for _, restart := range []bool{false, true} {
		h := newHost(t)
		early := h.Take().Stamp
		h.wrong = -60 * year
		h.run(time.Hour)
		meanwhile := h.Take().Stamp
		h.wrong = 0
		if restart {
			h.elapsed += 24 * time.Hour
			h.restart(meanwhile)
		}
		h.run(Doubt)
		h.wantNow(h.right())
		h.wantTime(early, start)
		h.wantTime(meanwhile, start.Add(time.Hour+time.Microsecond))
	}
}

func TestCorrectionThatTimeHasPassedStands(t *testing.T) {
	h := newHost(t)
	h.wrong = 2 * time.Hour
	h.run(Doubt)
	future := h.Take().Stamp
	h.wrong = 0
	corrected := h.right()
	h.run(3 * time.Hour)
	highest := h.Take().Stamp
	h.elapsed += 24 * time.Hour
	h.restart(highest)
	h.wantTime(future, corrected)
}

func TestGivenClockUndoesACorrectionOnlyByReturning(t *testing.T) {
	for step, want := range map[time.Duration]time.Time{48 * time.Hour: start, 8 * 24 * time.Hour: start.Add(-48 * time.Hour)} {
		now := start
		h := &host{t: t, Clock: Given(func() time.Time { return now }, quiet)}
		stamp := h.Take().Stamp
		now = now.Add(-48 * time.Hour)
		h.wantNow(now)
		now = now.Add(step)
		h.wantNow(now)
		h.wantTime(stamp, want)
	}
}

func TestStampIsTheInverseOfTime(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		var timeline Timeline
		var last int64
		for range random.IntN(4) {
			last += 1 + random.Int64N(50)
			timeline.Corrections = append(timeline.Corrections, Correction{Last: last, At: timeline.Deadline(last) - 1 - random.Int64N(50)})
		}
		for time := int64(-200); time < 200; time++ {
			stamp := timeline.Stamp(time)
			if timeline.Time(stamp) < time || timeline.Time(stamp-1) >= time {
				t.Fatalf("in %v, the time %d has the stamp %d", timeline, time, stamp)
			}
		}
		if timeline.Stamp(math.MaxInt64) != math.MaxInt64 || timeline.Stamp(math.MinInt64) != math.MinInt64 {
			t.Fatalf("in %v, the ends of time overflow", timeline)
		}
	}
}

// A machine with no battery starts from the same wrong time at each boot.
func TestRepeatedMistakenStepsBackAgeNothing(t *testing.T) {
	for _, restart := range []bool{false, true} {
		h := newHost(t)
		early := h.Take().Stamp
		for range 3 {
			h.wrong = -60*year - h.elapsed
			h.restart(h.Highest())
			h.run(2 * time.Hour)
		}
		h.wrong = 0
		if restart {
			h.restart(h.Highest())
		}
		h.run(Doubt)
		h.wantNow(h.right())
		h.wantTime(early, start)
	}
}

func TestUndoingAMistakeKeepsTheCorrectionBeforeIt(t *testing.T) {
	h := newHost(t)
	h.wrong = year
	h.run(Doubt)
	future := h.Take().Stamp
	h.wrong = 0
	corrected := h.right()
	h.run(time.Hour)
	h.wrong = -60 * year
	h.run(time.Hour)
	h.wrong, h.elapsed = 0, h.elapsed+24*time.Hour
	h.restart(h.Highest())
	h.wantTime(future, corrected)
}
