package stream

import (
	"bytes"
	"log/slog"
	"regexp"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/runnel/runnel/retention"
	"github.com/runnel/runnel/stream/internal/format"
)

// takeAll takes all that a group offers.
func takeAll(t testing.TB, group *Group) (offsets []int64, redelivered int) {
	t.Helper()
	for progress := Yielded; progress == Yielded; {
		var err error
		progress, err = group.Offer(func(m *Message, delivery Delivery) bool {
			offsets = append(offsets, m.Offset)
			if delivery.Redelivered {
				redelivered++
			}
			return true
		})
		check(t, err)
	}
	return offsets, redelivered
}

func groupStats(t testing.TB, group *Group) GroupStats {
	t.Helper()
	stats, err := group.Stats()
	check(t, err)
	return stats
}

func (f *fixture) storedBytes() (total int) {
	f.t.Helper()
	for _, kind := range []format.Kind{format.KindPayload, format.KindTail} {
		check(f.t, f.scan(kind.All(), func(_, value []byte) error { total += len(value); return nil }))
	}
	return total
}

func TestUnackedMessageKeepsNoOtherOnDisk(t *testing.T) {
	f := newFixture(t, Options{})
	log := f.createLog(LogOptions{Consumed: true})
	group := f.createGroup(log, "")
	f.fill(log, 5000, 100)
	f.fill(log, 1, 2*LargeBody)
	f.fill(log, 10, 100)
	takeAll(t, group)
	group.Ack(1, 2499)
	group.Ack(2501, 2509)
	f.settle()
	equal(t, "stats", f.stats(log), Stats{First: 0, Next: 5011, Messages: 3, Bytes: 300})
	if stored := f.storedBytes(); stored > 500 {
		t.Errorf("three messages of 100 bytes take %d", stored)
	}

	f.reopenVerified()
	offsets, redelivered := takeAll(t, f.Log(log.ID()).Groups()[0])
	equalSlices(t, "offers", offsets, []int64{0, 2500, 5010})
	equal(t, "redelivered", redelivered, 3)
}

func TestGroupsFlagWhatACrashMayHaveHidden(t *testing.T) {
	for _, consumed := range []bool{true, false} {
		files := vfs.NewCrashableMem()
		f := newFixture(t, Options{FS: files})
		log := f.createLog(LogOptions{Consumed: consumed})
		f.createGroup(log, "")
		f.fill(log, 3, 1)

		crashed := newFixture(t, Options{FS: files.CrashClone(vfs.CrashCloneCfg{})})
		crashed.reopen() // a clean stop must not clear the suspicion
		crashed.fill(crashed.Log(log.ID()), 2, 1)
		offsets, redelivered := takeAll(t, crashed.Log(log.ID()).Groups()[0])
		equal(t, "offers and redeliveries", [...]int{len(offsets), redelivered}, [...]int{5, 3})
	}
}

func TestASuspectedMessageOvertakesNoRetry(t *testing.T) {
	files := vfs.NewCrashableMem()
	f := newFixture(t, Options{FS: files})
	log := f.createLog(LogOptions{})
	f.createGroup(log, "workers")
	f.fill(log, 2, 1)

	group := newFixture(t, Options{FS: cloneFiles(files)}).Log(log.ID()).Groups()[0]
	check(t, group.Configure(GroupOptions{PauseForRetries: true}))
	takeAll(t, group)
	group.Return(1, Delivery{Redelivered: true})
	group.Retry(0, time.Hour)
	offsets, _ := takeAll(t, group)
	equalSlices(t, "offers", offsets, nil)
}

func TestGivingMessagesBackReadsEachChunkOnce(t *testing.T) {
	const count = 2000
	f := newFixture(t, Options{})
	log := f.createLog(LogOptions{Consumed: true})
	group := f.createGroup(log, "")
	f.fill(log, count, 1)
	unread := groupStats(t, group)
	takeAll(t, group)
	before := f.activity.chunksRead.Load()
	for offset := int64(0); offset < count; offset += 4 {
		group.Return(offset, Delivery{})
		group.Release(offset+1, 1)
		group.Retry(offset+2, 0)
		group.Requeue(offset + 3)
	}
	unread.Position = count
	equal(t, "stats", groupStats(t, group), unread)
	if reads := f.activity.chunksRead.Load() - before; reads > 10 {
		t.Errorf("it took %d reads", reads)
	}
}

