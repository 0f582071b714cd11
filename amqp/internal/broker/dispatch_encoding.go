package broker

import (
	"github.com/runnel/runnel/amqp/internal/amqp10"
	"github.com/runnel/runnel/amqp/internal/wire"
	"github.com/runnel/runnel/filter"
	"github.com/runnel/runnel/stream"
)

// A stream holds messages as they came: in AMQP 0-9-1, or from the stream
// protocol in AMQP 1.0. Either head is a wire.Envelope that has the headers which
// the server added, and may be edited as one. But what a publisher put in a
// message is read only through the functions here, which know both kinds.

// selection applies a filter, which may be nil, to a stream's messages.
func (q *Queue) selection(wanted filter.Filter) stream.Selection {
	if wanted == nil {
		return stream.Selection{}
	}
	return stream.Selection{Filter: wanted, Fields: (&amqp10.Fields{Stream: q.Name}).View}
}

// envelope returns a stored head as AMQP 0-9-1 has it. A body is the same in both kinds.
// If the head must be converted, the result is appended to the buffer.
func (q *Queue) envelope(buffer, head []byte) wire.Envelope {
	var stored amqp10.Stored
	if !stored.Read(head) {
		return head
	}
	return stored.AppendEnvelope(buffer, q.Name)
}

// keep is Keep for a message straight from the queue.
func (q *Queue) keep(m *stream.Message) *Content {
	content := Keep(m)
	content.Envelope = q.envelope(nil, content.Envelope)
	return content
}

// show makes a stored message the delivery's. It takes no memory until one must be converted, and then reuses that.
func (d *Delivery) show(q *Queue, m *stream.Message) {
	d.Message = m
	if !amqp10.IsStored(m.Head) {
		return
	}
	if d.converted == nil {
		d.converted = new(stream.Message)
	}
	head := q.envelope(d.converted.Head[:0], m.Head)
	*d.converted = *m
	d.converted.Head, d.Message = head, d.converted
}

// leaving returns a head for a message that moves from the stream to another.
// One from the stream protocol has had the stream's name as its routing key without storing it.
func (q *Queue) leaving(head wire.Envelope) wire.Envelope {
	if !amqp10.IsStored(head) || len(head.RoutingKey()) > 0 {
		return head
	}
	return wire.NewEnvelope("", q.Name, head.Properties())
}
