package broker

import (
	"errors"
	"sync/atomic"
	"time"

	"github.com/runnel/runnel/amqp/internal/argument"
	"github.com/runnel/runnel/amqp/internal/wire"
	"github.com/runnel/runnel/stream"
)

// assignment is a message that a member is to send.
type assignment struct {
	Receipt
	stream.Delivery
}

// member is a consumer of a group or an ordinary queue.
type member struct {
	dispatcher *dispatcher
	options    *ConsumerOptions
	priority   int64
	timestamps bool
	// window is nil if no channel's limit applies.
	window *Window
	// leave runs after the member is cancelled.
	leave func()

	// These are guarded by the dispatcher's lock.
	outbox     []assignment
	fresh      bool // the outbox has grown since the last wake
	cancelled  bool
	holdings   holdings
	nextSerial int64
	// unanswered counts against its prefetch: its holdings, and what was taken back and is not settled yet.
	unanswered int64
	// alone is set while it holds a message that must be its only one.
	alone bool
	// timedOut is set from a timeout until it has answered for all that was taken back.
	timedOut bool
	alarm    *time.Timer
	// err is set once the consumer of a queue has timed out. It takes nothing more.
	err error
	// tierEnd is the index after the last member with this one's priority.
	tierEnd int

	// takenBackBelow is the serial below which nothing is to be sent any more.
	takenBackBelow atomic.Int64

	// sending is an earlier outbox, of which sent have gone.
	sending  []assignment
	sent     int
	delivery Delivery
}

// accept takes a message if the member has room for it.
func (m *member) accept(receipt Receipt, as stream.Delivery, alone bool) bool {
	limit := m.options.memberLimit()
	full := len(m.outbox) >= maxOutbox || limit > 0 && m.unanswered >= limit || m.alone || alone && m.holdings.count > 0
	if full || m.cancelled || m.err != nil {
		return false
	}
	fits := m.window == nil || m.window.take()
	if !fits {
		return false
	}
	receipt.serial = m.nextSerial
	m.nextSerial++
	m.outbox = append(m.outbox, assignment{receipt, as})
	m.holdings.add(receipt, m.dispatcher.passTime)
	m.fresh, m.alone = true, alone
	m.unanswered++
	m.dispatcher.held++
	return true
}

func (m *member) notify() {
	if m.fresh {
		m.fresh = false
		m.watchTimeout()
		m.options.Wake()
	}
}

// refill takes the outbox. If that is empty it runs a pass itself, which saves
// handing over to the dispatcher's goroutine and back at every ack.
func (m *member) refill() error {
	d := m.dispatcher
	d.mu.Lock()
	defer d.mu.Unlock()
	more := len(m.outbox) == 0 && !m.cancelled && d.pass()
	if more {
		d.wake()
	}
	m.sending, m.outbox, m.sent = m.outbox, m.sending[:0], 0
	if len(m.sending) > 0 {
		return nil
	}
	if m.unanswered == 0 && max(cap(m.sending), cap(m.outbox)) > keptOutbox {
		m.sending, m.outbox, m.holdings.blocks = nil, nil, nil
	}
	return d.err
}

func (m *member) Deliver(send func(*Delivery) bool) (_ stream.Progress, err error) {
	if m.sent == len(m.sending) {
		err = m.refill()
		if err == nil && len(m.sending) == 0 {
			return stream.CaughtUp, nil
		}
	}
	if err == nil {
		err = m.sendFromLane(send)
	}
	if errors.Is(err, stream.ErrDeleted) {
		return stream.Finished, nil
	}
	return stream.Stopped, m.dispatcher.queue.explain(err)
}

// sendFromLane sends the next assignments, as far as they are of one lane.
func (m *member) sendFromLane(send func(*Delivery) bool) error {
	q, start := m.dispatcher.queue, m.sent
	if m.sending[start].serial < m.takenBackBelow.Load() {
		m.skipTakenBack()
		return nil
	}
	l := m.sending[start].lane
	var trimmed []assignment
	next := func() (int64, bool) {
		if m.sent == len(m.sending) || m.sending[m.sent].lane != l {
			return 0, false
		}
		return m.sending[m.sent].offset, true
	}
	err := l.Fetch(next, func(message *stream.Message) bool {
		switch {
		case message == nil:
			trimmed = append(trimmed, m.sending[m.sent])
		case !send(m.describe(message, m.sending[m.sent])):
			return false
		case m.delivery.Redelivered:
			q.vhost.broker.Counters.Redelivered.Add(1)
		}
		m.sent++
		return true
	})
	q.countDelivered(int64(m.sent - start - len(trimmed)))
	if m.options.NoAck {
		m.ackAll(m.sending[start:m.sent])
	} else if len(trimmed) > 0 { // the group counts them when it next looks
		m.dispatcher.mu.Lock()
		defer m.dispatcher.mu.Unlock()
		m.giveBack(trimmed)
	}
	return err
}

