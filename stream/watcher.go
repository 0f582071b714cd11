package stream

import (
	"math"

	"github.com/runnel/runnel/filter"
	"github.com/runnel/runnel/stream/internal/format"
	"github.com/runnel/runnel/stream/internal/watch"
)

// Watcher wakes a reader of a log only for messages that its filter may select,
// and lets it pass over the rest unread. It is safe for concurrent use.
type Watcher struct {
	// selective is nil if the filter requires no term, so that any message may match.
	selective *watch.Watcher
	stop      func()
}

// WatchSelected is Watch for a reader with that filter, which may be nil. The
// reader must read once after the call, and its cursor should Follow the watcher.
func (l *Log) WatchSelected(wanted filter.Filter, wake func()) *Watcher {
	if wanted != nil {
		if requirements := wanted.Requirements(); len(requirements) > 0 {
			selective := l.watchers.Select(requirements, wake)
			return &Watcher{selective, selective.Stop}
		}
	}
	return &Watcher{stop: l.watchers.Add(wake)}
}

// Stop ends the watch. It may be called again.
func (w *Watcher) Stop() { w.stop() }

// Next returns how far a reader at the position would get if it were woken now,
// before it met a message that may match. It may not be called from within wake.
func (w *Watcher) Next(position int64) int64 {
	if w.selective == nil {
		return position
	}
	return w.selective.Peek(position)
}

// Follow makes the cursor pass over what the watcher has ruled out, and has the
// watcher wake when the log reaches the cursor's bound. The watcher must be of the
// cursor's log and filter, and only one cursor at a time may follow it.
func (c *Cursor) Follow(w *Watcher) { c.watcher = w.selective }

// skipUnselected comes before the view is taken. A bound is then either in that view, or yet to be announced.
func (c *Cursor) skipUnselected() {
	if c.watcher == nil {
		return
	}
	next := c.watcher.Skip(c.position, c.untilOffset)
	if c.behind == 0 && c.position < c.untilOffset {
		c.position = min(next, c.untilOffset)
	}
}

// Watch calls wake whenever Offer may have something new because of the log, until
// stop is called. Meanwhile the group moves past what its filter rules out, with no
// Offer and no wake. A later Watch replaces this one. Wake must not block or call the store.
func (g *Group) Watch(wake func()) (stop func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	own := &wake
	g.setWake(own)
	return func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		if g.wake == own {
			g.setWake(nil)
		}
	}
}

// setWake watches by the group's present filter, after moving past what the last watch ruled out.
func (g *Group) setWake(wake *func()) {
	if g.watcher != nil {
		g.skipUnselected()
		g.watcher.Stop()
	}
	g.wake, g.watcher, g.cursor.watcher = wake, nil, nil
	if wake == nil {
		return
	}
	wanted := g.options.Filter
	if g.log.options.Consumed {
		wanted = nil // it counts the bytes of all that it passes
	}
	g.watcher = g.log.WatchSelected(wanted, *wake)
	g.cursor.Follow(g.watcher)
}

// skipUnselected brings the position of a group that sleeps up to date. Whatever
// reports or relies on the position calls it first.
func (g *Group) skipUnselected() {
	watcher := g.cursor.watcher
	if watcher == nil {
		return
	}
	next := watcher.Skip(g.cursor.position, math.MaxInt64)
	if next > g.cursor.position && !g.deleted {
		g.cursor.position = next
		g.markUnsaved()
	}
}

// wakeOwner says that messages have gone which may have been holding others back.
func (g *Group) wakeOwner() {
	if g.wake != nil {
		(*g.wake)()
	}
}

// keys returns those of the pending records, or nil if nobody watches the log by terms.
// A watcher that joins between now and the commit's announcement is woken by it regardless.
func (p *pendingAppend) keys() *watch.Keys {
	if !p.log.watchers.Selective() {
		return nil
	}
	keys := new(watch.Keys)
	var buffer [8]filter.Term
	for rest := p.records; len(rest) > 0; {
		var terms []filter.Term
		terms, rest = format.CutTerms(buffer[:0], rest)
		keys.Add(terms)
	}
	return keys
}
