package broker

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/runnel/runnel/amqp/internal/argument"
	"github.com/runnel/runnel/amqp/internal/auth"
	"github.com/runnel/runnel/amqp/internal/refusal"
	"github.com/runnel/runnel/amqp/internal/wire"
	"github.com/runnel/runnel/stream"
)

// QueueDefinition describes a stream or an ordinary queue.
type QueueDefinition struct {
	Name                           string
	Durable, Exclusive, AutoDelete bool
	Arguments                      wire.Table
}

// stored reports whether the queue outlives a restart.
func (d *QueueDefinition) stored() bool { return d.Durable && !d.Exclusive }

// Queue is a stream or an ordinary queue. Its definition never changes.
type Queue struct {
	QueueDefinition
	vhost *VHost
	// owner is the session of an exclusive queue.
	owner *Session
	// declared is what the arguments ask for, and settings that under the policy and a stream's own.
	declared *declaration
	settings atomic.Pointer[argument.Queue]
	policy   atomic.Pointer[Policy]
	own      atomic.Pointer[argument.OwnSettings]
	// logs has one log for each priority, lowest first. A stream has just one.
	logs []*stream.Log
	// backlog is nil for a stream.
	backlog *backlog
	// inbound and unlisted are guarded by VHost.mu.
	inbound  bindingSet
	unlisted bool

	delivered, acked atomic.Int64

	mu      sync.Mutex
	deleted bool
	// active is set while the queue is among VHost.active.
	active    bool
	consumers map[*ConsumerOptions]struct{}
	groups    map[string]*group
	// activeGroups are the single active consumers of the stream protocol, by name.
	activeGroups map[string]*activeGroup
	// unused deletes a queue with x-expires.
	unused   *time.Timer
	lastUsed time.Time
}

// Type is the queue's type.
func (q *Queue) Type() argument.QueueType { return q.declared.Type }

// IsStream reports whether the queue is a stream.
func (q *Queue) IsStream() bool { return q.declared.Type == argument.Stream }

// VHost is the queue's vhost.
func (q *Queue) VHost() *VHost { return q.vhost }

// Owner is the session of an exclusive queue, or nil.
func (q *Queue) Owner() *Session { return q.owner }

// Settings are those that hold now, from the arguments, the policy and a stream's own.
func (q *Queue) Settings() argument.Queue { return *q.settings.Load() }

// Policy returns the policy that applies to the queue, or nil.
func (q *Queue) Policy() *Policy { return q.policy.Load() }

func (q *Queue) label() string { return q.vhost.label(queueKind, q.Name) }

func (q *Queue) errGone() error { return refusal.NotFound.Errorf("no %s", q.label()) }

// Queues returns the vhost's queues and streams, by name.
func (v *VHost) Queues() []*Queue { return slices.Collect(v.QueueSnapshot().All) }

// QueueSnapshot is Queues without the copy.
func (v *VHost) QueueSnapshot() Snapshot[*Queue] { return v.queueOrder.snapshot() }

// Queue finds a queue or a stream.
func (v *VHost) Queue(name string) (*Queue, error) {
	v.mu.RLock()
	defer v.mu.RUnlock()
	return v.findQueue(name)
}

func (v *VHost) findQueue(name string) (*Queue, error) {
	if q := v.queues[name]; q != nil {
		return q, nil
	}
	return nil, refusal.NotFound.Errorf("no %s", v.label(queueKind, name))
}

// queue finds a queue that the session may use with that right.
func (s *Session) queue(right auth.Right, name string) (*Queue, error) {
	if err := s.require(right, queueKind, name); err != nil {
		return nil, err
	}
	q, err := s.vhost.Queue(name)
	if err != nil {
		return nil, err
	}
	return q, s.checkOwner(q)
}

func (s *Session) checkOwner(q *Queue) error {
	if q.owner != nil && q.owner != s {
		return q.errLocked()
	}
	return nil
}

func (q *Queue) errLocked() error {
	return refusal.Locked.Errorf("cannot obtain exclusive access to locked %s: another connection declared it, or its exclusive flag differs", q.label())
}

// QueueStats describe a queue at one moment.
type QueueStats struct {
	// Ready and Bytes count what a stream retains, or what waits in an ordinary queue.
	Ready, Bytes int64
	Unacked      int64
	Consumers    int
	// First and Next are a stream's offsets.
	First, Next int64
	// Published counts over the queue's life, the others since the server started.
	Published, Delivered, Acked int64
}

// Stats returns exact figures.
func (q *Queue) Stats() (QueueStats, error) {
	q.mu.Lock()
	stats := QueueStats{Consumers: len(q.consumers), Delivered: q.delivered.Load(), Acked: q.acked.Load()}
	q.mu.Unlock()
	if q.IsStream() {
		held, err := q.logs[0].Stats()
		stats.Ready, stats.Bytes, stats.First, stats.Next, stats.Published = held.Messages, held.Bytes, held.First, held.Next, held.Next
		return stats, q.explain(err)
	}
	total, err := q.backlog.total()
	stats.Ready, stats.Bytes, stats.Unacked, stats.Published = total.Unread, total.UnreadBytes, total.Out, total.Appended
	return stats, q.explain(err)
}

// settledStats first drops what has expired or overflowed.
func (q *Queue) settledStats() (QueueStats, error) {
	if q.backlog != nil {
		q.backlog.catchUp()
	}
	return q.Stats()
}

// Consumers describes the queue's consumers, by tag.
func (q *Queue) Consumers() []*ConsumerOptions {
	q.mu.Lock()
	defer q.mu.Unlock()
	return slices.SortedFunc(maps.Keys(q.consumers), func(x, y *ConsumerOptions) int { return cmp.Compare(x.Tag, y.Tag) })
}

// Purge drops all that waits in an ordinary queue, and returns how many that was.
func (s *Session) Purge(name string) (purged int64, err error) {
	q, err := s.queue(auth.Read, name)
	if err != nil {
		return 0, err
	}
	if q.IsStream() {
		return 0, refusal.Unsupported.Errorf("queue.purge not supported by stream %s: use retention, or delete it", q.label())
	}
	purged = q.backlog.purge()
	return purged, s.broker.awaitChanges()
}

// choosePolicy reports whether the queue's policy has changed.
func (q *Queue) choosePolicy() (changed bool) {
	policy := q.vhost.queuePolicy(q)
	settings := q.declared.under(policy)
	if own := q.own.Load(); own != nil {
		merged := settings.With(*own)
		settings = &merged
	}
	q.settings.Store(settings)
	return q.policy.Swap(policy) != policy
}

// start begins the queue's work, once its logs and all that it may route to exist.
func (q *Queue) start() {
	if q.backlog != nil {
		q.backlog.watch()
	}
	q.enforce()
}

// enforce makes the settings take effect.
func (q *Queue) enforce() {
	if q.IsStream() {
		settings := q.settings.Load()
		q.logs[0].SetRetention(settings.Retention)
		q.logs[0].SetDedupeWindow(settings.DedupeWindow)
		return
	}
	q.backlog.wake()
	q.backlog.rewatchTimeouts()
	q.touch()
}

// stop ends the queue's timers.
func (q *Queue) stop() {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.unused != nil {
		q.unused.Stop()
	}
	if q.backlog != nil {
		q.backlog.unwatch()
	}
}
