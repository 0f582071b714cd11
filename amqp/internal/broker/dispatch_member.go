package broker

import (
	"errors"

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
	outbox    []assignment
	fresh     bool // the outbox has grown since the last wake
	held      int64
	cancelled bool
	// tierEnd is the index after the last member with this one's priority.
	tierEnd int

	// sending is an earlier outbox, of which sent have gone.
	sending  []assignment
	sent     int
	delivery Delivery
}

// accept takes a message if the member has room for it.
func (m *member) accept(receipt Receipt, as stream.Delivery) bool {
	limit := m.options.memberLimit()
	full := m.cancelled || len(m.outbox) >= maxOutbox || limit > 0 && m.held >= limit
	if full || m.window != nil && !m.window.take() {
		return false
	}
	m.outbox, m.fresh = append(m.outbox, assignment{receipt, as}), true
	m.held++
	m.dispatcher.held++
	return true
}

func (m *member) notify() {
	if m.fresh {
		m.fresh = false
		m.options.Wake()
	}
}

// refill takes the outbox. If that is empty it runs a pass itself, which saves
// handing over to the dispatcher's goroutine and back at every ack.
func (m *member) refill() error {
	d := m.dispatcher
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(m.outbox) == 0 && !m.cancelled && d.pass() {
		d.wake()
	}
	m.sending, m.outbox, m.sent = m.outbox, m.sending[:0], 0
	if len(m.sending) > 0 {
		return nil
	}
	if m.held == 0 && max(cap(m.sending), cap(m.outbox)) > keptOutbox {
		m.sending, m.outbox = nil, nil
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

func (m *member) describe(message *stream.Message, a assignment) *Delivery {
	d, queueType := &m.delivery, m.dispatcher.queue.Type()
	d.Message, d.Receipt, d.Redelivered, d.Headers = message, a.Receipt, a.Redelivered, d.Headers[:0]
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
		first.lane.Ack(first.offset, count)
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
	if outcome != Acked {
		if d.singleActive {
			m.recall() // so that nothing overtakes what has failed
		}
		deaths := d.rules.retry(first, count, outcome)
		d.dying, died = append(d.dying, deaths...), len(deaths) > 0
	}
	m.release(count)
	// After an ack only this member has more room, and its owner calls Deliver.
	return died, outcome != Acked || d.chained || m.cancelled || d.singleActive && d.active != m
}

// release notes that the member holds count fewer.
func (m *member) release(count int64) {
	d := m.dispatcher
	m.held, d.held = m.held-count, d.held-count
	if m.window != nil {
		m.window.used.Add(-count)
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
		a.lane.Return(a.offset, a.Delivery)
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
	m.recall()
	m.sending, m.outbox = nil, nil
}
