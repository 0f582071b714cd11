package stream

import (
	"maps"
	"slices"
)

// OutBytes returns the size of the messages that are out. It reads them, so
// that offering and settling need not remember the size of each.
func (g *Group) OutBytes() (total int64, err error) {
	out := g.copyOut()
	if len(out) == 0 {
		return 0, nil
	}
	var offsets []int64
	for _, word := range slices.Sorted(maps.Keys(out)) {
		offsets = slices.AppendSeq(offsets, wordMembers(word, out[word]))
	}
	next := func() (int64, bool) {
		if len(offsets) == 0 {
			return 0, false
		}
		return offsets[0], true
	}
	err = g.Fetch(next, func(m *Message) bool {
		if m != nil {
			total += m.Size
		}
		offsets = offsets[1:]
		return true
	})
	return total, err
}

// copyOut returns the offsets that are out. Those that are blocked are among the unsent.
func (g *Group) copyOut() offsetSet {
	g.mu.Lock()
	defer g.mu.Unlock()
	out := maps.Clone(g.unsettled)
	for word, mask := range g.unsent {
		out.clearBits(word, mask)
	}
	for _, held := range []rankHeap{g.ready, g.waiting, g.requeued} {
		for _, each := range held {
			out.remove(each.offset)
		}
	}
	return out
}
