package broker

import (
	"math"
	"time"

	"github.com/runnel/runnel/amqp/internal/argument"
	"github.com/runnel/runnel/amqp/internal/refusal"
)

// maxTimeoutGrace is the most by which a timeout is late on purpose. Messages that went
// out a moment apart then time out together, and only the oldest of them counts a failure.
const maxTimeoutGrace = 250 * time.Millisecond

// Timeout is how long a consumer of the queue may hold a message, or 0 for any time.
func (q *Queue) Timeout(options *ConsumerOptions) time.Duration {
	if q.IsStream() {
		return options.ownTimeout
	}
	milliseconds := q.settings.Load().ConsumerTimeout
	if milliseconds == argument.None || options.NoAck || options.Abort == nil {
		return 0
	}
	return time.Duration(milliseconds) * time.Millisecond
}

func (m *member) timeout() time.Duration { return m.dispatcher.queue.Timeout(m.options) }

// watchTimeout has the member looked at when its oldest message is overdue. The caller holds the dispatcher's lock.
func (m *member) watchTimeout() {
	timeout := m.timeout()
	if timeout == 0 || m.alarm != nil {
		return
	}
	since, holding := m.holdings.oldest()
	if !holding {
		return
	}
	b := m.dispatcher.queue.vhost.broker
	wait := since + timeout + min(timeout/4, maxTimeoutGrace) - b.uptime()
	m.alarm = time.AfterFunc(wait, func() { b.spawn(m.enforceTimeout) })
}

func (m *member) unwatchTimeout() {
	if m.alarm != nil {
		m.alarm.Stop()
		m.alarm = nil
	}
}

// rewatchTimeouts makes a queue's new timeout hold for what its consumers have already.
func (d *dispatcher) rewatchTimeouts() {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, m := range d.holders() {
		m.unwatchTimeout()
		m.watchTimeout()
	}
}

func (m *member) enforceTimeout() {
	d := m.dispatcher
	d.mu.Lock()
	m.unwatchTimeout()
	if end, found := m.overdue(); found {
		m.timeOut(end)
	}
	m.watchTimeout()
	d.mu.Unlock()
	d.wake()
}

// overdue returns the serial below which all that the member holds is overdue, if anything is.
func (m *member) overdue() (end int64, found bool) {
	timeout, now := m.timeout(), m.dispatcher.queue.vhost.broker.uptime()
	for receipt, since := range m.holdings.all {
		if timeout == 0 || now-since < timeout {
			break
		}
		end, found = receipt.serial+1, true
	}
	return end, found
}

// timeOut takes back what a member of a group holds below a serial. A queue's consumer loses all that
// it holds, and its channel. That does not wait for the channel to close, since its socket may be full.
func (m *member) timeOut(end int64) {
	d := m.dispatcher
	blame := d.queue.IsStream()
	if !blame {
		end = math.MaxInt64
		m.err = refusal.Invalid.Errorf("delivery acknowledgement on channel %d timed out. Timeout value used: %d ms. Ack sooner, or raise the consumer timeout of %s",
			m.options.Channel, m.timeout().Milliseconds(), d.queue.label())
		m.options.Abort(m.err)
	}
	m.timedOut = true
	m.takeBack(end, func(first Receipt, count int64) {
		if blame {
			blame = false
			m.retry(first, 1, Requeued)
			first, count = first.Plus(1), count-1
		}
		m.retry(first, count, Released)
	})
	if d.singleActive {
		m.recallOutbox() // so that nothing overtakes what has failed
	}
}

// takeBack removes what the member holds below a serial, and shows it to visit. The member's
// answers for those messages only return its credit, and those that it has not sent yet it never will.
func (m *member) takeBack(end int64, visit func(first Receipt, count int64)) {
	m.takenBackBelow.Store(min(end, m.nextSerial))
	m.drop(0, end, visit)
	m.release(0)
}
