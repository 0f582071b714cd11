package stream

import (
	"testing"
	"time"

	"github.com/runnel/runnel/retention"
)

func TestALogKeptUntilSettledFollowsItsSlowestGroup(t *testing.T) {
	forJournals(t, func(t *testing.T, newFixture fixtureMaker) {
		f := newFixture(t, Options{ChunkBytes: 256})
		log := f.createLog(LogOptions{})
		log.SetRetention(retention.Policy{UntilSettled: true})
		holds := func(when string, first, next int64) {
			t.Helper()
			f.settle()
			equal(t, when, f.stats(log), Stats{First: first, Next: next, Messages: next - first, Bytes: (next - first) * 10})
		}
		f.fill(log, 100, 10)
		holds("with no group", 0, 100)

		fast, slow := f.createGroup(log, "fast"), f.createGroup(log, "slow")
		takeAll(t, fast)
		fast.Ack(0, 100)
		holds("before one has read", 0, 100)

		takeAll(t, slow)
		slow.Ack(0, 37)
		slow.Retry(37, time.Hour)
		slow.Ack(38, 62)
		holds("while a retry waits", 37, 100)

		late := f.createGroup(log, "late")
		slow.Ack(37, 1)
		holds("with a new group", 37, 100)
		equal(t, "trimmed", groupStats(t, late).Trimmed+groupStats(t, slow).Trimmed, 0)

		_, err := late.Reset(90)
		check(t, err)
		holds("once that has moved", 90, 100)
		_, err = late.Delete()
		check(t, err)
		holds("once that has gone", 100, 100)
		equal(t, "bytes stored", f.storedBytes(), 0)

		f.reopenVerified()
		log = f.Log(log.ID())
		holds("after a restart", 100, 100)
	})
}

func TestLimitsStillHoldForALogKeptUntilSettled(t *testing.T) {
	f := newFixture(t, Options{})
	log := f.createLog(LogOptions{})
	log.SetRetention(retention.Policy{UntilSettled: true, MaxMessages: 3})
	group := f.createGroup(log, "workers")
	f.fill(log, 10, 1)
	equal(t, "trimmed", groupStats(t, group).Trimmed, 7)
	takeAll(t, group)
	group.Ack(7, 2)
	f.settle()
	equal(t, "messages", f.stats(log).Messages, 1)
}
