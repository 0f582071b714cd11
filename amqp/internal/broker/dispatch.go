package broker

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/runnel/runnel/stream"
)

const (
	// maxOutbox bounds what a member whose socket has stalled keeps from the others.
	maxOutbox = 2048
	// keptOutbox is the most room that a member keeps while it holds nothing.
	keptOutbox = 8
	// idleCheckInterval replaces clockCheckInterval while nobody consumes.
	idleCheckInterval = time.Minute
)

// rules are what differs between a stream's group and an ordinary queue.
type rules interface {
	// lifetime is how long a message may wait, if that is limited.
	lifetime(m *stream.Message) (_ time.Duration, limited bool)
	// excess is how much more waits than may.
	excess() (messages, bytes int64)
	// retry deals with messages that a member has stopped holding without an ack, and returns those that die of it.
	retry(by *member, first Receipt, count int64, outcome Outcome) []death
	// goesAlone reports whether a message that has failed needs a member that holds no other.
	goesAlone(m *stream.Message, as stream.Delivery) bool
	// keepsDead reports whether dead messages go anywhere, and sendDead sends one there.
	keepsDead() bool
	sendDead(p *Publisher, letter *deadLetter) error
}

// lane is a log that a dispatcher draws from, through its group.
type lane struct {
	*stream.Group
	// seen is the end of the log at the last pass. Later messages have not had their chance yet.
	seen int64
	// redriven is set if it holds dead letters that are to go out again.
	redriven bool
}

// dispatcher shares the messages of a group or an ordinary queue among its
// members. It assigns only offsets: each member reads its own, on its owner's
// goroutine. It has a goroutine only while there is work.
type dispatcher struct {
	queue *Queue
	rules rules
	// lanes are by falling priority.
	lanes []*lane
	// wakes counts the reasons to run since the goroutine last looked.
	wakes atomic.Int64
	// deadLettering keeps dead letters in order.
	deadLettering jobLock

	mu sync.Mutex
	// members are by falling priority, and turn is where the round robin resumes.
	members []*member
	turn    int
	// singleActive gives everything to active.
	singleActive bool
	active       *member
	// chained is set if an ack can free a message for another member.
	chained bool
	// keys is nil unless that is so and there are two lanes.
	keys *heldKeys
	// leaving are the cancelled members that still hold messages. Each basic.get is one.
	leaving map[*member]struct{}
	// held counts the messages that are with members, present or cancelled.
	held int64
	// passTime is the broker's uptime when the latest pass began.
	passTime time.Duration
	dying    []death
	// roomless are dead messages that the disk had no room to move. A timer has them die again.
	roomless []death
	// err is a failed read. It ends the members, and once they have gone the next pass tries again.
	err     error
	alarm   *time.Timer
	watches []func()
}

func (d *dispatcher) init(q *Queue, r rules, groups ...*stream.Group) {
	d.queue, d.rules = q, r
	for _, group := range slices.Backward(groups) {
		d.lanes = append(d.lanes, &lane{Group: group, seen: group.Log().End()})
	}
}

// watch makes new messages start the dispatcher, until unwatch.
func (d *dispatcher) watch() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.watchLocked()
}

func (d *dispatcher) watchLocked() {
	for _, l := range d.lanes {
		d.watches = append(d.watches, l.Watch(d.wake))
	}
}

func (d *dispatcher) unwatch() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.unwatchLocked()
}

func (d *dispatcher) unwatchLocked() {
	for _, stop := range d.watches {
		stop()
	}
	d.watches = nil
	if d.alarm != nil {
		d.alarm.Stop()
	}
}

// wake has the dispatcher look at everything again, soon. It never blocks.
func (d *dispatcher) wake() {
	if d.wakes.Add(1) > 1 {
		return
	}
	d.queue.vhost.broker.spawn(func() {
		for wakes := d.wakes.Load(); wakes > 0; wakes = d.wakes.Add(-wakes) {
			d.catchUp()
		}
	})
}

// catchUp returns once nothing more can be assigned, expired or dropped.
func (d *dispatcher) catchUp() {
	b := d.queue.vhost.broker
	for more, scanning := true, false; more && !b.stopped(); {
		var dying bool
		more, dying = d.takePass(scanning)
		if dying {
			d.moveDeadLetters()
		}
		scanning = !dying && d.queue.IsStream()
	}
}

