package stream

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/runnel/runnel/filter"
	"github.com/runnel/runnel/retention"
)

// sleeper reads only when it has been woken, and its twin, which watches nothing, after every step.
type sleeper struct {
	woken        atomic.Bool
	cursor, twin *Cursor
	watcher      *Watcher
	progress     Progress
}

func (s *sleeper) wake() { s.woken.Store(true) }

func newSleeper(t *testing.T, log *Log, options CursorOptions) *sleeper {
	t.Helper()
	s := &sleeper{}
	var err error
	s.twin, err = log.NewCursor(options)
	check(t, err)
	s.cursor, err = log.NewCursor(options)
	check(t, err)
	s.watcher = log.WatchSelected(options.Filter, s.wake)
	s.cursor.Follow(s.watcher)
	s.wake()
	return s
}

// compare has both read up to a limit of messages, as a consumer with little credit does.
func (s *sleeper) compare(t *testing.T, limit int) {
	t.Helper()
	want, progress, err := drain(s.twin, limit)
	check(t, err)
	var got []received
	woken := s.woken.Swap(false)
	if woken || s.progress == Stopped {
		got, s.progress, err = drain(s.cursor, limit)
		check(t, err)
	}
	equalSlices(t, "messages", got, want)
	equal(t, "progress", s.progress, progress)
}

// sleepingGroup is a sleeper for a group.
type sleepingGroup struct {
	woken       atomic.Bool
	group, twin *Group
}

func (s *sleepingGroup) configure(t *testing.T, selection Selection) {
	t.Helper()
	check(t, s.group.Configure(GroupOptions{Selection: selection}))
	check(t, s.twin.Configure(GroupOptions{Selection: selection}))
	s.woken.Store(true)
}

func takeAndAck(t *testing.T, g *Group) (offsets []int64) {
	t.Helper()
	for progress := Yielded; progress == Yielded; {
		var err error
		progress, err = g.Offer(func(m *Message, _ Delivery) bool {
			offsets = append(offsets, m.Offset)
			return true
		})
		check(t, err)
	}
	for _, offset := range offsets {
		g.Ack(offset, 1)
	}
	return offsets
}

func (s *sleepingGroup) compare(t *testing.T, withStats bool) {
	t.Helper()
	var got []int64
	woken := s.woken.Swap(false)
	if woken {
		got = takeAndAck(t, s.group)
	}
	equalSlices(t, "offers", got, takeAndAck(t, s.twin))
	if !withStats {
		return
	}
	stats, err := s.group.Stats()
	check(t, err)
	want, err := s.twin.Stats()
	check(t, err)
	// The twin also counts messages that it would not have selected, if they go before it is run.
	want.Trimmed = min(want.Trimmed, stats.Trimmed)
	equal(t, "stats", stats, want)
}

// wakingHistory is a seeded life of one log, in which commits are in flight for many steps.
type wakingHistory struct {
	*fixture
	random   *rand.Rand
	log      *Log
	sleepers []*sleeper
	groups   []*sleepingGroup
}

func (h *wakingHistory) values(most int) (values []string) {
	for range h.random.IntN(most + 1) {
		values = append(values, fmt.Sprint("v", h.random.IntN(24)))
	}
	return values
}

func (h *wakingHistory) selection() Selection {
	one := having(h.random.IntN(6) == 0, h.values(2)...)
	switch h.random.IntN(8) {
	case 0:
		one.Filter = filter.All(one.Filter, having(false, h.values(12)...).Filter)
	case 1:
		one.Filter = filter.Prefix(filter.FilterValue, "v2")
	}
	return one
}

func (h *wakingHistory) publish() {
	var b Batch
	offset, placed := h.log.End(), h.random.IntN(8) == 0
	for range 1 + h.random.IntN(3)*h.random.IntN(3) {
		entry := newEntry(strings.Join(h.values(2), " "), make([]byte, h.random.IntN(100)))
		if placed {
			offset += 1 + h.random.Int64N(3)
			check(h.t, b.AppendAt(h.log, entry, offset, time.Time{}))
			continue
		}
		if h.random.IntN(4) == 0 {
			entry.Producer, entry.Sequence = []byte("p"), offset-h.random.Int64N(20)
		}
		b.Append(h.log, entry)
	}
	h.submit(&b)
}

func (h *wakingHistory) join(t *testing.T) {
	options := CursorOptions{From: h.log.End() - h.random.Int64N(2)*h.random.Int64N(40), Selection: h.selection()}
	switch h.random.IntN(5) {
	case 0:
		options.Until = &Bound{Offset: h.log.End() + h.random.Int64N(30)}
	case 1:
		options.Last = 1 + h.random.Int64N(3)
	}
	h.sleepers = append(h.sleepers, newSleeper(t, h.log, options))
}

