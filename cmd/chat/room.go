package main

import (
	"context"
	"errors"
	"math"

	amqp "github.com/rabbitmq/amqp091-go"
)

const (
	pageSize = 50
	// prefetch is how many messages may be unacked. A stream needs one to be set.
	prefetch = 100
	// unknown is no message's offset.
	unknown = math.MaxInt64
)

// room is a connection to a fanout exchange and the stream bound to it, which share a name.
type room struct {
	name       string
	connection *amqp.Connection
	channel    *amqp.Channel
}

// join makes the room if need be.
func join(url, name string) (_ *room, err error) {
	r := &room{name: name}
	r.connection, err = amqp.Dial(url)
	if err != nil {
		return nil, err
	}
	if err := r.declare(); err != nil {
		r.leave()
		return nil, err
	}
	return r, nil
}

func (r *room) declare() (err error) {
	r.channel, err = r.connection.Channel()
	if err != nil {
		return err
	}
	if err := r.channel.ExchangeDeclare(r.name, amqp.ExchangeFanout, true, false, false, false, nil); err != nil {
		return err
	}
	_, err = r.channel.QueueDeclare(r.name, true, false, false, false, amqp.Table{"x-queue-type": "stream", "x-max-age": "30D"})
	if err != nil {
		return err
	}
	if err := r.channel.QueueBind(r.name, "", r.name, false, nil); err != nil {
		return err
	}
	if err := r.channel.Qos(prefetch, 0, false); err != nil {
		return err
	}
	return r.channel.Confirm(false)
}

func (r *room) leave() { _ = r.connection.Close() }

// follow delivers all that the reader has not seen, and then each new message. The server
// remembers the reader's place in a cursor, which for a newcomer begins at the last page.
func (r *room) follow(reader string) (<-chan amqp.Delivery, error) {
	return r.consume(amqp.Table{"x-stream-cursor": reader + "/terminal", "x-stream-last": pageSize})
}

// before returns the page that ends just before an offset, or the last page if that is unknown.
func (r *room) before(offset int64) (page []amqp.Delivery, err error) {
	arguments := amqp.Table{"x-stream-last": pageSize, "x-stream-until": offset}
	if offset == unknown {
		arguments["x-stream-until"] = "now"
	}
	deliveries, err := r.consume(arguments)
	if err != nil {
		return nil, err
	}
	// At the bound, the server cancels the consumer, which ends this loop.
	for delivery := range deliveries {
		if err := delivery.Ack(false); err != nil {
			return nil, err
		}
		page = append(page, delivery)
	}
	if r.channel.IsClosed() {
		return nil, amqp.ErrClosed // so the page may not be whole
	}
	return page, nil
}

func (r *room) consume(arguments amqp.Table) (<-chan amqp.Delivery, error) {
	return r.channel.Consume(r.name, "", false, false, false, false, arguments)
}

// say returns nil once the message is on the server's disk.
func (r *room) say(ctx context.Context, message amqp.Publishing) error {
	confirmation, err := r.channel.PublishWithDeferredConfirm(r.name, "", false, false, message)
	if err != nil {
		return err
	}
	if stored, err := confirmation.WaitContext(ctx); stored || err != nil {
		return err
	}
	return errors.New("the message was not confirmed")
}

func offsetOf(delivery amqp.Delivery) int64 {
	offset, _ := delivery.Headers["x-stream-offset"].(int64)
	return offset
}
