package mirror

import (
	"bytes"
	"time"

	"github.com/runnel/runnel/amqp/internal/amqp10"
	"github.com/runnel/runnel/amqp/internal/wire"
)

// source is the stream to copy. It has two connections, so that it can be
// asked about the stream while it delivers.
type source interface {
	extent() (extent, error)
	// holdsBefore reports whether it still has anything below the offset.
	holdsBefore(offset int64) (bool, error)
	storedOffset(name string) (int64, error)
	givesArrivalTimes() bool
	// mayOmitMessages is set if what looks like a hole may be messages that it cannot deliver.
	mayOmitMessages() bool

	// start begins the deliveries, at the offset or somewhat before it.
	start(offset int64) error
	// read visits, in order, what has arrived. If nothing has, it waits for idleInterval at most.
	read(visit func(*message)) error
	close()
}

// extent is where a stream ends at one moment.
type extent struct {
	// held is the offset after the last that a reader would get, or 0 if it would get none.
	held int64
	// next is the offset that the stream gives next, which is higher if its newest messages have gone.
	next int64
}

// message is valid until the next is read.
type message struct {
	offset int64
	// arrived is the zero time if it is not known.
	arrived time.Time
	// envelope is nil if the body is a whole AMQP 1.0 message.
	envelope wire.Envelope
	body     []byte
	// unwanted names the headers that are not copied.
	unwanted []string
	// bookkeeping marks an offset that RabbitMQ has used for something other than a message.
	bookkeeping bool
}

// sameAs compares a message with a copy that was read over AMQP 0-9-1, in what every conversion keeps.
func (m *message) sameAs(copied *message, stream string) bool {
	if m.bookkeeping {
		return false
	}
	envelope, body := m.envelope, m.body
	if envelope == nil {
		var parts amqp10.Parts
		var stored amqp10.Stored
		parts.Split(m.body, &amqp10.Origin{})
		stored.Read(parts.Head)
		envelope, body = stored.AppendEnvelope(nil, stream), parts.Body
	}
	return bytes.Equal(body, copied.body) && bytes.Equal(envelope.RoutingKey(), copied.envelope.RoutingKey()) &&
		bytes.Equal(envelope.Properties().Get(wire.MessageID), copied.envelope.Properties().Get(wire.MessageID))
}
