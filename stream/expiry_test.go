package stream

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/runnel/runnel/retention"
	"github.com/runnel/runnel/stream/internal/format"
)

// agedLogs makes logs of one message each. The first keeps it for a minute, and each of the rest for a minute more.
func (f *fixture) agedLogs(count int) (logs []*Log) {
	var b Batch
	for index := range count {
		log := f.CreateLog(&b, LogOptions{})
		b.Append(log, newEntry("", []byte("hello")))
		logs = append(logs, log)
		log.SetRetention(retention.Policy{MaxAge: time.Duration(index+1) * time.Minute})
	}
	f.commit(&b)
	return logs
}

func TestALogAtRestIsLeftAloneUntilAMessageExpires(t *testing.T) {
	forJournals(t, func(t *testing.T, newFixture fixtureMaker) {
		const count = tidyBatchLogs + 10
		f := newFixture(t, Options{})
		f.agedLogs(count)
		f.settle()
		queued := f.untidy.added()
		f.advance(30 * time.Second)
		f.settle()
		equal(t, "visits while nothing expires", f.untidy.added()-queued, 0)

		f.advance(3 * time.Minute)
		f.settle()
		equal(t, "tails", f.countKeys(format.KindTail.All()), count-3)
		equal(t, "only the three were visited", f.untidy.added()-queued <= 3*(calmTidyPasses+2), true)
	})
}

func TestExpiryFollowsThePolicyAndTheClock(t *testing.T) {
	f := newFixture(t, Options{})
	logs := f.agedLogs(3)
	f.settle()
	logs[2].SetRetention(retention.Policy{MaxAge: time.Second})
	logs[0].SetRetention(retention.Policy{})
	f.settle()
	f.advance(2 * time.Second)
	f.settle()
	equal(t, "tails once the shorter age has passed", f.countKeys(format.KindTail.All()), 2)

	f.advance(-24 * time.Hour)
	f.settle()
	f.advance(3 * time.Minute)
	f.settle()
	equal(t, "tails, counting from the correction", f.countKeys(format.KindTail.All()), 1)
	equal(t, "messages with no limit", f.stats(logs[0]).Messages, 1)
}

func TestAStartNeitherReadsNorWritesForLogsAtRest(t *testing.T) {
	f := newFixture(t, Options{})
	f.agedLogs(20)
	f.advance(90 * time.Second)
	f.settle()
	f.agedLogs(20) // these are never tidied
	var b Batch
	check(t, b.AppendAt(f.createLog(LogOptions{}), newEntry("", []byte("copied")), 0, time.Time{}))
	f.commit(&b)
	f.reopen()
	commits := f.pipeline.evaluated.Load()
	for _, log := range f.Logs() {
		log.SetRetention(retention.Policy{MaxAge: time.Hour})
	}
	f.settle()
	equal(t, "commits", f.pipeline.evaluated.Load(), commits)
	for _, log := range f.Logs() {
		equal(t, "bytes of the tail that were read", len(log.view().tail), 0)
	}
}

func TestTotalsAreTheSumOfTheirLogs(t *testing.T) {
	forJournals(t, func(t *testing.T, newFixture fixtureMaker) {
		f := newFixture(t, Options{ChunkBytes: 512})
		random := rand.New(rand.NewPCG(1, 2))
		var totals [2]Totals
		owners := map[*Log]int{}
		logs := make([]*Log, 6)
		for range 400 {
			index := random.IntN(len(logs))
			log := logs[index]
			var b Batch
			switch step := random.IntN(16); {
			case log == nil || step == 0:
				if log == nil {
					log = f.createLog(LogOptions{})
				}
				logs[index], owners[log] = log, random.IntN(len(totals))
				log.CountIn(&totals[owners[log]])
			case step == 1:
				b.DeleteLog(log)
				logs[index] = nil
				delete(owners, log)
			case step == 2:
				check(t, f.Tidy())
			case step < 5:
				log.SetRetention(retention.Policy{MaxAge: time.Duration(random.IntN(3)) * time.Minute, MaxMessages: random.Int64N(9)})
			case step < 7:
				f.advance(20 * time.Second)
			case step < 9 && log.End() > 0:
				b.Erase(log, []int64{log.End() - 1}, new(int64))
			default:
				f.fill(log, 1+random.IntN(3), 40)
			}
			f.commit(&b)
			f.Recount()
			got := [2]Stats{totals[0].Stats(), totals[1].Stats()}
			var want [2]Stats
			for log, owner := range owners {
				held, sum := f.stats(log), &want[owner]
				sum.Messages, sum.Bytes = sum.Messages+held.Messages, sum.Bytes+held.Bytes
			}
			equal(t, "totals", got, want)
		}
	})
}

// A scrub that is due at the start reaches the logs before tidying has read the clock.
func TestAnExpiryIsScheduledBeforeTheFirstTidying(t *testing.T) {
	f := newFixture(t, Options{})
	log := f.agedLogs(1)[0]
	f.settle()
	f.expiries.mu.Lock()
	f.expiries.timeline = nil
	f.expiries.mu.Unlock()
	log.scheduleExpiry(new(log.view()))
	f.advance(2 * time.Minute)
	f.settle()
	equal(t, "tails", f.countKeys(format.KindTail.All()), 0)
}
