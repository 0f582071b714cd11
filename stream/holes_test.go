package stream

import (
	"testing"
	"time"
)

func TestARemovalOfWhatIsGoneCommitsNothing(t *testing.T) {
	forJournals(t, func(t *testing.T, newFixture fixtureMaker) {
		f := newFixture(t, Options{})
		from, to := f.createLog(LogOptions{}), f.createLog(LogOptions{Consumed: true})
		f.fill(from, 4, 10)
		move := func(offsets ...int64) error {
			var b Batch
			b.Remove(from, offsets...)
			b.Append(to, newEntry("", []byte("moved")))
			ticket, err := f.Commit(&b)
			f.Wait(ticket)
			return err
		}
		check(t, move(1))
		wantError(t, move(1, 2), ErrGone)
		wantError(t, move(3, 4), ErrGone)
		equalSlices(t, "what is left", offsetsOf(f.read(from, CursorOptions{})), []int64{0, 2, 3})
		equal(t, "what was moved", f.stats(to).Messages, 1)
	})
}

func TestAnOffsetThatIsTakenMeanwhileFailsTheCommit(t *testing.T) {
	f := newFixture(t, Options{})
	log := f.createLog(LogOptions{})
	var b Batch
	check(t, b.AppendAt(log, newEntry("", nil), 0, time.Time{}))
	check(t, b.AppendAt(log, newEntry("", nil), 9, time.Time{}))
	f.fill(log, 1, 10)
	_, err := f.Commit(&b)
	wantError(t, err, ErrBadOffset)
	equal(t, "stats", f.stats(log), Stats{Next: 1, Messages: 1, Bytes: 10})
	wantError(t, b.AppendAt(log, newEntry("", nil), maxPlacedOffset+1, time.Time{}), ErrBadOffset)
}

func TestAGroupLosesNothingToAVastHole(t *testing.T) {
	const far = 1 << 50
	f := newFixture(t, Options{})
	log := f.createLog(LogOptions{})
	group := f.createGroup(log, "workers")
	var b Batch
	check(t, b.AppendAt(log, newEntry("", nil), far, time.Time{}))
	b.Append(log, newEntry("", nil))
	check(t, b.AppendAt(log, newEntry("", nil), 2*far, time.Time{}))
	f.commit(&b)
	f.settle()
	stats, err := group.Stats()
	check(t, err)
	equal(t, "the group", stats, GroupStats{Position: far, Unread: 3, Appended: 3})

	f.reopenVerified()
	log = f.Log(log.ID())
	check(t, b.AppendAt(log, newEntry("", nil), far+1, time.Time{}))
	f.commit(&b)
	equal(t, "stats", f.stats(log), Stats{First: far, Next: 2*far + 1, Messages: 3})
	equalSlices(t, "the last two", offsetsOf(f.read(log, CursorOptions{Last: 2})), []int64{far + 1, 2 * far})
}
