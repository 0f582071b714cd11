package stream

import (
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/runnel/runnel/retention"
	"github.com/runnel/runnel/stream/internal/format"
)

// pending is the model of a message that a group has looked at and not settled.
type pending struct {
	out, seen, delayed bool
	offeredAs          Delivery
	failures           int64
	// due is set while the message waits.
	due int64
}

type offered struct {
	offset int64
	Delivery
	delayed bool
}

// groupHistory drives a group beside a model that recomputes everything from a map.
type groupHistory struct {
	*fixture
	random   *rand.Rand
	consumed bool
	settings GroupOptions
	group    *Group

	log               logModel
	position, trimmed int64
	// keysKnownFrom is the floor when order keys were last read from the messages.
	keysKnownFrom int64
	unsettled     map[int64]*pending
}

func firstByte(head []byte) (uint64, bool) {
	if len(head) == 0 {
		return 0, false
	}
	return uint64(head[0]), true
}

func TestGroupsAgreeWithAModel(t *testing.T) { forJournals(t, testGroupsAgreeWithAModel) }

func testGroupsAgreeWithAModel(t *testing.T, newFixture fixtureMaker) {
	forSeeds(t, 12, func(t *testing.T, random *rand.Rand) {
		options := Options{ChunkBytes: pick(random, 128, 1024, 0), CacheBytes: pick[int64](random, 4, 0)}
		h := &groupHistory{fixture: newFixture(t, options), random: random, consumed: random.IntN(3) == 0, unsettled: map[int64]*pending{}}
		log := h.createLog(LogOptions{Consumed: h.consumed})
		h.log.id, h.group = log.ID(), h.createGroup(log, "workers")
		h.settings = GroupOptions{Settings: []byte("settings"), PauseForRetries: random.IntN(4) == 0}
		if !h.consumed {
			h.log.policy.MaxMessages = pick[int64](random, 0, 40, 150)
			if random.IntN(2) == 0 {
				h.settings.OrderKey = firstByte
			}
			if random.IntN(3) == 0 {
				h.settings.Selection = having(true, "a", "b", "c")
			}
		}
		h.configure()
		for range 500 {
			h.step()
			h.compareStats()
		}
		if h.consumed {
			h.drainQueue()
		}
	})
}

func (h *groupHistory) configure() {
	h.group.Log().SetRetention(retention.Policy{MaxMessages: h.log.policy.MaxMessages})
	check(h.t, h.group.Configure(h.settings))
	h.keysKnownFrom = h.log.floor
}

func (h *groupHistory) step() {
	switch roll := h.random.IntN(100); {
	case roll < 15:
		h.appendSome()
	case roll < 18:
		h.eraseSome()
	case roll < 40:
		h.offer(pick(h.random, 0, 1, 5, 80))
	case roll < 80:
		for _, offset := range h.offsets(func(_ int64, p *pending) bool { return p.out }) {
			if h.random.IntN(3) == 0 {
				h.finish(offset)
			}
		}
	case roll < 87:
		h.advance(time.Second)
	case roll < 94:
		for range pick(h.random, 1, calmTidyPasses+1) {
			check(h.t, h.Tidy())
		}
	case roll < 96:
		h.configure()
	case roll < 98:
		h.restart()
	case h.consumed:
		h.purge()
	case len(h.offsets(func(_ int64, p *pending) bool { return p.out })) == 0:
		to := h.random.Int64N(int64(len(h.log.messages)) + 5)
		ticket, err := h.group.Reset(to)
		check(h.t, err)
		h.Wait(ticket)
		h.position = max(h.log.floor, min(to, int64(len(h.log.messages))))
		clear(h.unsettled)
	}
}

func (h *groupHistory) offsets(match func(int64, *pending) bool) []int64 {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(h.unsettled)), func(offset int64) bool { return !match(offset, h.unsettled[offset]) })
}

func (h *groupHistory) appendSome() {
	var b Batch
	for range pick(h.random, 1, 4, 40) {
		offset := int64(len(h.log.messages))
		entry := newEntry(pick(h.random, "", "a", "b", "c", "d"), bodyFor(h.log.id, offset, h.random.IntN(60)))
		b.Append(h.group.Log(), entry)
		h.log.messages = append(h.log.messages, received{offset: offset, arrival: h.clock.Load(), size: entry.Size, head: string(entry.Head), body: string(entry.Body)})
	}
	h.commit(&b)
	if !h.consumed {
		h.log.retain(0)
	}
}

func (h *groupHistory) blocked(offset int64) bool {
	head := h.log.messages[offset].head
	if h.settings.OrderKey == nil || head == "" {
		return false
	}
	for other := range h.unsettled {
		if other < offset && other >= h.keysKnownFrom && h.log.messages[other].head == head {
			return true
		}
	}
	return false
}

func (h *groupHistory) ready(offset int64, p *pending) bool {
	return !p.out && p.due == 0 && !h.blocked(offset)
}

func (h *groupHistory) waiting() []int64 {
	return h.offsets(func(_ int64, p *pending) bool { return p.due > 0 })
}