// takePass defers all that it must undo, since a connection that calls it outlives a panic.
func (d *dispatcher) takePass(scanning bool) (more, dying bool) {
	b := d.queue.vhost.broker
	hasTurn := scanning && b.BeginScan(b.running)
	if hasTurn {
		defer b.EndScan()
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	more = d.pass()
	return more, len(d.dying) > 0
}

// pass does a bounded share of the work, and reports whether there is more.
func (d *dispatcher) pass() (more bool) {
	wasFailing := d.err != nil
	d.forgetFailure()
	// A group's next member may bring another filter, so none is applied meanwhile.
	if d.err != nil || len(d.members) == 0 && d.queue.IsStream() {
		return false
	}
	now := d.queue.vhost.broker.store.Now()
	d.passTime = d.queue.vhost.broker.uptime()
	var due time.Time
	// Once a lane is left with something, those below it may only lose what has expired.
	assigning := len(d.members) > 0
	for _, l := range d.lanes {
		resumes := d.retryOfOtherLane(l)
		paused := !resumes.IsZero()
		progress, expiry := d.offer(l, now, assigning && !paused)
		assigning = assigning && (progress == stream.CaughtUp || paused)
		// A retry that is due is ready by the next pass, which then sees whether another waits.
		more = more || progress == stream.Yielded || paused && !resumes.After(now)
		due = earlier(earlier(due, expiry), l.NextDue())
	}
	if !more && d.err == nil {
		d.dropExcess()
	}
	for _, m := range d.members {
		m.notify()
	}
	if d.err != nil {
		more = false
		due = now.Add(idleCheckInterval)
		if !wasFailing && len(d.members) == 0 {
			d.logFailure("could not read the messages of a queue", d.err)
		}
	}
	d.setAlarm(due, now)
	return more || len(d.dying) > 0
}

// retryOfOtherLane is when the first retry is due that holds a single active member back from this lane, or the zero time.
func (d *dispatcher) retryOfOtherLane(l *lane) (due time.Time) {
	if !d.singleActive || !d.queue.IsStream() {
		return time.Time{}
	}
	for _, other := range d.lanes {
		if other != l {
			due = earlier(due, other.NextDue())
		}
	}
	return due
}

// offer assigns a lane's messages. If one is left that will expire, it says when.
func (d *dispatcher) offer(l *lane, now time.Time, assigning bool) (progress stream.Progress, expiry time.Time) {
	seen, keyBusy := l.seen, false
	progress, err := l.Offer(func(m *stream.Message, as stream.Delivery) bool {
		keyBusy = d.keys != nil && d.keys.busy(m)
		if keyBusy {
			return false
		}
		lifetime, limited := d.rules.lifetime(m)
		expired := limited && now.Sub(m.Time()) >= lifetime
		// A new message has one chance however short its TTL, which its fsync may have used up.
		if assigning && (!expired || m.Offset >= seen) && d.assign(l, m, as) {
			l.seen = max(l.seen, m.Offset+1)
			if d.keys != nil {
				d.keys.add(l, m)
			}
			return true
		}
		if expired {
			return d.markDead(Receipt{lane: l, offset: m.Offset}, expiredReason)
		} else if limited {
			expiry = m.Time().Add(lifetime)
		}
		return false
	})
	if progress == stream.Stopped && len(d.dying) == 0 {
		l.seen = l.Log().End()
	}
	if keyBusy {
		progress = stream.CaughtUp // the other lane may go on
	}
	d.abort(err)
	return progress, expiry
}

func (d *dispatcher) dropExcess() {
	messages, bytes := d.rules.excess()
	for _, l := range d.lanes {
		if messages <= 0 && bytes <= 0 {
			return
		}
		progress, err := l.Offer(func(m *stream.Message, _ stream.Delivery) bool {
			if messages <= 0 && bytes <= 0 || !d.markDead(Receipt{lane: l, offset: m.Offset}, overflowReason) {
				return false
			}
			messages, bytes = messages-1, bytes-m.Size
			return true
		})
		d.abort(err)
		if progress != stream.CaughtUp {
			return
		}
	}
}

// abort ends every member with the error, if there is one.
func (d *dispatcher) abort(err error) {
	if err != nil && d.err == nil {
		d.err = err
		for _, m := range d.members {
			m.options.Wake()
		}
	}
}

// forgetFailure allows another read once no member is left to be told. One may fail only once, as when files have run out.
func (d *dispatcher) forgetFailure() {
	if len(d.members) == 0 {
		d.err = nil
	}
}

// logFailure reports an error that no client is told of, unless it only says that the work is no longer wanted.
func (d *dispatcher) logFailure(what string, err error) {
	q := d.queue
	if !errors.Is(err, stream.ErrDeleted) && !errors.Is(err, stream.ErrClosed) {
		q.vhost.broker.logger.Error(what, "vhost", q.vhost.name, "queue", q.Name, "error", err)
	}
}

func (d *dispatcher) setAlarm(due, now time.Time) {
	if due.IsZero() || d.watches == nil {
		return // an alarm that is still set only causes one idle pass
	}
	wait := min(due.Sub(now), idleCheckInterval)
	if len(d.members) > 0 {
		wait = min(wait, clockCheckInterval)
	}
	wait = max(wait, time.Millisecond)
	if d.alarm == nil {
		d.alarm = time.AfterFunc(wait, d.wake)
	} else {
		d.alarm.Reset(wait)
	}
}

// earlier treats the zero time as never.
func earlier(x, y time.Time) time.Time {
	if x.IsZero() || !y.IsZero() && y.Before(x) {
		return y
	}
	return x
}
