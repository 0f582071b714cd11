package stream

import (
	"maps"
	"slices"
	"time"
)

// Oldest returns when the oldest selected message that the group has not settled
// arrived, or the zero time if there is none. Looking for it is a scan: after
// Yielded there is no answer yet, and the next call goes on from there.
func (g *Group) Oldest() (arrived time.Time, _ Progress, err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	v, err := g.retainedView()
	if err != nil {
		return arrived, CaughtUp, err
	}
	for _, word := range slices.Sorted(maps.Keys(g.unsettled)) {
		err := g.fetchEach(v, slices.Collect(wordMembers(word, g.unsettled[word])), func(offset int64, m *Message) bool {
			if m != nil && (!g.unsent.has(offset) || g.cursor.selects(m)) {
				arrived = m.Time()
			}
			return arrived.IsZero()
		})
		if err != nil || !arrived.IsZero() {
			return arrived, CaughtUp, err
		}
	}
	ahead, _ := g.log.NewCursor(CursorOptions{From: max(g.cursor.position, g.unselectedBelow), Selection: g.options.Selection}) // only Last can fail
	progress, err := ahead.read(v, func(m *Message) bool {
		arrived = m.Time()
		return false
	})
	g.unselectedBelow = ahead.position
	if progress == Stopped {
		progress = CaughtUp
	}
	return arrived, progress, err
}
