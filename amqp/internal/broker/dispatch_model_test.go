package broker_test

import (
	"strconv"
	"testing"
	"time"

	"github.com/runnel/runnel/amqp/internal/broker"
	"github.com/runnel/runnel/amqp/internal/wire"
	"github.com/runnel/runnel/stream"
)

// message is what the model knows of one message. Its number is its body.
type message struct {
	key    int
	wanted bool
	// notBefore is the end of its delay, and then of its wait for a retry.
	notBefore time.Time

	// offset is known once it has been seen.
	seen     bool
	offset   int64
	holder   *member
	failures int64
	// broke is set if its last failure was a broken connection.
	broke bool
	// fate is empty, "acked" or the reason for its death.
	fate string
	// redriven is set once it has come back from the dead stream, and needs its original no more.
	redriven bool
	// mayBeTrimmed is set if retention had removed it by the time that it died.
	mayBeTrimmed bool
}

func (m *message) goesAlone() bool { return m.broke && m.failures >= maxRetries }

// groupModel judges what a group does by its promises, and predicts no more than those.
type groupModel struct {
	t                               *testing.T
	now                             func() time.Time
	singleActive, ordered, filtered bool
	// delays are those after the first failure, and after later ones.
	delays   [2]time.Duration
	messages []*message
	// stored counts those that have reached the stream.
	stored int64
}

func (g *groupModel) publish(m *message) (number int) {
	m.wanted = m.wanted || !g.filtered
	g.messages = append(g.messages, m)
	return len(g.messages) - 1
}

// endWaits notes the retries that are due, which a step back of the clock need not make wait again.
func (g *groupModel) endWaits() {
	for _, m := range g.messages {
		if m.failures > 0 && !g.now().Before(m.notBefore) {
			m.notBefore = time.Time{}
		}
	}
}

func (g *groupModel) deliver(to *member, d *broker.Delivery, floor int64) *message {
	number, _ := strconv.Atoi(string(d.Body))
	m := g.messages[number]
	failures, _ := d.Headers.Get("x-delivery-count").Integer()
	for problem, found := range map[string]bool{
		"does not match the filter":    !m.wanted,
		"is with another member":       m.holder != nil,
		"was settled":                  m.fate != "",
		"is early":                     m.failures == 0 && d.Time().Before(m.notBefore),
		"was trimmed":                  d.Offset < floor && !m.redriven,
		"is in the stream twice":       (m.seen || m.redriven) && d.Offset != m.offset,
		"is wrongly flagged":           d.Redelivered != m.seen,
		"has a wrong x-delivery-count": failures != m.failures,
		"is retried early":             m.failures > 0 && g.now().Before(m.notBefore),
	} {
		if found {
			g.t.Errorf("message %d at offset %d %s: %+v", number, d.Offset, problem, *m)
		}
	}
	for _, h := range to.held {
		if m.goesAlone() || h.message.goesAlone() {
			g.t.Errorf("offset %d went out with offset %d, though one is on its last try after a break", d.Offset, h.message.offset)
		}
	}
	m.offset = d.Offset
	g.checkOrder(m, to, floor)
	m.seen, m.holder, m.notBefore = true, to, time.Time{}
	return m
}

func (g *groupModel) checkOrder(m *message, to *member, floor int64) {
	for _, other := range g.messages {
		if other == m || !other.seen {
			continue
		}
		unsettled := other.fate == "" && (other.offset >= floor || other.redriven)
		// A redriven message has lost its place in the order, but still goes out only when its value is free.
		inOrder := !m.redriven && !other.redriven
		switch sameValue := g.ordered && other.key == m.key; {
		case sameValue && !inOrder && other.holder != nil && unsettled:
			g.t.Errorf("offset %d went out while a member held offset %d of its value", m.offset, other.offset)
		case inOrder && sameValue && other.offset < m.offset && unsettled:
			g.t.Errorf("offset %d went out before offset %d of its value was settled", m.offset, other.offset)
		case inOrder && !m.seen && other.offset > m.offset && (sameValue || g.singleActive && !g.ordered):
			g.t.Errorf("offset %d went out after offset %d", m.offset, other.offset)
		case !g.singleActive:
		case other.holder != nil && other.holder != to:
			g.t.Errorf("offset %d went out while another member held offset %d", m.offset, other.offset)
		case !m.seen && unsettled && other.holder == nil && g.now().Before(other.notBefore):
			g.t.Errorf("offset %d went out while offset %d waited for a retry", m.offset, other.offset)
		}
	}
}

func (g *groupModel) settle(m *message, outcome broker.Outcome, floor int64) {
	heldOthers := len(m.holder.held) > 0
	m.holder, m.mayBeTrimmed = nil, m.offset < floor && !m.redriven
	if outcome != broker.Acked && outcome != broker.Released {
		m.failures++
		m.broke = outcome == broker.Crashed
	}
	switch {
	case outcome == broker.Acked:
		m.fate = "acked"
	case outcome == broker.Rejected:
		m.fate = "rejected"
	case outcome == broker.Released || outcome == broker.Crashed && heldOthers:
	case m.failures > maxRetries:
		m.fate = "retries"
	case outcome == broker.Requeued && m.failures == 1:
		m.notBefore = g.now().Add(g.delays[0])
	case outcome == broker.Requeued:
		m.notBefore = g.now().Add(g.delays[1])
	}
}

func (g *groupModel) checkLetter(number int, letter wire.Table) {
	m := g.messages[number]
	if letter["x-dead-reason"] != m.fate || letter["x-delivery-count"] != m.failures || letter["x-original-offset"] != m.offset {
		g.t.Errorf("message %d is dead with %v: %+v", number, letter, *m)
	}
}

func (g *groupModel) redrive(number int, letter wire.Table) {
	g.checkLetter(number, letter)
	m := g.messages[number]
	*m = message{key: m.key, wanted: m.wanted, offset: m.offset, redriven: true}
}

// checkEnd finds every matching message acked, dead or counted as trimmed.
func (g *groupModel) checkEnd(stats stream.GroupStats, floor int64, dead map[int]wire.Table) {
	if stats.Unread+stats.Out+stats.Waiting > 0 || g.stored != int64(len(g.messages)) {
		g.t.Errorf("%d of %d messages reached the stream, and the group ends with %+v", g.stored, len(g.messages), stats)
	}
	var lost, unwanted int64
	for number, m := range g.messages {
		switch letter := dead[number]; {
		case letter != nil:
			g.checkLetter(number, letter)
		case !m.wanted:
			unwanted++
		case m.fate == "" && !m.redriven && (!m.seen || m.offset < floor) || m.fate != "acked" && m.mayBeTrimmed:
			lost++
		case m.fate != "acked":
			g.t.Errorf("message %d is lost: %+v", number, *m)
		}
	}
	// What is trimmed before the group has looked at it counts, matching or not.
	if stats.Trimmed < lost || stats.Trimmed > min(lost+unwanted, floor) {
		g.t.Errorf("%d matching messages were never settled, and %d of %d are counted as trimmed", lost, stats.Trimmed, floor)
	}
}