func TestErasedMessagesAheadOfAQueueAreNotTakenForLost(t *testing.T) {
	f := newFixture(t, Options{})
	log := f.createLog(LogOptions{Consumed: true})
	group := f.createGroup(log, "")
	f.fill(log, 3, 100)
	takeAll(t, group)
	f.fill(log, 2, 100)
	f.erase(log, 3, 4)
	group.Ack(0, 3)
	for range calmTidyPasses + 1 {
		check(t, f.Tidy())
	}
	f.reopenVerified()
}

func TestRequeuedMessagesGoBehindWhatWasThere(t *testing.T) {
	f := newFixture(t, Options{})
	log := f.createLog(LogOptions{Consumed: true})
	group := f.createGroup(log, "")
	f.fill(log, 3, 1)
	takeAll(t, group)
	f.fill(log, 1, 1)
	group.Requeue(1)
	group.Requeue(0)
	f.fill(log, 1, 1)
	group.Requeue(2)
	f.fill(log, 1, 1)
	offsets, _ := takeAll(t, group)
	equalSlices(t, "offers", offsets, []int64{3, 1, 0, 4, 2, 5})
	equal(t, "unread bytes", groupStats(t, group).UnreadBytes, 0)
	group.Requeue(0)
	equal(t, "purged", group.Purge(), 1)
	equal(t, "out", groupStats(t, group).Out, 5)
}

func TestTrimmedMessagesHoldNothingBack(t *testing.T) {
	f := newFixture(t, Options{})
	log := f.createLog(LogOptions{})
	log.SetRetention(retention.Policy{MaxMessages: 3})
	group := f.createGroup(log, "workers")
	check(t, group.Configure(GroupOptions{OrderKey: firstByte, PauseForRetries: true}))
	f.append(log, newEntry("a", nil), newEntry("a", nil), newEntry("a", nil))
	takeAll(t, group)
	f.fill(log, 3, 1)
	stats := groupStats(t, group)
	equal(t, "unread, out and trimmed", [...]int64{stats.Unread, stats.Out, stats.Trimmed}, [...]int64{3, 1, 2})

	group.Retry(0, time.Hour)
	check(t, f.Tidy())
	offsets, _ := takeAll(t, group)
	equalSlices(t, "offers", offsets, []int64{3, 4, 5})
}

func TestOrderedGroupLooksOnlySoFarAhead(t *testing.T) {
	f := newFixture(t, Options{})
	log := f.createLog(LogOptions{})
	group := f.createGroup(log, "workers")
	check(t, group.Configure(GroupOptions{OrderKey: firstByte}))
	f.append(log, newEntry("a", nil), newEntry("a", nil))
	f.fill(log, maxOrderedLead+10, 0)
	offsets, _ := takeAll(t, group)
	equal(t, "offers", len(offsets), 1+maxOrderedLead)
	group.Ack(0, 1)
	offsets, _ = takeAll(t, group)
	equalSlices(t, "offers", offsets, append([]int64{1}, offsetRange(log.End()-10, log.End())...))
}

func TestNewFilterAppliesToWhatWasNotDelivered(t *testing.T) {
	f := newFixture(t, Options{})
	log := f.createLog(LogOptions{})
	group := f.createGroup(log, "workers")
	f.append(log, newEntry("a", nil), newEntry("a", nil))
	takeAll(t, group)
	group.Release(0, 1)
	group.Return(1, Delivery{})
	f.append(log, newEntry("a", nil), newEntry("b", nil))
	check(t, group.Configure(GroupOptions{Selection: having(false, "b")}))
	offsets, _ := takeAll(t, group)
	equalSlices(t, "offers", offsets, []int64{0, 3})
}

func TestWaitingRetrySurvivesARestart(t *testing.T) {
	f := newFixture(t, Options{})
	log := f.createLog(LogOptions{})
	group := f.createGroup(log, "workers")
	f.fill(log, 1, 1)
	takeAll(t, group)
	group.Retry(0, time.Hour)
	due := group.NextDue()
	f.reopen()
	group = f.Log(log.ID()).Groups()[0]
	equal(t, "due", group.NextDue(), due)
	equal(t, "failures", group.Failures(0), 1)
	f.advance(time.Hour - time.Microsecond)
	early, _ := takeAll(t, group)
	f.advance(time.Millisecond)
	late, _ := takeAll(t, group)
	equal(t, "offers before and after", [...]int{len(early), len(late)}, [...]int{0, 1})
}

