package broker

import (
	"maps"
	"slices"
	"sort"

	"github.com/runnel/runnel/amqp/internal/argument"
	"github.com/runnel/runnel/amqp/internal/refusal"
	"github.com/runnel/runnel/stream"
)

// checkAdmits refuses a member if it or another must be alone. The caller holds Queue.mu until it has called admit.
func (d *dispatcher) checkAdmits(m *member) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(d.members) > 0 && (d.queue.wantsAlone(m.options) || d.queue.wantsAlone(d.members[0].options)) {
		return refusal.Forbidden.Errorf("%s in exclusive use", d.queue.label())
	}
	if len(d.members) >= MaxMembers {
		return refusal.Invalid.Errorf("the limit of %d consumers that share messages is reached for %s", MaxMembers, d.queue.label())
	}
	return nil
}

// admit adds a member.
func (d *dispatcher) admit(m *member) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.forgetFailure()
	if len(d.members) == 0 && d.queue.IsStream() {
		d.watchLocked()
	}
	// It goes to the back of its priority's round, which is just before the turn if that has begun.
	index := sort.Search(len(d.members), func(index int) bool { return d.members[index].priority < m.priority })
	if d.turn > 0 && d.turn < index && d.members[d.turn-1].priority == m.priority {
		index = d.turn
	}
	d.members = slices.Insert(d.members, index, m)
	if index <= d.turn && d.turn > 0 {
		d.turn++
	}
	d.markTiers()
	d.chooseActive()
}

// wantsAlone reports whether a consumer is exclusive. As in RabbitMQ, a quorum queue ignores that.
func (q *Queue) wantsAlone(options *ConsumerOptions) bool {
	return options.Exclusive && q.Type() != argument.Quorum
}

// checkExclusive refuses a consumer that would shut out those who are to take over from it.
func (q *Queue) checkExclusive(options *ConsumerOptions, singleActive bool) error {
	if q.wantsAlone(options) && singleActive {
		return refusal.Forbidden.Errorf("an exclusive consumer cannot be a single active consumer of %s", q.label())
	}
	return nil
}

// remove takes a member out of the round.
func (d *dispatcher) remove(m *member) {
	if index := slices.Index(d.members, m); index >= 0 {
		d.members = slices.Delete(d.members, index, index+1)
		d.markTiers()
		if index < d.turn {
			d.turn--
		}
	}
}

func (d *dispatcher) markTiers() {
	end := len(d.members)
	for index, m := range slices.Backward(d.members) {
		if m.priority != d.members[end-1].priority {
			end = index + 1
		}
		m.tierEnd = end
	}
}

// counts returns the number of members, and of the messages that they and cancelled ones hold.
func (d *dispatcher) counts() (members int, held int64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return len(d.members), d.held
}

// holders returns the members, with those that are cancelled and still hold messages.
func (d *dispatcher) holders() []*member {
	return slices.AppendSeq(slices.Clone(d.members), maps.Keys(d.leaving))
}

// assign gives a message to the next member that has room, among those of the highest priority that do.
func (d *dispatcher) assign(l *lane, m *stream.Message, as stream.Delivery) bool {
	receipt := Receipt{lane: l, offset: m.Offset}
	alone := as.Failures > 0 && d.rules.goesAlone(m, as)
	if d.singleActive {
		// One that has timed out must come to hold nothing, if another is to replace it.
		draining := d.active.timedOut && d.active.holdings.count > 0 && d.firstResponsive() >= 0
		return !draining && !d.outranked(d.active) && d.active.accept(receipt, as, alone)
	}
	for start, end := 0, 0; start < len(d.members); start = end {
		end = d.members[start].tierEnd
		index := d.turn
		for range end - start {
			if index < start || index >= end {
				index = start
			}
			index++
			accepted := d.members[index-1].accept(receipt, as, alone)
			if accepted {
				d.turn = index
				return true
			}
		}
	}
	return false
}

// chooseActive replaces the active member if its time is over.
func (d *dispatcher) chooseActive() {
	if d.active != nil && d.staysActive(d.active) {
		return
	}
	d.active = nil
	if d.singleActive && len(d.members) > 0 {
		d.active = d.members[max(0, d.firstResponsive())]
	}
}

// firstResponsive is the index of the first member that has not timed out, or -1.
func (d *dispatcher) firstResponsive() int {
	return slices.IndexFunc(d.members, func(m *member) bool { return !m.timedOut })
}

// staysActive makes a takeover wait for what the member holds, which keeps the
// order. Only after a basic.cancel does an ordinary queue not wait, as in RabbitMQ.
func (d *dispatcher) staysActive(m *member) bool {
	if !m.cancelled {
		return m.holdings.count > 0 || !d.outranked(m) && !m.timedOut
	}
	return m.holdings.count > 0 && (d.queue.IsStream() || m.options.Window.closed.Load())
}

// outranked reports whether an active member must give way, as only a quorum queue's does.
func (d *dispatcher) outranked(m *member) bool {
	return d.queue.Type() == argument.Quorum && d.members[0].priority > m.priority
}