func (h *groupHistory) offer(limit int) {
	var want, got []offered
	take := func(offset int64) {
		p := h.unsettled[offset]
		p.offeredAs, p.out, p.seen = Delivery{Redelivered: p.seen, Failures: p.failures}, true, true
		want = append(want, offered{offset, p.offeredAs, p.delayed})
	}
	for _, p := range h.unsettled {
		if p.due <= h.clock.Load() {
			p.due = 0
		}
	}
	ready, retrying := h.offsets(h.ready), h.settings.PauseForRetries && len(h.waiting()) > 0
	if unseen := slices.IndexFunc(ready, func(offset int64) bool { return !h.unsettled[offset].seen }); retrying && unseen >= 0 {
		ready = ready[:unseen]
	}
	for _, offset := range ready[:min(limit, len(ready))] {
		take(offset)
	}
	paused := len(ready) > limit || retrying
	for ; !paused && h.position < int64(len(h.log.messages)); h.position++ {
		if selection := h.settings.Filter; h.log.holes[h.position] || selection != nil && !selection.Match(headFields(h.log.messages[h.position].head)) {
			continue
		}
		blocked := h.blocked(h.position)
		if !blocked && len(want) == limit {
			break
		}
		h.unsettled[h.position] = &(pending{})
		if !blocked {
			take(h.position)
		}
	}
	for progress := Yielded; progress == Yielded; {
		var err error
		progress, err = h.group.Offer(func(m *Message, delivery Delivery) bool {
			if len(got) == limit {
				return false
			}
			if string(m.Body) != h.log.messages[m.Offset].body {
				h.t.Errorf("offset %d has the body %q", m.Offset, m.Body)
			}
			got = append(got, offered{m.Offset, delivery, m.Delayed()})
			return true
		})
		check(h.t, err)
	}
	equalSlices(h.t, "offers", got, want)
}

func (h *groupHistory) finish(offset int64) {
	p := h.unsettled[offset]
	p.out = false
	switch h.random.IntN(12) {
	case 0:
		h.group.Release(offset, 1)
	case 1:
		h.group.Return(offset, p.offeredAs)
		p.seen = p.offeredAs.Redelivered
	case 2:
		delay := pick(h.random, 0, 1500*time.Millisecond)
		h.group.Retry(offset, delay)
		p.delayed = delay > 0
		p.failures++
		if delay > 0 {
			p.due = h.clock.Load() + delay.Microseconds()
		}
		equal(h.t, "failures", h.group.Failures(offset), p.failures)
	case 3:
		var b Batch
		b.Settle(h.group, offset)
		h.commit(&b)
		delete(h.unsettled, offset)
	default:
		h.group.Ack(offset, 1)
		delete(h.unsettled, offset)
	}
}

func (h *groupHistory) restart() {
	// A retry that is due but not yet offered is stored as waiting, so let none be.
	h.advance(time.Minute)
	h.reopenVerified()
	h.group = h.Log(h.log.id).Groups()[0]
	equal(h.t, "settings", string(h.group.Settings()), "settings")
	h.configure()
	for _, p := range h.unsettled {
		p.out, p.due = false, 0
	}
	h.followRetention()
	h.offer(0)
}

func (h *groupHistory) purge() {
	ready := h.offsets(h.ready)
	next := int64(len(h.log.messages))
	equal(h.t, "purged", h.group.Purge(), int64(len(ready))+h.countAhead(next))
	for _, offset := range ready {
		delete(h.unsettled, offset)
	}
	h.position = next
}

// countAhead counts the messages from the position up to an offset.
func (h *groupHistory) countAhead(end int64) (count int64) {
	for offset := h.position; offset < end; offset++ {
		if !h.log.holes[offset] {
			count++
		}
	}
	return count
}

func (h *groupHistory) followRetention() {
	h.trimmed += h.countAhead(h.log.floor)
	h.position = max(h.position, h.log.floor)
	for _, offset := range h.offsets(func(offset int64, p *pending) bool { return offset < h.log.floor && !p.out }) {
		delete(h.unsettled, offset)
		h.trimmed++
	}
}

func (h *groupHistory) compareStats() {
	h.followRetention()
	want := GroupStats{Position: h.position, Trimmed: h.trimmed, Appended: int64(len(h.log.messages))}
	for _, message := range h.log.messages {
		want.AppendedBytes += message.size
		switch p := h.unsettled[message.offset]; {
		case h.log.holes[message.offset]:
		case p != nil && p.out:
			want.Out++
		case p != nil && p.due > 0:
			want.Waiting++
		case p != nil || message.offset >= h.position:
			want.Unread++
			if h.consumed {
				want.UnreadBytes += message.size
			}
		}
	}
	got, err := h.group.Stats()
	check(h.t, err)
	equal(h.t, "stats", got, want)
	h.compareOldest()
	equal(h.t, "whether a retry is due", h.group.NextDue().IsZero(), want.Waiting == 0)
}

func (h *groupHistory) compareOldest() {
	var want time.Time
	for _, m := range h.log.held() {
		unread := m.offset >= h.position && (h.settings.Filter == nil || h.settings.Filter.Match(headFields(m.head)))
		if unread || h.unsettled[m.offset] != nil {
			want = time.UnixMicro(m.arrival)
			break
		}
	}
	got, progress, err := h.group.Oldest()
	check(h.t, err)
	equal(h.t, "progress", progress, CaughtUp)
	equal(h.t, "the oldest unsettled", got, want)
}

func (h *groupHistory) drainQueue() {
	h.advance(time.Minute)
	h.offer(len(h.log.messages))
	h.group.Ack(0, int64(len(h.log.messages)))
	h.settle()
	next := int64(len(h.log.messages))
	equal(h.t, "a drained queue", h.stats(h.group.Log()), Stats{First: next, Next: next})
	equal(h.t, "its keys", h.countKeys(format.Between(format.KindRun.Key(), format.KindPayload.All().Upper)), 0)
}