func TestFetchShowsNilForTrimmedMessages(t *testing.T) {
	f := newFixture(t, Options{ChunkBytes: 128})
	log := f.createLog(LogOptions{})
	group := f.createGroup(log, "workers")
	f.fill(log, 100, 10)
	takeAll(t, group)
	log.SetRetention(retention.Policy{MaxMessages: 90})
	asked := []int64{50, 51, 3, 99, 10}
	var found []int64
	check(t, group.Fetch(func() (int64, bool) { return asked[len(found)%len(asked)], len(found) < len(asked) }, func(m *Message) bool {
		found = append(found, -1)
		if m != nil {
			found[len(found)-1] = m.Offset
		}
		return true
	}))
	equalSlices(t, "found", found, []int64{50, 51, -1, 99, 10})
}

func TestDeletedGroupLeavesNothing(t *testing.T) {
	f := newFixture(t, Options{})
	log := f.createLog(LogOptions{})
	group := f.createGroup(log, "workers")
	f.fill(log, 200, 1)
	takeAll(t, group)
	check(t, f.Tidy())
	_, err := group.Delete()
	check(t, err)
	_, err = group.Stats()
	wantError(t, err, ErrDeleted)
	f.reopenVerified()
	equal(t, "keys left", f.countKeys(format.KindGroup.All())+f.countKeys(format.KindUnsettled.All()), 0)
}

func TestQueueSuspectsWhatWasGivenBackUnsent(t *testing.T) {
	files := vfs.NewCrashableMem()
	f := newFixture(t, Options{FS: files})
	log := f.createLog(LogOptions{Consumed: true})
	group := f.createGroup(log, "")
	f.fill(log, 1, 1)
	takeAll(t, group)
	group.Return(0, Delivery{})
	check(t, f.Tidy())
	f.createLog(LogOptions{}) // for its fsync

	crashed := newFixture(t, Options{FS: cloneFiles(files)})
	_, redelivered := takeAll(t, crashed.Log(log.ID()).Groups()[0])
	equal(t, "redelivered", redelivered, 1)
}

func TestWhoeverFindsHeldMessagesTrimmedWakesTheGroup(t *testing.T) {
	f := newFixture(t, Options{})
	f.tidying.Lock() // or tidying could find them first
	defer f.tidying.Unlock()
	log := f.createLog(LogOptions{})
	log.SetRetention(retention.Policy{MaxAge: time.Minute})
	group := f.createGroup(log, "workers")
	f.fill(log, 1, 1)
	takeAll(t, group)
	group.Retry(0, time.Hour)
	woken := make(chan struct{}, 1)
	defer log.Watch(func() { signal(woken) })()
	f.advance(2 * time.Minute)
	equal(t, "trimmed", groupStats(t, group).Trimmed, 1)
	equal(t, "wakes", len(woken), 1)
}

func TestANewGroupHasLostNothing(t *testing.T) {
	f := newFixture(t, Options{})
	log := f.createLog(LogOptions{})
	log.SetRetention(retention.Policy{MaxMessages: 1})
	f.fill(log, 5, 1)
	equal(t, "trimmed", groupStats(t, f.createGroup(log, "workers")).Trimmed, 0)
}

func TestEveryTrimFromUnderAGroupIsLogged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var logs bytes.Buffer
		f := newFixture(t, Options{Logger: slog.New(slog.NewTextHandler(&logs, nil))})
		log := f.createLog(LogOptions{})
		log.SetRetention(retention.Policy{MaxMessages: 1})
		f.createGroup(log, "workers")
		for range 3 {
			f.fill(log, 5, 1)
			time.Sleep(2 * tidyInterval)
		}
		time.Sleep(2 * trimLogInterval)
		check(t, f.Close())
		totals := regexp.MustCompile(`total=\d+`).FindAllString(logs.String(), -1)
		equalSlices(t, "warnings", totals, []string{"total=4", "total=14"})
	})
}
