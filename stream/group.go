package stream

import (
	"math/bits"
	"sync"
	"time"
)

// A group offers nothing new beyond these limits, which bound its memory.
const (
	// maxUnsettled is the most messages that a group has out, or waiting to go out again.
	maxUnsettled = 1 << 20
	// maxRetrying is the most of those that have failed.
	maxRetrying = 1 << 18
)

// Group is a cursor with a record of what is settled. Every message before its
// position is settled, or else is in exactly one of these states:
//
//	out      taken from Offer; Ack, Batch.Settle, Release, Return, Retry or Requeue ends that
//	ready    to be offered again, lowest offset first
//	waiting  to become ready at a time
//	requeued to become ready when the position reaches an offset
//	blocked  behind an earlier message with the same order key
//
// A group knows nothing of who its messages are out with, and starts no
// goroutine or timer: its owner calls Offer. It is safe for concurrent use.
type Group struct {
	log  *Log
	id   uint64
	name string

	mu       sync.Mutex
	deleted  bool
	options  GroupOptions
	cursor   *Cursor
	ordering *ordering
	// wake and watcher are set between Watch and its stop.
	wake    *func()
	watcher *Watcher

	unsettled      offsetSet
	unsettledCount int64
	// givenBack are those that were out and no longer are, so that giving one back twice does nothing.
	givenBack offsetSet
	// unsent are the unsettled messages that no consumer has seen.
	unsent   offsetSet
	ready    rankHeap // unranked
	waiting  rankHeap // by due time
	requeued []ranked // by that offset, in order
	attempts map[int64]attempt
	// suspectBelow is the offset below which a crash may have hidden a delivery.
	suspectBelow int64
	// unselectedBelow is an offset up to which nothing from the position on is selected.
	unselectedBelow int64
	unread          unreadCount

	// passedBytes is the size of all before the position, and returnedBytes that of the ready
	// and requeued messages that are not in unmeasured. They are kept only for a consumed log.
	passedBytes, returnedBytes int64
	unmeasured                 offsetSet

	// heldFrom is an offset below which nothing is waiting or blocked.
	heldFrom      int64
	trimmed       int64
	trimmedLogged int64
	loggedAt      time.Time

	saving groupSaving
}

// attempt is the history of a message that has failed.
type attempt struct {
	failures int64
	// due is the stamp at which it may be offered again.
	due int64
}

// GroupOptions say which messages a group offers, and when. Only Settings is
// stored, so give the rest again after the store is opened.
type GroupOptions struct {
	// Settings are the owner's, and opaque here.
	Settings []byte
	Selection
	// OrderKey, if set, gives a message's order key. A message is offered only
	// once all earlier ones with its key are settled.
	OrderKey func(head []byte) (key uint64, ok bool)
	// PauseForRetries offers nothing new while a retry waits.
	PauseForRetries bool
}

// Delivery is what a group knows of a message that it offers.
type Delivery struct {
	// Redelivered is set if a consumer may have seen the message before.
	Redelivered bool
	Failures    int64
}

// Name is the group's name within its log.
func (g *Group) Name() string { return g.name }

// Log is the log that the group reads.
func (g *Group) Log() *Log { return g.log }

// Settings returns those last given to Configure.
func (g *Group) Settings() []byte {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.options.Settings
}

// Configure sets the options, which apply to all that has not been delivered yet. They
// hold even if it fails to read what is unsettled: Offer then tries that again.
func (g *Group) Configure(options GroupOptions) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.options, g.unselectedBelow = options, 0
	g.cursor.selectBy(options.Selection)
	g.setWake(g.wake)
	g.markUnsaved()
	return g.reorder()
}

// Ack settles messages that are out. It is on disk within a second.
func (g *Group) Ack(first, count int64) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.settle(first, count)
}

func (g *Group) settle(first, count int64) {
	for word, mask := range wordMasks(first, first+count) {
		cleared := g.unsettled.clearBits(word, mask)
		if cleared == 0 {
			continue
		}
		g.unsettledCount -= int64(bits.OnesCount64(cleared))
		g.unsent.clearBits(word, cleared)
		g.givenBack.clearBits(word, cleared)
		g.touch(word)
		if len(g.attempts) == 0 && g.ordering == nil {
			continue
		}
		for offset := range wordMembers(word, cleared) {
			delete(g.attempts, offset)
			if next, unblocked := g.ordering.finish(offset); unblocked {
				g.ready.push(ranked{offset: next})
			}
		}
	}
}

