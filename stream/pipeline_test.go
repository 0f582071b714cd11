package stream

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/runnel/runnel/stream/internal/format"
)

// describe lists all that a store shows.
func (f *fixture) describe() string {
	text := fmt.Sprintln(f.metadata(), f.Metrics().Scheduled)
	for _, log := range f.Logs() {
		text += fmt.Sprintln(log.ID(), log.End(), f.stats(log), f.read(log, CursorOptions{}))
		for _, group := range log.Groups() {
			text += fmt.Sprintln(group.Name(), groupStats(f.t, group))
		}
	}
	return text
}

func TestNothingUnappliedIsVisible(t *testing.T) {
	f := newDelayedFixture(t, Options{})
	logs := []*Log{f.createLog(LogOptions{}), f.createLog(LogOptions{Async: true}), f.createLog(LogOptions{Transient: true})}
	deleted := f.createLog(LogOptions{})
	var wakes atomic.Int64
	wake := func() { wakes.Add(1) }
	defer f.WatchSchedule(wake)()
	defer deleted.Watch(wake)()

	f.delays.hold()
	var b Batch
	created := f.CreateLog(&b, LogOptions{})
	b.DeleteLog(deleted)
	b.Schedule(f.Now())
	last := f.submit(&b)
	logs = append(logs, created)
	for _, log := range logs {
		defer log.Watch(wake)()
		ticket := f.submitEntry(log, newEntry("", nil))
		equal(t, "a later ticket, and synced", [...]bool{ticket > last, f.Synced(ticket)}, [...]bool{true, false})
		equal(t, "the end, and messages", [...]int64{log.End(), f.stats(log).Messages}, [...]int64{1, 0})
		equal(t, "messages read", len(f.read(log, CursorOptions{})), 0)
		last = ticket
	}
	equal(t, "the created and the deleted log", [...]*Log{f.Log(created.ID()), f.Log(deleted.ID())}, [...]*Log{nil, deleted})
	equal(t, "wakes and scheduled entries", [...]int64{wakes.Load(), f.Metrics().Scheduled}, [...]int64{0, 0})

	f.delays.resume()
	check(t, f.Await(last))
	for _, log := range logs {
		equal(t, "messages read", len(f.read(log, CursorOptions{})), 1)
	}
	equal(t, "the created and the deleted log", [...]*Log{f.Log(created.ID()), f.Log(deleted.ID())}, [...]*Log{created, nil})
	equal(t, "wakes and scheduled entries", [...]int64{wakes.Load(), f.Metrics().Scheduled}, [...]int64{6, 1})
}

func TestReadsThatMustSeeAWriteWaitForIt(t *testing.T) {
	f := newDelayedFixture(t, Options{})
	log := f.createLog(LogOptions{})
	var b Batch
	b.Schedule(f.Now())
	f.commit(&b)
	due, _, err := f.Due(1)
	check(t, err)

	f.delays.hold()
	b.Unschedule(due[0])
	b.SetMetadata("key", nil)
	b.Append(log, newEntry("", nil))
	f.submit(&b)
	f.advance(time.Second)
	f.submitEntry(log, newEntry("", nil))
	var reads, started sync.WaitGroup
	for name, read := range map[string]func() (bool, error){
		"Due": func() (bool, error) {
			due, _, err := f.Due(1)
			return len(due) == 0, err
		},
		"Metadata": func() (found bool, err error) {
			err = f.Metadata(func(string, []byte) error { found = true; return nil })
			return found, err
		},
		"OffsetAt": func() (bool, error) {
			offset, err := log.OffsetAt(f.Now())
			return offset == 1, err
		},
	} {
		started.Add(1)
		reads.Go(func() {
			started.Done()
			if saw, err := read(); !saw || err != nil {
				t.Errorf("%s missed the write, with the error %v", name, err)
			}
		})
	}
	started.Wait()
	f.delays.resume()
	reads.Wait()
}

func TestSequencesInFlightOutlastTheCache(t *testing.T) {
	f := newDelayedFixture(t, Options{})
	log := f.createLog(LogOptions{})
	f.delays.hold()
	var last Ticket
	for range 2 {
		var b Batch
		for index := range maxCachedProducers + 1 {
			b.Append(log, &Entry{Producer: fmt.Append(nil, index)})
		}
		last = f.submit(&b)
	}
	f.delays.resume()
	check(t, f.Await(last))
	equal(t, "messages", f.stats(log).Messages, maxCachedProducers+1)
	f.append(log, &Entry{Producer: []byte("another")})
	equal(t, "the cache lets go of what is applied", len(f.producers) <= 1, true)
}

func TestBytesInFlightAreBounded(t *testing.T) {
	const writes, bodyBytes = 6, maxInFlightBytes / 4
	f := newDelayedFixture(t, Options{})
	log := f.createLog(LogOptions{})
	f.delays.hold()
	outcome := make(chan error)
	go func() {
		var err error
		entry := &Entry{Body: make([]byte, bodyBytes)}
		for index := 0; index < writes && err == nil; index++ {
			var b Batch
			b.Append(log, entry)
			_, err = f.Commit(&b)
		}
		outcome <- err
	}()
	f.delays.waitUntil(func() bool { return len(f.delays.queue) >= 3 })
	f.delays.step(1)
	f.delays.waitUntil(func() bool { return len(f.delays.queue) >= 3 })
	equal(t, "messages evaluated", log.End(), 4)
	f.delays.abandon()
	wantError(t, <-outcome, ErrClosed)
}

