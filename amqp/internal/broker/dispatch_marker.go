package broker

import (
	"math"

	"github.com/runnel/runnel/amqp/internal/argument"
	"github.com/runnel/runnel/amqp/internal/wire"
	"github.com/runnel/runnel/stream"
)

// markerReceipt follows no other receipt.
var markerReceipt = Receipt{offset: math.MinInt64}

// markingConsumer ends a page with an empty delivery, as x-stream-end asks.
// The marker needs no credit, so it reaches a client that acks only whole pages.
type markingConsumer struct {
	Consumer
	queue   *Queue
	headers wire.Headers
}

// markerHeaders returns those of a consumer that has yet to start, or nil if it wants no marker.
func (q *Queue) markerHeaders(reading *argument.Reading) (wire.Headers, error) {
	if !reading.EndMarker {
		return nil, nil
	}
	headers := wire.Headers{}.Append(argument.EndArgument, true)
	if !reading.MarksNextOffset {
		return headers, nil
	}
	held, err := q.logs[0].Stats()
	return headers.AppendInteger(argument.NextOffsetHeader, held.Next), err
}

func (m markingConsumer) Deliver(send func(*Delivery) bool) (stream.Progress, error) {
	progress, err := m.Consumer.Deliver(func(d *Delivery) bool {
		// A publisher must not be able to end other readers' pages.
		if wire.Envelope(d.Head).Properties().Headers().Get(argument.EndArgument).Present() {
			d.Headers = d.Headers.Append(argument.EndArgument, false)
		}
		return send(d)
	})
	if err != nil || progress != stream.Finished || m.queue.logs[0].Deleted() {
		return progress, err
	}
	noProperties := wire.Properties{0, 0}
	marker := Delivery{
		Message: &stream.Message{Head: wire.NewEnvelope("", m.queue.Name, noProperties)},
		Headers: m.headers, Receipt: markerReceipt, EndMarker: true,
	}
	if !send(&marker) {
		return stream.Stopped, nil
	}
	return stream.Finished, nil
}

func (m markingConsumer) Settle(first Receipt, count int64, outcome Outcome) {
	if first != markerReceipt {
		m.Consumer.Settle(first, count, outcome)
	}
}
