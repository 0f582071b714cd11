package bench

import (
	"errors"
	"net"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/runnel/runnel/amqp/internal/wire"
)

// A client is one connection with one channel, used by one goroutine at a time.
// Closing its socket makes any call return.
type client interface {
	// declare makes a durable queue.
	declare(queue string, arguments wire.Table) error
	remove(queue string) error

	// prepare readies the client, once, to publish the load.
	prepare(load load) error
	// publish sends by one of the load's routes. It may hold the message until
	// flush or awaitConfirms, but does not keep the body.
	publish(route int, body []byte) error
	flush() error
	// awaitConfirms waits for a confirm, and returns how many messages have one.
	awaitConfirms() (int, error)

	// consume starts the client's only consumer.
	consume(queue string, arguments wire.Table) error
	receive() (delivery, error)
	// ack acknowledges all deliveries up to the tag.
	ack(tag uint64) error
	// cancel ends the consumer, with errSurplus if a delivery was not received.
	cancel() error

	close() error
}

// An opener logs in over a connected socket and opens a channel with a prefetch.
type opener func(socket net.Conn, broker amqp091.URI) (client, error)

var clients = map[Client]opener{Native: openNative, AMQP091Go: openLibrary}

const (
	// prefetch is how many deliveries a consumer may hold.
	prefetch = 1000
	// ackInterval returns credit long before the broker runs out of it.
	ackInterval = prefetch / 4

	consumerTag  = "bench"
	offsetHeader = "x-stream-offset"
	// persistentMode is the delivery mode that asks an ordinary queue to use its disk.
	persistentMode = 2
)

var (
	errSurplus   = errors.New("the broker delivered more messages than were published")
	errRefused   = errors.New("the broker refused a message with basic.nack")
	errCancelled = errors.New("the broker cancelled the consumer")
)

// A route is where a message goes, through the default exchange, and its properties.
type route struct {
	queue       string
	filterValue string
	persistent  bool
}

// A delivery's body is valid until the client's next call.
type delivery struct {
	tag    uint64
	offset int64
	body   []byte
}

// noOffset is the offset of a delivery that has none.
const noOffset = -1
