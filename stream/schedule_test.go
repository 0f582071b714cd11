package stream

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

func TestScheduleAgreesWithASortedSlice(t *testing.T) {
	forJournals(t, testScheduleAgreesWithASortedSlice)
}

func testScheduleAgreesWithASortedSlice(t *testing.T, newFixture fixtureMaker) {
	type entry struct {
		due   int64
		value string
	}
	forSeeds(t, 5, func(t *testing.T, random *rand.Rand) {
		f := newFixture(t, Options{})
		var waiting []entry
		for step := range 300 {
			var b Batch
			switch roll := random.IntN(100); {
			case roll < 50:
				due := f.Now().Add(time.Duration(random.IntN(12)-2) * time.Second)
				b.Schedule(due, []byte("entry "), fmt.Append(nil, step))
				waiting = append(waiting, entry{due.UnixMicro(), fmt.Sprint("entry ", step)})
				slices.SortStableFunc(waiting, func(x, y entry) int { return cmp.Compare(x.due, y.due) })
			case roll < 70:
				f.advance(time.Duration(random.IntN(4)-1) * time.Second)
			case roll < 72:
				f.reopenVerified()
			default:
				limit := pick(random, 1, 1<<20)
				due, next, err := f.Due(limit)
				check(t, err)
				count, wantNext := 0, time.Time{}
				for count < min(limit, len(waiting)) && waiting[count].due <= f.clock.Load() {
					count++
				}
				if count < len(waiting) {
					wantNext = time.UnixMicro(waiting[count].due)
				}
				var got []entry
				for _, each := range due {
					got = append(got, entry{each.Due.UnixMicro(), string(each.Value)})
				}
				equalSlices(t, "due", got, waiting[:count])
				equal(t, "next", next, wantNext)
				for _, each := range due[:random.IntN(count+1)] {
					b.Unschedule(each)
					waiting = waiting[1:]
				}
			}
			f.commit(&b)
			equal(t, "scheduled", f.Metrics().Scheduled, int64(len(waiting)))
		}
	})
}

func TestScheduleWakesForAnEntrySoonerThanTheNext(t *testing.T) {
	f := newFixture(t, Options{})
	wakes := 0
	defer f.WatchSchedule(func() { wakes++ })()
	schedule := func(after time.Duration) {
		var b Batch
		b.Schedule(f.Now().Add(after))
		f.commit(&b)
	}
	schedule(0)
	schedule(time.Hour)
	equal(t, "wakes before any read", wakes, 2)
	due, _, err := f.Due(1 << 20)
	check(t, err)
	equal(t, "due", len(due), 1)
	schedule(2 * time.Hour)
	equal(t, "wakes after a later entry", wakes, 2)
	schedule(time.Minute)
	equal(t, "wakes after a sooner entry", wakes, 3)
}
