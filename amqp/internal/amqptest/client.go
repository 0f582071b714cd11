package amqptest

import (
	"errors"
	"maps"
	"strings"
	"testing"

	"github.com/rabbitmq/amqp091-go"
)

// Dial opens an amqp091-go connection as guest.
func (s *Server) Dial() *amqp091.Connection {
	s.t.Helper()
	connection, err := s.DialAs("guest", "guest", "/")
	Check(s.t, err)
	return connection
}

// DialAs tries to open an amqp091-go connection.
func (s *Server) DialAs(user, password, vhost string) (*amqp091.Connection, error) {
	s.t.Helper()
	return amqp091.Open(s.Socket(), amqp091.Config{
		SASL: []amqp091.Authentication{&amqp091.PlainAuth{Username: user, Password: password}}, Vhost: vhost, Locale: "en_US",
	})
}

// Channel is an amqp091-go channel in confirm mode, with helpers.
type Channel struct {
	*amqp091.Channel
	Connection *amqp091.Connection
	// Closed gets the server's reason for closing the channel or its connection.
	Closed <-chan *amqp091.Error

	t testing.TB
}

// Channel opens a connection with one channel.
func (s *Server) Channel() *Channel {
	s.t.Helper()
	return OpenChannel(s.t, s.Dial())
}

// OpenChannel opens another channel of a connection.
func OpenChannel(t testing.TB, connection *amqp091.Connection) *Channel {
	t.Helper()
	channel, err := connection.Channel()
	Check(t, err)
	Check(t, channel.Confirm(false))
	return &Channel{Channel: channel, Connection: connection, Closed: channel.NotifyClose(make(chan *amqp091.Error, 1)), t: t}
}

// DeclareQueue declares a durable queue.
func (c *Channel) DeclareQueue(name string, arguments amqp091.Table) {
	c.t.Helper()
	_, err := c.QueueDeclare(name, true, false, false, false, arguments)
	Check(c.t, err)
}

// DeclareStream declares a stream.
func (c *Channel) DeclareStream(name string, arguments amqp091.Table) {
	c.t.Helper()
	all := amqp091.Table{"x-queue-type": "stream"}
	maps.Copy(all, arguments)
	c.DeclareQueue(name, all)
}

// Count is the number of messages that a passive declare reports.
func (c *Channel) Count(queue string) int {
	c.t.Helper()
	declared, err := c.QueueDeclarePassive(queue, false, false, false, false, nil)
	Check(c.t, err)
	return declared.Messages
}

// Send publishes messages, and waits until all are confirmed.
func (c *Channel) Send(exchange, routingKey string, messages ...amqp091.Publishing) {
	c.t.Helper()
	var confirmations []*amqp091.DeferredConfirmation
	for _, message := range messages {
		confirmation, err := c.PublishWithDeferredConfirm(exchange, routingKey, false, false, message)
		Check(c.t, err)
		confirmations = append(confirmations, confirmation)
	}
	for i, confirmation := range confirmations {
		if !confirmation.Wait() {
			c.t.Fatalf("message %d to %q was not confirmed", i, routingKey)
		}
	}
}

// SendText sends a queue a message for each body.
func (c *Channel) SendText(queue string, bodies ...string) {
	c.t.Helper()
	messages := make([]amqp091.Publishing, len(bodies))
	for i, body := range bodies {
		messages[i].Body = []byte(body)
	}
	c.Send("", queue, messages...)
}

// Subscribe starts a consumer that acks by hand.
func (c *Channel) Subscribe(queue string, prefetch int, arguments amqp091.Table) <-chan amqp091.Delivery {
	c.t.Helper()
	Check(c.t, c.Qos(prefetch, 0, false))
	deliveries, err := c.Consume(queue, "", false, false, false, false, arguments)
	Check(c.t, err)
	return deliveries
}

// WantRefusal checks that an error is a close with the code, whose text has all the fragments.
func WantRefusal(t testing.TB, err error, code int, fragments ...string) {
	t.Helper()
	refusal, ok := errors.AsType[*amqp091.Error](err)
	if !ok || refusal == nil || refusal.Code != code {
		t.Fatalf("got %v, want a close with %d", err, code)
	}
	for _, fragment := range fragments {
		if !strings.Contains(refusal.Reason, fragment) {
			t.Errorf("%q does not mention %q", refusal.Reason, fragment)
		}
	}
}