// skipTakenBack passes over the assignments that were taken back before they could be sent.
func (m *member) skipTakenBack() {
	m.dispatcher.mu.Lock()
	defer m.dispatcher.mu.Unlock()
	start := m.sent
	for m.sent < len(m.sending) && m.sending[m.sent].serial < m.takenBackBelow.Load() {
		m.sent++
	}
	m.release(int64(m.sent - start))
}

func (m *member) describe(message *stream.Message, a assignment) *Delivery {
	if a.lane.redriven {
		message = revived(message)
	}
	d, queueType := &m.delivery, m.dispatcher.queue.Type()
	d.show(m.dispatcher.queue, message)
	d.Receipt, d.Redelivered, d.Headers = a.Receipt, a.Redelivered, d.Headers[:0]
	if queueType == argument.Stream {
		d.Headers = appendStreamHeaders(d.Headers, message, m.timestamps)
	}
	failures := a.Failures
	if failures == 0 && queueType == argument.Quorum {
		failures = quorumRejections(wire.Envelope(message.Head).Properties().Headers())
		d.Redelivered = d.Redelivered || failures > 0
	}
	if failures > 0 {
		d.Headers = d.Headers.AppendInteger(deliveryCountHeader, failures)
	}
	return d
}

func (m *member) ackAll(sent []assignment) {
	for len(sent) > 0 {
		count := 1
		for count < len(sent) && sent[count].Receipt == sent[0].Plus(int64(count)) {
			count++
		}
		m.Settle(sent[0].Receipt, int64(count), Acked)
		sent = sent[count:]
	}
}

func (m *member) Settle(first Receipt, count int64, outcome Outcome) {
	d := m.dispatcher
	if outcome == Acked {
		d.queue.countAcked(count)
	}
	died, othersGain := m.settle(first, count, outcome)
	if died {
		d.moveDeadLetters()
	}
	if othersGain {
		d.wake()
	}
}

func (m *member) settle(first Receipt, count int64, outcome Outcome) (died, othersGain bool) {
	d := m.dispatcher
	d.mu.Lock()
	defer d.mu.Unlock()
	dying := len(d.dying)
	m.drop(first.serial, first.serial+count, func(first Receipt, count int64) {
		if outcome == Acked {
			first.lane.Ack(first.offset, count)
		} else {
			m.retry(first, count, outcome)
		}
	})
	if outcome != Acked && d.singleActive {
		m.recall() // so that nothing overtakes what has failed
	}
	m.release(count)
	// After an ack only this member has more room, and its owner calls Deliver.
	return len(d.dying) > dying, outcome != Acked || d.chained || m.cancelled || d.singleActive && d.active != m
}

func (m *member) retry(first Receipt, count int64, outcome Outcome) {
	d := m.dispatcher
	d.dying = append(d.dying, d.rules.retry(m, first, count, outcome)...)
}

// drop removes the member's holdings among the serials from first up to end, and shows them to visit. Release must follow.
func (m *member) drop(first, end int64, visit func(first Receipt, count int64)) {
	d := m.dispatcher
	m.holdings.take(first, end, func(first Receipt, count int64) {
		d.held -= count
		if d.keys != nil {
			d.keys.remove(first, count)
		}
		visit(first, count)
	})
}

// release gives the member back the credit for count messages, and acts on what it still holds.
func (m *member) release(count int64) {
	d := m.dispatcher
	m.unanswered -= count
	if m.window != nil {
		m.window.used.Add(-count)
	}
	m.timedOut = m.timedOut && (m.unanswered > m.holdings.count || m.err != nil)
	if m.holdings.count == 0 {
		m.alone = false
	}
	if m.holdings.count == 0 && m.cancelled {
		m.unwatchTimeout()
		delete(d.leaving, m)
	}
	if d.active == m {
		d.chooseActive()
	}
}

// recall gives back all that was assigned and not sent.
func (m *member) recall() {
	m.giveBack(m.sending[m.sent:])
	m.sending, m.sent = m.sending[:0], 0
	m.recallOutbox()
}

// recallOutbox is the part of recall that any goroutine may do.
func (m *member) recallOutbox() {
	m.giveBack(m.outbox)
	m.outbox = m.outbox[:0]
}

func (m *member) giveBack(unsent []assignment) {
	for _, a := range unsent {
		m.drop(a.serial, a.serial+1, func(Receipt, int64) { a.lane.Return(a.offset, a.Delivery) })
	}
	m.release(int64(len(unsent)))
}

func (m *member) Cancel() {
	d := m.dispatcher
	defer m.leave()
	defer d.wake()
	d.mu.Lock()
	defer d.mu.Unlock()
	m.cancelled = true
	d.remove(m)
	if len(d.members) == 0 && d.queue.IsStream() {
		d.unwatchLocked() // a group that is watched applies its filter, and the next member may bring another
	}
	m.recall()
	m.sending, m.outbox = nil, nil
	if m.holdings.count > 0 {
		if d.leaving == nil {
			d.leaving = map[*member]struct{}{}
		}
		d.leaving[m] = struct{}{}
		m.watchTimeout() // a policy may have come since a basic.get took its message
	}
}
