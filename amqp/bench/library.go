package bench

import (
	"fmt"
	"net"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/runnel/runnel/amqp/internal/wire"
)

// library is the AMQP091Go client, used as an application would use it.
type library struct {
	connection *amqp091.Connection
	channel    *amqp091.Channel
	closed     <-chan *amqp091.Error

	routes        []route
	publishings   []amqp091.Publishing
	confirmations <-chan amqp091.Confirmation
	confirmed     int
	deliveries    <-chan amqp091.Delivery
}

func openLibrary(socket net.Conn, broker amqp091.URI) (client, error) {
	connection, err := amqp091.Open(socket, amqp091.Config{
		SASL:   []amqp091.Authentication{broker.PlainAuth()},
		Vhost:  broker.Vhost,
		Locale: "en_US",
	})
	if err != nil {
		return nil, err
	}
	channel, err := connection.Channel()
	if err != nil {
		return nil, err
	}
	c := &library{connection: connection, channel: channel, closed: channel.NotifyClose(make(chan *amqp091.Error, 1))}
	return c, channel.Qos(prefetch, 0, false)
}

func (c *library) declare(queue string, arguments wire.Table) error {
	_, err := c.channel.QueueDeclare(queue, true, false, false, false, amqp091.Table(arguments))
	return err
}

func (c *library) remove(queue string) error {
	_, err := c.channel.QueueDelete(queue, false, false, false)
	return err
}

func (c *library) prepare(load load) error {
	c.routes = load.routes
	for _, route := range load.routes {
		var publishing amqp091.Publishing
		if route.persistent {
			publishing.DeliveryMode = persistentMode
		}
		if route.filterValue != "" {
			publishing.Headers = amqp091.Table{wire.FilterValueHeader: route.filterValue}
		}
		c.publishings = append(c.publishings, publishing)
	}
	if load.window == 0 {
		return nil
	}
	// With room for a whole window, the library's reader never waits for ours.
	c.confirmations = c.channel.NotifyPublish(make(chan amqp091.Confirmation, load.window))
	return c.channel.Confirm(false)
}

func (c *library) publish(route int, body []byte) error {
	publishing := c.publishings[route]
	publishing.Body = body
	if err := c.channel.Publish("", c.routes[route].queue, false, false, publishing); err != nil {
		return c.whyClosed(err)
	}
	return nil
}

// flush has nothing to do, since the library writes each message at once.
func (*library) flush() error { return nil }

func (c *library) awaitConfirms() (int, error) {
	confirmation, open := <-c.confirmations
	if !open {
		return 0, c.whyClosed(amqp091.ErrClosed)
	}
	if !confirmation.Ack {
		return 0, errRefused
	}
	c.confirmed++
	return c.confirmed, nil
}

func (c *library) consume(queue string, arguments wire.Table) (err error) {
	c.deliveries, err = c.channel.Consume(queue, consumerTag, false, false, false, false, amqp091.Table(arguments))
	return err
}

func (c *library) receive() (delivery, error) {
	received, open := <-c.deliveries
	if !open {
		return delivery{}, c.whyClosed(errCancelled)
	}
	offset, ok := received.Headers[offsetHeader].(int64)
	if !ok {
		offset = noOffset
	}
	return delivery{received.DeliveryTag, offset, received.Body}, nil
}

func (c *library) ack(tag uint64) error { return c.channel.Ack(tag, true) }

func (c *library) cancel() error {
	if err := c.channel.Cancel(consumerTag, false); err != nil {
		return err
	}
	if _, open := <-c.deliveries; open {
		return errSurplus
	}
	return nil
}

func (c *library) close() error { return c.connection.Close() }

// whyClosed gives the reason that the channel closed for, if there is one.
func (c *library) whyClosed(otherwise error) error {
	select {
	case reason := <-c.closed:
		if reason != nil {
			return fmt.Errorf("the channel closed: %w", reason)
		}
	default:
	}
	return otherwise
}
