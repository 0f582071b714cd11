package connection

import (
	"slices"

	"github.com/runnel/runnel/amqp/internal/wire"
	"github.com/runnel/runnel/stream"
)

const (
	// maxSeparateConfirms is how many acks may wait for their own fsyncs. Later
	// ones merge, so a client that never reads its confirms costs no memory.
	maxSeparateConfirms = 16
	// Acks and nacks that alternate cannot merge, so past maxWaitingConfirms the reader waits.
	maxWaitingConfirms = 4 * maxSeparateConfirms
)

// commits is the part of the store that says what became of a commit. Waiting
// fails, with stream.ErrClosed, when a cluster's leader is deposed first.
type commits interface {
	Synced(stream.Ticket) bool
	Notify(stream.Ticket, func(error))
	Await(stream.Ticket) error
}

// confirms is the state of a channel in confirm mode. They go out in order.
type confirms struct {
	// published is the last tag given, and staged are the confirms of the open batch. Both are the reader's.
	published uint64
	staged    []confirm
	// committed wait for their fsync, and sent is the last tag sent. Both are under the connection's lock.
	committed []confirm
	sent      uint64
}

// confirm covers the publishes after the one before it, up to its tag.
type confirm struct {
	tag    uint64
	ack    bool
	ticket stream.Ticket
}

func (ch *channel) selectConfirms(m *wire.ConfirmSelect) error {
	if ch.transaction != nil {
		return preconditionFailed.errorf("cannot switch from tx to confirm mode")
	}
	if ch.confirms == nil {
		ch.connection.locked(func() { ch.confirms = &confirms{} })
	}
	return ch.reply(m.NoWait, &wire.ConfirmSelectOk{})
}

func (ch *channel) stageConfirm(ack bool) {
	state := ch.confirms
	state.published++
	if len(state.staged) == 0 {
		ch.connection.publishing = append(ch.connection.publishing, ch)
	} else if last := &state.staged[len(state.staged)-1]; last.ack == ack {
		last.tag = state.published
		return
	}
	state.staged = append(state.staged, confirm{tag: state.published, ack: ack})
}

// queueConfirms makes the staged confirms wait for the ticket.
func (c *Connection) queueConfirms(ticket stream.Ticket) {
	c.mu.Lock()
	for _, ch := range c.publishing {
		state := ch.confirms
		if len(state.committed) == 0 {
			c.confirming = append(c.confirming, ch)
		}
		for _, each := range state.staged {
			last := len(state.committed) - 1
			each.ticket = ticket
			if last >= maxSeparateConfirms && state.committed[last].ack == each.ack {
				state.committed[last] = each
			} else {
				state.committed = append(state.committed, each)
			}
		}
		c.confirmsPiledUp = c.confirmsPiledUp || len(state.committed) > maxWaitingConfirms
	}
	c.mu.Unlock()
	c.abandonConfirms()
	c.watchCommit(ticket)
}

func (c *Connection) watchCommit(ticket stream.Ticket) {
	c.pacer.watched = ticket
	c.commits.Notify(ticket, c.commitEnded)
}

// onCommitEnded has confirms sent, or closes the connection if their commit was lost.
// It may yet survive on another node, so the client gets neither an ack nor a nack.
func (c *Connection) onCommitEnded(err error) {
	if err != nil {
		c.Interrupt(err)
		return
	}
	if c.pacer.holding.Load() {
		signal(c.pacer.synced)
		return
	}
	c.writer.wake()
}

// drainConfirms returns once the confirms so far are on their way.
func (c *Connection) drainConfirms() error {
	if err := c.settlePublishes(); err != nil {
		return err
	}
	c.confirmsPiledUp = false
	if err := c.awaitRoom(); err != nil {
		return err
	}
	return c.flush()
}

// abandonConfirms forgets the staged confirms.
func (c *Connection) abandonConfirms() {
	for _, ch := range c.publishing {
		ch.confirms.staged = ch.confirms.staged[:0]
		if cap(ch.confirms.staged) > maxWaitingConfirms {
			ch.confirms.staged = nil
		}
	}
	clear(c.publishing)
	c.publishing = c.publishing[:0]
}

// appendConfirms queues the confirms whose fsync is done. The caller holds the connection's lock.
func (c *Connection) appendConfirms() {
	c.confirming = slices.DeleteFunc(c.confirming, func(ch *channel) bool {
		if ch.closing.Load() {
			ch.confirms.committed = nil
		} else {
			ch.appendConfirms()
		}
		return len(ch.confirms.committed) == 0
	})
}

func (ch *channel) appendConfirms() {
	c, state := ch.connection, ch.confirms
	due := 0
	for due < len(state.committed) && c.commits.Synced(state.committed[due].ticket) {
		due++
	}
	for index, each := range state.committed[:due] {
		if index+1 < due && state.committed[index+1].ack == each.ack {
			continue
		}
		multiple := each.tag > state.sent+1
		if each.ack {
			c.output.bytes = wire.AppendAck(c.output.bytes, ch.number, each.tag, multiple)
			c.broker.Counters.Confirmed.Add(int64(each.tag - state.sent))
		} else {
			c.output.append(ch.number, &wire.BasicNack{DeliveryTag: each.tag, Multiple: multiple})
		}
		state.sent = each.tag
	}
	state.committed = slices.Delete(state.committed, 0, due)
	if len(state.committed) == 0 && cap(state.committed) > maxWaitingConfirms {
		state.committed = nil
	}
}
