package clock

import (
	"math"
	"slices"
)

// Correction is a backward step of the clock, by more than Jump.
type Correction struct {
	// Last is the highest stamp from before the step.
	Last int64
	// At is the time that the clock showed after it.
	At int64
}

// lead is how far the stamps that follow the correction are ahead of the time.
func (c Correction) lead() int64 { return c.Last + 1 - c.At }

// Timeline says what time each stamp stands for. It never changes: a correction
// makes a new one. Until the first correction, a stamp is the time itself.
//
//	time |       /|
//	     |      / |       the clock is wrong
//	     |    _|__|_ _/   stamps given meanwhile count as the time of the correction
//	     |   /
//	     +--------+------ stamp
//	             Last
type Timeline struct {
	// Corrections are in the order in which they were made.
	Corrections []Correction
}

// Time returns the time that a stamp stands for. It never decreases as stamps rise.
func (t *Timeline) Time(stamp int64) int64 {
	ceiling := int64(math.MaxInt64)
	for _, c := range slices.Backward(t.Corrections) {
		if stamp > c.Last {
			return min(stamp-c.lead(), ceiling)
		}
		ceiling = min(ceiling, c.At)
	}
	return min(stamp, ceiling)
}

// Stamp returns the lowest stamp that stands for the time or a later one.
func (t *Timeline) Stamp(time int64) int64 {
	for _, c := range slices.Backward(t.Corrections) {
		if time > c.At {
			return min(time, math.MaxInt64-c.lead()) + c.lead()
		}
	}
	return time
}

// Deadline returns the time at which the clock reaches a stamp, if it does not jump first.
func (t *Timeline) Deadline(stamp int64) int64 { return stamp - t.lead() }

// lead is how far new stamps are ahead of the time.
func (t *Timeline) lead() int64 {
	if len(t.Corrections) == 0 {
		return 0
	}
	return t.Corrections[len(t.Corrections)-1].lead()
}
