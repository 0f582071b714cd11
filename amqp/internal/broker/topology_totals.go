package broker

import (
	"sync/atomic"

	"github.com/runnel/runnel/stream"
)

// A stream with no consumer and no group is at rest, as nearly all of a chat
// service's are. Nothing that adds up or lists a vhost's activity visits those.

// vhostTotals is what a vhost adds up as it happens.
type vhostTotals struct {
	held    stream.Totals // of streams
	streams atomic.Int64
	// These count since the server started, and a message is published once however many queues take it.
	published, delivered, acked atomic.Int64
}

// ActiveQueues returns the ordinary queues, and the streams that have a consumer or a group.
func (v *VHost) ActiveQueues() Snapshot[*Queue] { return v.active.snapshot() }

// StreamCount is how many of the vhost's queues are streams.
func (v *VHost) StreamCount() int { return int(v.totals.streams.Load()) }

// Stats adds up what the vhost's queues and streams hold, and gives its counts of messages. What
// cannot be read counts for nothing. For exact figures, call the store's Recount first.
func (v *VHost) Stats() QueueStats {
	held := v.totals.held.Stats()
	total := QueueStats{
		Ready: held.Messages, Bytes: held.Bytes,
		Published: v.totals.published.Load(), Delivered: v.totals.delivered.Load(), Acked: v.totals.acked.Load(),
	}
	for q := range v.ActiveQueues().All {
		stats, _ := q.Stats()
		total.Consumers += stats.Consumers
		if !q.IsStream() {
			total.Ready += stats.Ready
			total.Bytes += stats.Bytes
			total.Unacked += stats.Unacked
		}
	}
	return total
}

// list makes a new queue one of the vhost's.
func (v *VHost) list(q *Queue) {
	v.queues[q.Name] = q
	v.queueOrder.add(q)
	if q.IsStream() {
		v.totals.streams.Add(1)
		q.logs[0].CountIn(&v.totals.held)
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.noteActivity()
}

// unlist undoes list for a queue that is marked as deleted.
func (v *VHost) unlist(q *Queue) {
	delete(v.queues, q.Name)
	q.unlisted = true
	v.queueOrder.remove(q)
	if q.IsStream() {
		v.totals.streams.Add(-1)
	}
}

// noteActivity follows each change of the queue's consumers or groups, and its
// deletion. The caller holds the queue's lock.
func (q *Queue) noteActivity() {
	active := !q.deleted && (!q.IsStream() || len(q.consumers) > 0 || len(q.groups) > 0)
	if active == q.active {
		return
	}
	q.active = active
	if active {
		q.vhost.active.add(q)
	} else {
		q.vhost.active.remove(q)
	}
}
