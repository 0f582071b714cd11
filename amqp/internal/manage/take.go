package manage

import (
	"cmp"

	"github.com/runnel/runnel/amqp/internal/broker"
	"github.com/runnel/runnel/amqp/internal/refusal"
)

// maxTaken bounds the receipts that one request holds.
const maxTaken = 65_536

var ackModes = map[string]broker.Outcome{
	"ack_requeue_true": broker.Released, "reject_requeue_true": broker.Released,
	"ack_requeue_false": broker.Acked, "reject_requeue_false": broker.Rejected,
}

type takenView struct {
	Redelivered bool  `json:"redelivered"`
	Remaining   int64 `json:"message_count"`
	messageView
}

// taking is the messages that a request has taken from an ordinary queue and not yet settled.
type taking struct {
	session   *broker.Session
	queue     string
	messages  messageWriter
	consumers []broker.Consumer
	receipts  []broker.Receipt
}

// takeMessages settles only once the answer is sent, so a request that fails on the way loses nothing.
func (r *request) takeMessages() error {
	session, err := r.session()
	if err != nil {
		return err
	}
	var body struct {
		Count    integer `json:"count"`
		AckMode  string  `json:"ackmode"`
		Encoding string  `json:"encoding"`
		Truncate integer `json:"truncate"`
	}
	if err := r.decode(&body); err != nil {
		return err
	}
	outcome, known := ackModes[body.AckMode]
	switch {
	case !known:
		return refusal.Invalid.Errorf("invalid ackmode '%.40s': use ack_requeue_true, reject_requeue_true, ack_requeue_false or reject_requeue_false", body.AckMode)
	case body.Count < 1:
		return refusal.Invalid.Errorf("give a count of 1 or more")
	case cmp.Or(body.Encoding, "auto") != "auto" && body.Encoding != "base64":
		return refusal.Invalid.Errorf("invalid encoding '%.40s': use auto or base64", body.Encoding)
	}
	t := taking{session: session, queue: r.path["name"]}
	t.messages = messageWriter{out: r.out, truncate: int64(body.Truncate), alwaysBase64: body.Encoding == "base64"}
	r.write("[")
	for more := true; more && err == nil && len(t.receipts) < int(min(body.Count, maxTaken)); {
		more, err = t.takeOne()
	}
	r.write("]")
	err = cmp.Or(err, r.Context().Err())
	if err == nil {
		err = r.flush()
	}
	if err != nil {
		outcome = broker.Released
	}
	for index, consumer := range t.consumers {
		consumer.Settle(t.receipts[index], 1, outcome)
	}
	return err
}

func (t *taking) takeOne() (found bool, err error) {
	consumer, remaining, err := t.session.Get(broker.ConsumerOptions{Queue: t.queue})
	if consumer == nil {
		return false, err
	}
	var content *broker.Content
	view := takenView{Remaining: remaining}
	_, err = consumer.Deliver(func(d *broker.Delivery) bool {
		content, view.Redelivered = broker.Keep(d.Message), d.Redelivered
		content.Envelope = content.Envelope.WithProperties(content.Envelope.Properties().WithHeaders(d.Headers))
		t.consumers, t.receipts = append(t.consumers, consumer), append(t.receipts, d.Receipt)
		return true
	})
	consumer.Cancel()
	if content == nil {
		return false, err
	}
	defer content.Close()
	view.messageView = describeMessage(content)
	return true, cmp.Or(err, t.messages.write(view, content))
}
