package stream

import (
	"time"

	"github.com/runnel/runnel/stream/internal/format"
)

const (
	// maxReoffers bounds the ready messages that one Offer reads.
	maxReoffers = 1024
	// trimLogInterval spaces out the warnings of a group that keeps falling behind.
	trimLogInterval = time.Minute
)

// Offer shows the messages that may go out now to take, ready ones before new
// ones, until it declines one. Those that it takes are out. Take must not block
// or call the store, but for OpenBody.
func (g *Group) Offer(take func(*Message, Delivery) bool) (Progress, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	v, err := g.retainedView()
	if err == nil && g.options.OrderKey != nil && g.ordering == nil {
		err = g.reorder() // which failed when it was last tried
	}
	if err != nil {
		return CaughtUp, err
	}
	if len(g.waiting) > 0 {
		for now := g.log.store.clock.Read().Stamp; len(g.waiting) > 0 && g.waiting[0].rank <= now; {
			g.makeReady(g.waiting.pop().offset, 1)
		}
	}
	for {
		if progress, err := g.offerReady(v, take); err != nil || progress != CaughtUp {
			return progress, err
		}
		if len(g.requeued) == 0 {
			return g.offerNew(v, take)
		}
		before := v
		before.visible.Next = min(v.visible.Next, g.requeued[0].rank)
		if progress, err := g.offerNew(before, take); err != nil || progress != CaughtUp {
			return progress, err
		}
		g.readyRequeued()
	}
}

// paused reports whether all that no consumer has seen must wait for a retry.
func (g *Group) paused() bool { return g.options.PauseForRetries && len(g.waiting) > 0 }

func (g *Group) offerReady(v view, take func(*Message, Delivery) bool) (progress Progress, err error) {
	if len(g.ready) == 0 {
		return CaughtUp, nil
	}
	offers := 0
	next := func() (int64, bool) {
		if len(g.ready) == 0 || g.paused() && g.unsent.has(g.ready[0].offset) {
			return 0, false
		}
		if offers >= maxReoffers {
			progress = Yielded
		}
		return g.ready[0].offset, progress != Yielded
	}
	err = g.fetch(v, next, func(m *Message) bool {
		offers++
		offset := g.ready[0].offset
		unsent := g.unsent.has(offset)
		switch {
		case m == nil:
			g.trimmed++
			g.settle(g.ready.pop().offset, 1)
		case unsent && !g.cursor.selects(m): // the filter has changed since
			g.settle(g.ready.pop().offset, 1)
		case g.offerAgain(m, unsent, take):
			g.ready.pop()
			g.givenBack.remove(offset)
			g.countAsRead(m)
			if unsent {
				g.unsent.remove(offset)
				g.touch(offset / wordOffsets)
			}
		default:
			progress = Stopped
		}
		return progress != Stopped
	})
	return progress, err
}

// offerAgain shows a ready message to take, with what the group remembers of it.
func (g *Group) offerAgain(m *Message, unsent bool, take func(*Message, Delivery) bool) bool {
	failed := g.attempts[m.Offset]
	m.delayed = failed.due > 0
	return take(m, Delivery{Redelivered: !unsent || m.Offset < g.suspectBelow, Failures: failed.failures})
}

func (g *Group) offerNew(v view, take func(*Message, Delivery) bool) (Progress, error) {
	if g.paused() || len(g.attempts) >= maxRetrying {
		return CaughtUp, nil
	}
	// Consecutive offsets enter the bitmap together.
	var first, end int64
	record := func() {
		for word, mask := range wordMasks(first, end) {
			g.unsettled[word] |= mask
			g.touch(word)
		}
	}
	start, full := g.cursor.position, false
	progress, err := g.cursor.read(v, func(m *Message) bool {
		full = g.unsettledCount >= maxUnsettled || g.ordering.tooFarAhead()
		if full {
			return false
		}
		key, ordered := g.orderKey(m)
		if ordered && g.ordering.busy(key) {
			g.unsent.add(m.Offset)
		} else if !take(m, Delivery{Redelivered: m.Offset < g.suspectBelow}) {
			return false
		}
		g.ordering.admit(m.Offset, key, ordered)
		if m.Offset != end {
			record()
			first = m.Offset
		}
		end = m.Offset + 1
		g.unsettledCount++
		g.passedBytes += g.countedSize(m)
		return true
	})
	record()
	if g.cursor.position != start {
		g.markUnsaved()
	}
	if full {
		progress = CaughtUp // until something is settled
	}
	return progress, err
}

