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
	queue *Queue
}

func (m markingConsumer) Deliver(send func(*Delivery) bool) (stream.Progress, error) {
	progress, err := m.Consumer.Deliver(send)
	if err != nil || progress != stream.Finished || m.queue.logs[0].Deleted() {
		return progress, err
	}
	noProperties := wire.Properties{0, 0}
	marker := Delivery{
		Message: &stream.Message{Head: wire.NewEnvelope("", m.queue.Name, noProperties)},
		Headers: wire.Headers{}.Append(argument.EndArgument, true), Receipt: markerReceipt, EndMarker: true,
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
