package stream

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/runnel/runnel/stream/internal/format"
)

// held returns the messages that the log should show.
func (m *logModel) held() []received {
	return slices.DeleteFunc(slices.Clone(m.messages[m.floor:]), func(each received) bool { return m.holes[each.offset] })
}

func (m *logModel) makeHole(offset int64) {
	if m.holes == nil {
		m.holes = map[int64]bool{}
	}
	m.holes[offset] = true
}

// someOffsets returns a few offsets or a long run, some of them outside the log.
func (m *logModel) someOffsets(random *rand.Rand) (offsets []int64) {
	next := int64(len(m.messages))
	first := pick(random, m.floor, next-3, m.floor+random.Int64N(next-m.floor+1)) - 1
	if random.IntN(3) == 0 {
		return offsetRange(first, first+random.Int64N(70))
	}
	for range 1 + random.IntN(5) {
		offsets = append(offsets, first+random.Int64N(pick[int64](random, 5, 100)))
	}
	return offsets
}

// erase makes holes of those offsets that the log holds, and returns them.
func (m *logModel) erase(offsets []int64) (erased []int64) {
	for _, each := range m.held() {
		if slices.Contains(offsets, each.offset) {
			m.makeHole(each.offset)
			erased = append(erased, each.offset)
		}
	}
	return erased
}

// eraseSome erases from two logs, in one batch with appends.
func (h *logHistory) eraseSome() {
	var got, want int64
	offsets := map[*logModel][]int64{}
	for _, model := range h.models[h.random.IntN(2):][:2] {
		end := int64(len(model.messages))
		offsets[model] = slices.DeleteFunc(model.someOffsets(h.random), func(offset int64) bool { return offset >= end })
		want += int64(len(model.erase(offsets[model])))
	}
	b := new(Batch)
	if h.random.IntN(3) == 0 {
		b = h.someAppends()
	}
	for model, some := range offsets {
		b.Erase(h.Log(model.id), some, &got)
	}
	h.commit(b)
	equal(h.t, "erased", got, want)
}

// placeSome appends at offsets of its own choice, some of them taken.
func (h *logHistory) placeSome(model *logModel) {
	var b Batch
	log := h.Log(model.id)
	for range pick(h.random, 1, 3, 60) {
		next := int64(len(model.messages))
		offset := next + pick[int64](h.random, 0, 0, 0, 1, 20, -1, -9)
		at := pick(h.random, time.Time{}, h.Now().Add(-3*time.Second), h.Now().Add(-time.Second), h.Now().Add(time.Hour))
		size := h.random.IntN(80)
		if h.random.IntN(300) == 0 {
			size = LargeBody + 1
		}
		entry := newEntry(h.randomValue(), bodyFor(model.id, offset, size))
		err := b.AppendAt(log, entry, offset, at)
		if offset < 0 || offset >= model.placed && offset < next {
			wantError(h.t, err, ErrBadOffset)
			continue
		}
		if offset < next {
			if err != nil {
				wantError(h.t, err, ErrBadOffset) // before the batch has placed anything higher
			}
			continue
		}
		check(h.t, err)
		previous, arrival := int64(0), h.clock.Load()
		if next > 0 {
			previous = model.messages[next-1].arrival
		}
		if !at.IsZero() {
			arrival = min(arrival, at.UnixMicro())
		}
		for ; next < offset; next++ {
			model.messages = append(model.messages, received{offset: next, arrival: previous})
			model.makeHole(next)
		}
		model.messages = append(model.messages, received{offset, max(arrival, previous), entry.Size, string(entry.Head), string(entry.Body)})
		model.placed = offset + 1
	}
	h.commit(&b)
}

func (h *logHistory) compareCounts(model *logModel) {
	log, held := h.Log(model.id), offsetsOf(model.held())
	first := h.random.Int64N(int64(len(model.messages))+10) - 5
	end := first + h.random.Int64N(pick[int64](h.random, 10, 1000))
	v, err := log.retainedView()
	check(h.t, err)
	count, err := log.count(v, format.Range{First: max(first, v.front.Floor), End: min(end, v.visible.Next)})
	check(h.t, err)
	equal(h.t, "the count", count, int64(indexOfOffset(held, end)-indexOfOffset(held, first)))
	newest, err := log.Newest()
	check(h.t, err)
	equal(h.t, "the newest", newest, slices.Max(append(held, model.floor-1)))
}

// eraseSome erases messages in every state that a group has.
func (h *groupHistory) eraseSome() {
	offsets := h.log.someOffsets(h.random)
	var got, want int64
	for _, offset := range h.log.erase(offsets) {
		if !h.consumed || offset >= h.position || h.unsettled[offset] != nil {
			want++
		}
		delete(h.unsettled, offset)
	}
	var b Batch
	b.Erase(h.group.Log(), offsets, &got)
	h.commit(&b)
	equal(h.t, "erased", got, want)
	if !h.consumed {
		h.log.retain(0)
	}
}
