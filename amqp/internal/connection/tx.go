package connection

import (
	"slices"

	"github.com/runnel/runnel/amqp/internal/broker"
	"github.com/runnel/runnel/amqp/internal/wire"
	"github.com/runnel/runnel/stream"
)

// heldMessageBytes is what holding a message costs beyond its bytes.
const heldMessageBytes = 160

// transaction is what a channel has done since its last commit or rollback.
type transaction struct {
	// These change under the connection's lock.
	messages  []broker.Message
	mandatory []bool
	// reserved is what the messages have of the memory budget.
	reserved int64

	// settlements are guarded by Connection.consumers.
	settlements []settlement
}

type settlement struct {
	span
	outcome broker.Outcome
}

var errNotTransactional = preconditionFailed.errorf("channel is not transactional: send tx.select first")

func (ch *channel) selectTransactions() error {
	if ch.confirms != nil {
		return preconditionFailed.errorf("cannot switch from confirm to tx mode")
	}
	return ch.replyAfter(func() {
		if ch.transaction == nil {
			ch.connection.locked(func() { ch.transaction = &transaction{} })
		}
	}, false, &wire.TxSelectOk{})
}

// hold keeps a finished message, and its reservation, for the commit.
func (ch *channel) hold(message broker.Message) error {
	c, t, content := ch.connection, ch.transaction, &ch.content
	if err := c.publisher.Check(&message); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	t.messages = append(t.messages, message)
	t.mandatory = append(t.mandatory, content.mandatory)
	t.reserved += content.reserved
	c.account.KeepForCommit(content.reserved)
	content.envelope, content.reserved = nil, 0
	return nil
}

func (ch *channel) commitTransaction() error {
	c, t := ch.connection, ch.transaction
	if t == nil {
		return errNotTransactional
	}
	if len(t.messages) > 0 {
		if err := c.awaitWritable(); err != nil {
			return err
		}
	}
	return c.consumers.answerFirst(ch.finishTransaction)
}

// finishTransaction answers once the transaction is on disk.
func (ch *channel) finishTransaction() error {
	c, t := ch.connection, ch.transaction
	var fates []broker.Fate
	var ticket stream.Ticket
	var err error
	// The pause keeps the writer from closing the channel, and giving back what is being acked.
	open := ch.whilePaused(func() { fates, ticket, err = ch.writeTransaction() })
	if !open || err != nil {
		return err
	}
	if err := c.commits.Await(ticket); err != nil {
		return err
	}
	if slices.Contains(fates, broker.Refused) {
		return preconditionFailed.errorf("partial tx completion: a queue was full, and rejected a message")
	}
	ch.whileOpen(func() {
		for index, fate := range fates {
			if fate == broker.Unroutable && t.mandatory[index] {
				ch.appendReturn(&t.messages[index])
			}
		}
		ch.discardMessages()
	})
	return ch.reply(false, &wire.TxCommitOk{})
}

// writeTransaction writes the publishes and the acks in one batch.
func (ch *channel) writeTransaction() ([]broker.Fate, stream.Ticket, error) {
	c, t := ch.connection, ch.transaction
	fates, ticket, err := c.session.Transact(t.messages, func(acks *broker.Acks) {
		for _, s := range t.settlements {
			if s.outcome == broker.Acked {
				acks.Add(s.holder.consumer, s.receipt, s.count)
			}
		}
	})
	if err != nil {
		return nil, 0, err
	}
	for _, s := range t.settlements {
		ch.settleSpan(s.span, s.outcome)
	}
	t.settlements = nil
	ch.unacked.unpin()
	return fates, ticket, nil
}

func (ch *channel) rollBackTransaction() error {
	if ch.transaction == nil {
		return errNotTransactional
	}
	return ch.replyAfter(func() {
		ch.connection.locked(ch.discardMessages)
		ch.restoreSettlements()
	}, false, &wire.TxRollbackOk{})
}

// discardMessages drops what the transaction published. The caller holds the connection's lock.
func (ch *channel) discardMessages() {
	t := ch.transaction
	ch.connection.account.GiveUncommitted(t.reserved)
	t.messages, t.mandatory, t.reserved = nil, nil, 0
}

// restoreSettlements makes what the transaction settled unacked again.
func (ch *channel) restoreSettlements() {
	for _, s := range ch.transaction.settlements {
		ch.unacked.restore(s.span)
	}
	ch.transaction.settlements = nil
	ch.unacked.unpin()
}
