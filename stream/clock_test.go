package stream

import (
	"log/slog"
	"sync/atomic"
	"testing"
	"time"

	"github.com/runnel/runnel/retention"
	"github.com/runnel/runnel/stream/internal/clock"
)

const (
	day  = 24 * time.Hour
	year = 365 * day
)

// forCorrections runs a test with each way in which a store may learn that its clock has been set back a year.
func forCorrections(t *testing.T, test func(t *testing.T, f *fixture, correct func())) {
	for name, correct := range map[string]func(*fixture){
		"running": func(f *fixture) {
			f.advance(-year)
			check(f.t, f.watchClock(f.t.Context()))
		},
		"stopped": func(f *fixture) {
			check(f.t, f.Close())
			f.advance(-year)
			f.open()
		},
	} {
		t.Run(name, func(t *testing.T) {
			forJournals(t, func(t *testing.T, start fixtureMaker) {
				f := start(t, Options{ChunkBytes: 256})
				test(t, f, func() { correct(f) })
			})
		})
	}
}

func (f *fixture) keptForAWeek(id uint64) Stats {
	f.Log(id).SetRetention(retention.Policy{MaxAge: 7 * day})
	return f.stats(f.Log(id))
}

func TestWhatWasStampedInTheFutureArrivesAtTheCorrection(t *testing.T) {
	forCorrections(t, func(t *testing.T, f *fixture, correct func()) {
		id, start := f.createLog(LogOptions{}).ID(), f.Now()
		f.fill(f.Log(id), 10, 50)
		f.advance(year + day)
		f.fill(f.Log(id), 10, 50)
		correct()
		f.advance(day)
		f.fill(f.Log(id), 10, 50)
		f.reopenVerified()

		log := f.Log(id)
		for _, m := range f.read(log, CursorOptions{}) {
			equal(t, "an arrival", m.arrival, start.Add(time.Duration(m.offset/10)*day).UnixMicro())
		}
		for days := range int64(4) {
			at := start.Add(time.Duration(days) * day)
			offset, err := log.OffsetAt(at)
			check(t, err)
			equal(t, "the offset at a time", offset, 10*days)
			equalSlices(t, "reading until a time", offsetsOf(f.read(log, CursorOptions{Until: &Bound{Time: at}})), offsetRange(0, 10*days))
		}
		f.advance(5 * day)
		for _, want := range []int64{30, 20, 10, 0} {
			equal(t, "messages", f.keptForAWeek(id).Messages, want)
			f.advance(day)
		}
	})
}

func TestDelaysAndRetriesOutliveAWrongClock(t *testing.T) {
	forCorrections(t, func(t *testing.T, f *fixture, correct func()) {
		log := f.createLog(LogOptions{})
		group := f.createGroup(log, "")
		f.fill(log, 1, 10)
		takeAll(t, group)
		start := f.Now()
		var b Batch
		b.ScheduleAfter(2*year, []byte("a delay from before"))
		f.commit(&b)

		f.advance(year)
		b.ScheduleAfter(time.Minute, []byte("a delay"))
		b.Schedule(start.Add(year+time.Hour), []byte("a time"))
		f.commit(&b)
		group.Retry(0, time.Minute)
		correct()
		f.reopen()
		group = f.Log(log.ID()).Groups()[0]
		equal(t, "the retry is due in", group.NextDue().Sub(start).Round(time.Second), time.Minute)
		equal(t, "early retries", countOffers(t, group), 0)

		for _, want := range []struct {
			value string
			after time.Duration
		}{{"a delay", time.Minute}, {"a time", year + time.Hour}, {"a delay from before", 2 * year}} {
			f.advance(start.Add(want.after).Sub(f.Now()) - time.Microsecond)
			equal(t, "early entries", len(f.due()), 0)
			f.advance(time.Microsecond)
			due := f.due()
			equal(t, "entries", len(due), 1)
			equal(t, "the entry", string(due[0].Value), want.value)
			b.Unschedule(due[0])
			f.commit(&b)
		}
		equal(t, "retries", countOffers(t, group), 1)
		f.reopenVerified()
	})
}

func TestAScanOfTheScheduleMissesNothingThatACorrectionMoves(t *testing.T) {
	forCorrections(t, func(t *testing.T, f *fixture, correct func()) {
		var b Batch
		b.Schedule(f.Now().Add(year+time.Minute), []byte("a time"))
		f.advance(year)
		b.ScheduleAfter(time.Hour, []byte("a delay"))
		f.commit(&b)
		seen := map[string]bool{}
		for last := (Scheduled{}); ; {
			entries, err := f.ScheduledAfter(last, 1)
			check(t, err)
			if len(entries) == 0 {
				break
			}
			if len(seen) == 0 {
				correct()
				f.due()
			}
			last = entries[0]
			seen[string(last.Value)] = true
		}
		equal(t, "entries seen", len(seen), 2)
	})
}

func TestClockThatWasBehindForASecondDeletesAndReleasesNothing(t *testing.T) {
	f := newFixture(t, Options{})
	log := f.createLog(LogOptions{})
	f.fill(log, 1, 10)
	var b Batch
	b.ScheduleAfter(time.Hour)
	f.commit(&b)

	f.advance(-year)
	f.fill(log, 1, 10)
	b.ScheduleAfter(time.Hour)
	f.commit(&b)
	equal(t, "entries due meanwhile", len(f.due()), 0)
	f.advance(year + time.Second)

	equal(t, "messages", f.keptForAWeek(log.ID()).Messages, 2)
	equal(t, "entries due", len(f.due()), 0)
	f.advance(time.Hour)
	equal(t, "entries due after their delay", len(f.due()), 2)
}

func TestMachineClockAYearAheadForASecondDeletesAndReleasesNothing(t *testing.T) {
	f := newFixture(t, Options{})
	check(t, f.Close())
	start, right := f.options.Now(), f.options.Now
	var wrong atomic.Int64
	machine := clock.Machine(func() (time.Time, time.Duration) {
		return right().Add(time.Duration(wrong.Load())), right().Sub(start)
	}, slog.New(slog.DiscardHandler))
	f.options.Now = func() time.Time { return machine.Read().Time }
	f.open()
	log := f.createLog(LogOptions{})
	f.fill(log, 1, 10)
	var b Batch
	b.Schedule(start.Add(day))
	f.commit(&b)

	wrong.Store(int64(year))
	f.fill(log, 1, 10)
	equal(t, "messages", f.keptForAWeek(log.ID()).Messages, 2)
	equal(t, "entries due", len(f.due()), 0)
	f.advance(time.Second)
	wrong.Store(0)

	f.advance(7 * day)
	equal(t, "messages after a week", f.keptForAWeek(log.ID()).Messages, 0)
}
