package stream

import (
	"container/heap"
	"sync"

	"github.com/runnel/runnel/stream/internal/clock"
)

// expirySchedule holds each log that has messages and a maximum age, by when its
// oldest message expires. So a log at rest costs nothing until then.
type expirySchedule struct {
	mu sync.Mutex
	// timeline is the one by which the times were worked out.
	timeline *clock.Timeline
	heap     expiryHeap
}

// scheduleExpiry has the log tidied when retention by age next has work in it, if it ever will.
func (l *Log) scheduleExpiry(v *view) {
	if v.policy.MaxAge == 0 || v.stats().Messages == 0 {
		l.cancelExpiry()
		return
	}
	e := &l.store.expiries
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.timeline == nil { // a scrub can come before the first pass of tidying
		e.timeline = l.store.clock.Timeline()
	}
	at := e.timeline.Time(v.oldest()) + v.policy.MaxAge.Microseconds()
	if l.expiryPlace == 0 {
		heap.Push(&e.heap, expiry{at: at, log: l})
		return
	}
	index := int(l.expiryPlace - 1)
	e.heap[index].at = at
	heap.Fix(&e.heap, index)
}

func (l *Log) cancelExpiry() {
	e := &l.store.expiries
	e.mu.Lock()
	defer e.mu.Unlock()
	if l.expiryPlace != 0 {
		heap.Remove(&e.heap, int(l.expiryPlace-1))
	}
}

// markExpired hands the logs whose time has come to tidying, which schedules them
// again. After a correction of the clock that is all of them.
func (s *Store) markExpired() {
	e := &s.expiries
	e.mu.Lock()
	defer e.mu.Unlock()
	now := s.clock.Read()
	corrected := now.Timeline != e.timeline
	e.timeline = now.Timeline
	for len(e.heap) > 0 && (corrected || e.heap[0].at <= now.Time.UnixMicro()) {
		e.heap[0].log.markUntidy()
		heap.Pop(&e.heap)
	}
}

// expiry is a time, in microseconds, before which no message of the log expires.
type expiry struct {
	at  int64
	log *Log
}

// expiryHeap is a heap.Interface that keeps Log.expiryPlace true.
type expiryHeap []expiry

func (h *expiryHeap) Len() int { return len(*h) }

func (h *expiryHeap) Less(i, j int) bool { return (*h)[i].at < (*h)[j].at }

func (h *expiryHeap) Swap(i, j int) {
	all := *h
	all[i], all[j] = all[j], all[i]
	all[i].log.expiryPlace, all[j].log.expiryPlace = int32(i+1), int32(j+1)
}

func (h *expiryHeap) Push(value any) {
	added := value.(expiry)
	*h = append(*h, added)
	added.log.expiryPlace = int32(len(*h))
}

func (h *expiryHeap) Pop() any {
	last := len(*h) - 1
	log := (*h)[last].log
	log.expiryPlace = 0
	(*h)[last] = expiry{}
	*h = (*h)[:last]
	return log
}
