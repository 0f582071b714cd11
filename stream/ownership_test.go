package stream

import (
	"bytes"
	"errors"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
)

func (f *fixture) due() []Scheduled {
	f.t.Helper()
	due, _, err := f.Due(1 << 20)
	check(f.t, err)
	return due
}

func (f *fixture) scheduleNow(values ...string) {
	var b Batch
	for _, value := range values {
		b.Schedule(f.Now(), []byte(value))
	}
	f.commit(&b)
}

func TestUnschedulingWhatIsNotThereDoesNothing(t *testing.T) {
	forJournals(t, func(t *testing.T, start fixtureMaker) {
		f, other := start(t, Options{}), newFixture(t, Options{})
		f.scheduleNow("twice in a batch", "in two batches", "altered", "kept")
		other.advance(time.Second)
		other.scheduleNow("foreign")
		due := f.due()
		due[2].Due, due[2].Value = time.Time{}, nil

		var b Batch
		for _, entry := range []Scheduled{due[0], due[0], due[1], due[2], {}, other.due()[0]} {
			b.Unschedule(entry)
		}
		f.submit(&b)
		b.Unschedule(due[1])
		f.commit(&b)
		equal(t, "scheduled", f.Metrics().Scheduled, 1)
		check(t, Restore(bytes.NewReader(f.backup()), Options{FS: vfs.NewMem(), Dir: "/data"}))

		f.reopenVerified()
		b.Unschedule(due[0])
		b.Unschedule(due[3])
		f.commit(&b)
		equal(t, "scheduled after a restart", f.Metrics().Scheduled, 0)
		f.reopenVerified()
	})
}

func TestBatchThatWouldSpoilTheStoreIsRefusedWhole(t *testing.T) {
	f, other := newFixture(t, Options{}), newFixture(t, Options{})
	stale := f.createLog(LogOptions{})
	f.reopen()
	log, queue := f.Log(stale.ID()), f.createLog(LogOptions{Consumed: true})
	f.createGroup(log, "taken")
	consumers := f.createGroup(queue, "")
	foreign := other.createLog(LogOptions{})
	foreignGroup := other.createGroup(foreign, "")
	uncommitted := f.CreateLog(new(Batch), LogOptions{})
	entry := newEntry("", nil)

	for name, add := range map[string]func(*Batch){
		"appending to a foreign log":       func(b *Batch) { b.Append(foreign, entry) },
		"appending to a log from before":   func(b *Batch) { b.Append(stale, entry) },
		"appending to a log never created": func(b *Batch) { b.Append(uncommitted, entry) },
		"deleting a foreign log":           func(b *Batch) { b.DeleteLog(foreign) },
		"removing from a foreign log":      func(b *Batch) { b.Remove(foreign, 0) },
		"deleting a log never created":     func(b *Batch) { b.DeleteLog(uncommitted) },
		"creating a foreign log":           func(b *Batch) { other.CreateLog(b, LogOptions{}) },
		"settling in a foreign group":      func(b *Batch) { b.Settle(foreignGroup, 0) },
		"a group of a foreign log":         func(b *Batch) { foreign.CreateGroup(b, "new", 0) },
		"a group of a log never created":   func(b *Batch) { uncommitted.CreateGroup(b, "new", 0) },
		"a group whose name is taken":      func(b *Batch) { log.CreateGroup(b, "taken", 0) },
		"a queue's second group":           func(b *Batch) { queue.CreateGroup(b, "new", 0) },
		"one group twice": func(b *Batch) {
			log.CreateGroup(b, "new", 0)
			log.CreateGroup(b, "new", 0)
		},
	} {
		var b Batch
		b.Append(log, entry)
		add(&b)
		if _, err := f.Commit(&b); err == nil || log.End() > 0 {
			t.Errorf("%s gave %v, and the log ends at %d", name, err, log.End())
		}
	}
	_, err := consumers.Reset(0)
	equal(t, "a queue can be reset", err == nil, false)
	f.reopenVerified()
	other.reopenVerified()
	equal(t, "logs", len(f.Logs()), 2)
}

func TestReadingAClosedBodyIsNotTakenForDamage(t *testing.T) {
	f := newFixture(t, Options{})
	log := f.createLog(LogOptions{})
	f.fill(log, 1, 2*LargeBody)
	cursor, err := log.NewCursor(CursorOptions{})
	check(t, err)
	var body *Body
	_, err = cursor.Read(func(m *Message) bool {
		body = m.OpenBody()
		return true
	})
	check(t, err)
	body.Close()
	body.Close()
	f.deleteLog(log)
	f.settle()
	if _, err := body.ReadAll(); err == nil || errors.Is(err, ErrDamaged) || !f.Health().Writable() {
		t.Fatalf("it gave %v, and the store's health is %+v", err, f.Health())
	}
}

func TestGivingAMessageBackTwiceOffersItOnce(t *testing.T) {
	giveBack := []func(*Group){
		func(g *Group) { g.Release(0, 1) },
		func(g *Group) { g.Return(0, Delivery{}) },
		func(g *Group) { g.Retry(0, 0) },
		func(g *Group) { g.Retry(0, time.Second) },
		func(g *Group) { g.Requeue(0) },
	}
	f := newFixture(t, Options{})
	queue := f.createLog(LogOptions{Consumed: true})
	group := f.createGroup(queue, "")
	f.fill(queue, 1, 10)
	takeAll(t, group)
	for _, first := range giveBack {
		for _, second := range giveBack {
			first(group)
			second(group)
			f.advance(time.Minute)
			equal(t, "offers", countOffers(t, group), 1)
			stats := groupStats(t, group)
			equal(t, "out, unread and unread bytes", [3]int64{stats.Out, stats.Unread, stats.UnreadBytes}, [3]int64{1, 0, 0})
		}
	}
}

func countOffers(t *testing.T, group *Group) int {
	offsets, _ := takeAll(t, group)
	return len(offsets)
}