// whileCommitting runs work that waits for its own commits.
func (h *wakingHistory) whileCommitting(work func()) {
	h.delays.resume()
	work()
	ticket, err := h.CommitEmpty()
	check(h.t, err)
	check(h.t, h.Await(ticket))
	h.delays.hold()
}

func (h *wakingHistory) step(t *testing.T) {
	switch choice := h.random.IntN(40); {
	case choice < 16:
		h.publish()
	case choice < 28:
		h.delays.step(1 + h.random.IntN(3))
	case choice < 32:
		h.join(t)
	case choice < 36 && len(h.sleepers) > 0:
		h.sleepers[0].watcher.Stop()
		h.sleepers = h.sleepers[1:]
	case choice == 36:
		h.whileCommitting(func() {
			var b Batch
			b.Erase(h.log, []int64{max(0, h.log.End()-1-h.random.Int64N(10))}, new(int64))
			h.commit(&b)
		})
	case choice == 37:
		h.log.SetRetention(retention.Policy{MaxMessages: h.random.Int64N(30)})
	case choice == 38:
		h.whileCommitting(func() { check(t, h.Tidy()) })
	case len(h.groups) > 0:
		h.groups[h.random.IntN(len(h.groups))].configure(t, h.selection())
	}
}

func TestWakingByTermsAgreesWithWakingEveryone(t *testing.T) {
	seeds := uint64(60)
	if testing.Short() {
		seeds = 12
	}
	for seed := range seeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			h := &wakingHistory{fixture: newDelayedFixture(t, Options{ChunkBytes: 1 << 10}), random: rand.New(rand.NewPCG(seed, 16))}
			h.log = h.createLog(LogOptions{})
			// With no group the index comes and goes, and so commits are evaluated without it.
			for number := range seed % 2 * 3 {
				s := &sleepingGroup{group: h.createGroup(h.log, fmt.Sprint("g", number)), twin: h.createGroup(h.log, fmt.Sprint("twin", number))}
				s.group.Watch(func() { s.woken.Store(true) })
				s.configure(t, h.selection())
				h.groups = append(h.groups, s)
			}
			h.delays.hold()
			for range 500 {
				h.step(t)
				for _, s := range h.sleepers {
					s.compare(t, h.random.IntN(6)-1)
				}
				for _, s := range h.groups {
					s.compare(t, h.random.IntN(10) == 0)
				}
			}
		})
	}
}

func TestSleepingReadersAreNotWokenAndDoNotRescan(t *testing.T) {
	f := newFixture(t, Options{ChunkBytes: 1 << 10})
	log := f.createLog(LogOptions{})
	looked := 0
	selection := having(false, "mine")
	selection.Filter = filter.All(having(false, "common").Filter, selection.Filter)
	log.WatchSelected(having(false, "common").Filter, func() {})
	s := newSleeper(t, log, CursorOptions{Selection: selection})
	s.compare(t, -1)
	for range 200 {
		f.append(log, newEntry("common other", make([]byte, 100)))
	}
	equal(t, "woken by others' messages", s.woken.Load(), false)
	equal(t, "where it would be", s.watcher.Next(s.cursor.Position()), 200)

	f.append(log, newEntry("common mine", nil))
	equal(t, "woken by its own", s.woken.Load(), true)
	skipped := f.activity.chunksSkipped.Load()
	_, err := s.cursor.Read(func(*Message) bool { looked++; return true })
	check(t, err)
	equal(t, "messages", looked, 1)
	equal(t, "summaries tested", f.activity.chunksSkipped.Load(), skipped)

	s.woken.Store(false)
	var b Batch
	b.DeleteLog(log)
	f.commit(&b)
	equal(t, "woken by the deletion", s.woken.Load(), true)
}

func TestSleepingGroupKeepsUp(t *testing.T) {
	f := newFixture(t, Options{})
	log := f.createLog(LogOptions{})
	g := f.createGroup(log, "g")
	check(t, g.Configure(GroupOptions{Selection: having(false, "mine")}))
	var wakes atomic.Int64
	stop := g.Watch(func() { wakes.Add(1) })

	log.SetRetention(retention.Policy{MaxMessages: 2})
	f.fill(log, 10, 10)
	stats, err := g.Stats()
	check(t, err)
	equal(t, "after a trim", stats, GroupStats{Position: 10, Appended: 10, AppendedBytes: 100})

	log.SetRetention(retention.Policy{UntilSettled: true})
	f.fill(log, 10, 10)
	check(t, f.Tidy())
	equal(t, "messages kept for it", f.stats(log).Messages, 0)

	f.fill(log, 10, 10)
	stop()
	f.fill(log, 10, 10)
	equal(t, "wakes", wakes.Load(), 0)
	f.reopen()
	stats, err = f.Log(log.ID()).Groups()[0].Stats()
	check(t, err)
	equal(t, "the position at which it was last watched", stats.Position, 30)
}