func TestAbandoningFailsEveryWait(t *testing.T) {
	f := newDelayedFixture(t, Options{})
	log := f.createLog(LogOptions{})
	f.fill(log, 1, 1)
	synced, err := f.CommitEmpty()
	check(t, errors.Join(err, f.Await(synced)))
	f.delays.hold()
	ticket, err := f.CommitEmpty()
	check(t, err)
	outcomes := make(chan error, 4)
	f.Notify(ticket, func(err error) { outcomes <- err })
	f.OnSynced(ticket, func() { t.Error("an abandoned commit was said to be synced") })
	go func() { outcomes <- f.Await(ticket) }()
	go func() { outcomes <- f.Tidy() }()
	go func() { outcomes <- f.Backup(io.Discard) }()

	f.delays.abandon()
	for range cap(outcomes) {
		wantError(t, <-outcomes, ErrClosed)
	}
	f.Wait(ticket)
	wantError(t, f.Await(ticket), errDeposed)
	equal(t, "synced", f.Synced(ticket), false)
	check(t, f.Await(synced))
	_, err = f.CommitEmpty()
	wantError(t, err, ErrClosed)
	_, err = readLog(log, CursorOptions{})
	wantError(t, err, ErrClosed)
	check(t, f.Close())
	equal(t, "entries appended", len(f.delays.queue), 1)
}

func TestARefusedEntryEndsTheStore(t *testing.T) {
	f := newDelayedFixture(t, Options{})
	f.delays.hold()
	ticket, err := f.CommitEmpty()
	check(t, err)
	f.delays.change(func() { f.delays.refusal = errDeposed })
	_, err = f.CommitEmpty()
	wantError(t, err, errDeposed)
	f.delays.change(func() { f.delays.refusal = nil })
	_, err = f.CommitEmpty()
	wantError(t, err, errDeposed)
	wantError(t, f.Await(ticket), errDeposed)
}

func TestANewStoreOnTheEngineEqualsARestart(t *testing.T) {
	forSeeds(t, 4, func(t *testing.T, random *rand.Rand) {
		files := vfs.NewCrashableMem()
		f := newDelayedFixture(t, Options{FS: files, ChunkBytes: 512})
		queue := f.createLog(LogOptions{Consumed: true})
		f.createGroup(queue, "")
		for range 4 {
			f.delays.hold()
			queue = f.Log(queue.ID())
			ends := map[Ticket]int64{0: queue.End()}
			for range 30 {
				ticket := f.submit(f.randomBatch(random, queue))
				ends[ticket] = queue.End()
			}
			f.delays.step(random.IntN(30))
			f.delays.abandon()
			check(t, f.Store.Close())
			var confirmed int64
			for ticket, end := range ends {
				if f.Synced(ticket) {
					confirmed = max(confirmed, end)
				}
			}

			check(t, f.engine.Flush())
			restarted := newFixture(t, Options{FS: cloneFiles(files)})
			f.attach(f.engine)
			equal(t, "the queue's end", f.Log(queue.ID()).End(), confirmed)
			equal(t, "what the stores show", f.describe(), restarted.describe())
			check(t, restarted.Close())
		}
		f.settle()
		f.reopenVerified()
	})
}

// randomBatch appends to the queue, and makes one other change.
func (f *fixture) randomBatch(random *rand.Rand, queue *Log) *Batch {
	b := new(Batch)
	entry := newEntry("", bodyFor(0, queue.End(), pick(random, 10, 100, 1000, LargeBody+1)))
	b.Append(queue, entry)
	other := pick(random, f.Logs()...)
	switch random.IntN(6) {
	case 0:
		f.CreateLog(b, LogOptions{Transient: random.IntN(2) == 0})
	case 1:
		b.SetMetadata(fmt.Sprint(random.IntN(5)), fmt.Append(nil, queue.End()))
	case 2:
		b.Schedule(f.Now())
	case 3:
		if other != queue {
			b.DeleteLog(other)
		}
	case 4:
		b.Append(other, entry)
	case 5:
		group := queue.Groups()[0]
		offsets, _ := takeAll(f.t, group)
		for _, offset := range offsets[:len(offsets)/2] {
			b.Settle(group, offset)
		}
	}
	return b
}

func TestCompactedRangesReachTheJournal(t *testing.T) {
	f := newDelayedFixture(t, Options{})
	log := f.createLog(LogOptions{})
	f.fill(log, 100, 1000)
	var b Batch
	b.DeleteLog(log)
	f.commit(&b)
	f.settle()
	equal(t, "bytes stored", f.storedBytes(), 0)
	check(t, f.Close())
	equal(t, "the first payload is compacted", slices.ContainsFunc(f.delays.compacted, format.Only(format.KindPayload.Key(0)).Overlaps), true)
}

func TestASingleServerCommitsNothingForAnEmptyAnswer(t *testing.T) {
	ticket, err := newFixture(t, Options{}).CommitEmpty()
	check(t, err)
	equal(t, "the ticket", ticket, 0)
}