func (g *Group) countedSize(m *Message) int64 {
	if g.log.options.Consumed {
		return m.Size
	}
	return 0
}

// Fetch reads messages that are out. It asks next for an offset, and shows that
// message to visit, or nil if it has been removed; visit must make next
// move on, or return false to stop. Neither may block or call the store, but
// for OpenBody. Rising offsets share the reading of their chunk.
func (g *Group) Fetch(next func() (offset int64, ok bool), visit func(*Message) bool) error {
	v, err := g.log.retainedView()
	if err != nil {
		return err
	}
	return g.fetch(v, next, visit)
}

func (g *Group) fetch(v view, next func() (int64, bool), visit func(*Message) bool) error {
	return g.log.walk(v, func(w *walker) error {
		var message Message
		for offset, ok := next(); ok && w.err == nil; {
			found := false
			if offset >= v.front.Floor && w.seek(offset) {
				w.read(offset, &message, func(m *Message) bool {
					if m.Offset == offset {
						found = true
						ok = visit(m)
						if ok {
							offset, ok = next()
						}
					}
					return ok && offset > m.Offset && offset < w.chunk.End
				})
			}
			if !found && w.err == nil {
				ok = visit(nil)
				if ok {
					offset, ok = next()
				}
			}
		}
		return nil
	})
}

// retainedView applies retention, and counts what that takes from under the group.
func (g *Group) retainedView() (view, error) {
	if g.deleted {
		return view{}, ErrDeleted
	}
	g.skipUnselected()
	v, err := g.log.retainedView()
	if err != nil {
		return v, err
	}
	if g.cursor.position < v.front.Floor {
		// What arrived since the first skip may have been trimmed already, and is no loss unless it matched.
		g.skipUnselected()
	}
	if g.cursor.position < v.front.Floor {
		trimmed, err := g.log.count(v, format.Range{First: g.cursor.position, End: v.front.Floor})
		if err != nil {
			return v, err
		}
		g.trimmed += trimmed
		g.cursor.position = v.front.Floor
		g.markUnsaved()
	}
	g.dropTrimmedReady(v.front.Floor)
	return v, nil
}

func (g *Group) dropTrimmedReady(floor int64) {
	for len(g.ready) > 0 && g.ready[0].offset < floor {
		g.trimmed++
		g.settle(g.ready.pop().offset, 1)
	}
}

// dropTrimmedHeld drops the waiting and blocked messages below the floor. It
// takes time in proportion to all of those, so Offer leaves it to others.
func (g *Group) dropTrimmedHeld(floor int64) {
	if floor <= g.heldFrom {
		return
	}
	g.heldFrom = floor
	for _, offset := range g.ordering.releaseBelow(floor) {
		g.ready.push(ranked{offset: offset})
	}
	waiting := g.waiting
	g.waiting = g.waiting[:0]
	for _, retry := range waiting {
		if retry.offset < floor {
			g.ready.push(ranked{offset: retry.offset})
		} else {
			g.waiting.push(retry)
		}
	}
	g.dropTrimmedReady(floor)
}

// catchUpWithRetention is retainedView for all that the group holds.
func (g *Group) catchUpWithRetention() (view, error) {
	before := g.trimmed
	v, err := g.retainedView()
	if err != nil {
		return v, err
	}
	g.dropTrimmedHeld(v.front.Floor)
	if g.trimmed != before {
		g.log.watchers.Wake() // what was dropped may have been holding others back
		g.wakeOwner()
	}
	return v, nil
}

// followRetention brings a group that nobody reads up to the floor, and logs its
// losses. It reports whether some must wait to be logged by a later call.
func (g *Group) followRetention() (unlogged bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if _, err := g.catchUpWithRetention(); err != nil {
		return false
	}
	if g.trimmed > g.trimmedLogged && time.Since(g.loggedAt) > trimLogInterval {
		g.log.store.options.Logger.Warn("retention removed messages that a group had not settled",
			"log", g.log.id, "group", g.name, "messages", g.trimmed-g.trimmedLogged, "total", g.trimmed)
		g.trimmedLogged, g.loggedAt = g.trimmed, time.Now()
	}
	return g.trimmed > g.trimmedLogged
}