// Release makes messages that are out ready again, as redeliveries.
func (g *Group) Release(first, count int64) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for offset := first; offset < first+count; offset++ {
		if g.takeBack(offset) {
			g.makeReady(offset, 1)
		}
	}
}

// takeBack reports whether a message is out, and notes that it no longer is.
func (g *Group) takeBack(offset int64) bool {
	if !g.unsettled.has(offset) || g.givenBack.has(offset) {
		return false
	}
	g.givenBack.add(offset)
	return true
}

// Return makes a message that is out ready again as it was when offered,
// because no consumer saw it.
func (g *Group) Return(offset int64, as Delivery) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.takeBack(offset) {
		return
	}
	// One that a crash may have hidden stays flagged, but must not overtake a retry as one that was seen may.
	unsent := !as.Redelivered || offset < g.suspectBelow && as.Failures == 0
	if unsent {
		g.unsent.add(offset)
		g.touch(offset / wordOffsets)
	}
	g.makeReady(offset, 1)
}

// Failures is how often a message has failed.
func (g *Group) Failures(offset int64) int64 {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.attempts[offset].failures
}

// Retry counts a failure of a message that is out, and offers it again after the delay.
func (g *Group) Retry(offset int64, delay time.Duration) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.takeBack(offset) {
		return
	}
	failed := attempt{failures: g.attempts[offset].failures + 1}
	if delay > 0 {
		failed.due = g.log.store.clock.Take().Stamp + 1 + delay.Microseconds()
		g.waiting.push(ranked{failed.due, offset})
		g.heldFrom = min(g.heldFrom, offset)
	} else {
		g.makeReady(offset, 1)
	}
	g.attempts[offset] = failed
	g.touch(offset / wordOffsets)
}

// NextDue is when the first waiting retry is due, or the zero time.
func (g *Group) NextDue() time.Time {
	g.mu.Lock()
	defer g.mu.Unlock()
	if len(g.waiting) == 0 {
		return time.Time{}
	}
	return time.UnixMicro(g.log.store.clock.Timeline().Deadline(g.waiting[0].rank))
}

// Purge settles all that is unread or ready, and returns how many that was.
func (g *Group) Purge() int64 {
	g.mu.Lock()
	defer g.mu.Unlock()
	v := g.log.view()
	visible := v.visible
	purged, _ := g.countUnread(v) // a failure is damage, which Health reports
	for len(g.requeued) > 0 {
		g.readyRequeued()
	}
	for ; len(g.ready) > 0; purged++ {
		g.settle(g.ready.pop().offset, 1)
	}
	g.cursor.position = max(g.cursor.position, visible.Next)
	g.passedBytes, g.returnedBytes, g.unmeasured = visible.Bytes, 0, nil
	g.markUnsaved()
	return purged
}

// GroupStats describe a group.
type GroupStats struct {
	// Position is the first offset that the group has not looked at.
	Position int64
	// Unread counts the messages that await an offer, before filtering.
	Unread int64
	// Out counts those that are out, and Waiting those that wait to be retried.
	Out, Waiting int64
	// Trimmed counts those that retention removed before they were settled.
	Trimmed int64
	// Appended and AppendedBytes total the messages that the log has shown.
	// UnreadBytes is known only for a consumed log.
	Appended, AppendedBytes, UnreadBytes int64
}

// Stats returns exact figures, after applying retention.
func (g *Group) Stats() (GroupStats, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	v, err := g.catchUpWithRetention()
	if err == nil {
		err = g.measureReturned(v)
	}
	if err != nil {
		return GroupStats{}, err
	}
	unread, err := g.countUnread(v)
	if err != nil {
		return GroupStats{}, err
	}
	behind := int64(len(g.ready)+len(g.requeued)) + g.ordering.blockedCount()
	stats := GroupStats{
		Position: g.cursor.position, Unread: behind + unread,
		Out: g.unsettledCount - behind - int64(len(g.waiting)), Waiting: int64(len(g.waiting)), Trimmed: g.trimmed,
		Appended: v.visible.Messages(), AppendedBytes: v.visible.Bytes,
	}
	if g.log.options.Consumed {
		stats.UnreadBytes = v.visible.Bytes - g.passedBytes + g.returnedBytes
	}
	return stats, nil
}
