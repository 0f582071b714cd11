package amqptest

import (
	"net"
	"testing"

	"github.com/rabbitmq/amqp091-go"

	"github.com/runnel/runnel/amqp/internal/streamclient"
)

// ChannelOn opens a connection as guest, with one channel, on a socket that the test has made.
func ChannelOn(t testing.TB, socket net.Conn) *Channel {
	t.Helper()
	guest := &amqp091.PlainAuth{Username: "guest", Password: "guest"}
	connection, err := amqp091.Open(socket, amqp091.Config{SASL: []amqp091.Authentication{guest}, Vhost: "/", Locale: "en_US"})
	Check(t, err)
	return OpenChannel(t, connection)
}

// StreamOn is ChannelOn for the stream protocol.
func StreamOn(t testing.TB, socket net.Conn) *StreamClient {
	t.Helper()
	c := &StreamClient{streamclient.New(socket), socket, t}
	Check(t, c.Open(streamclient.Login{User: "guest", Password: "guest", VHost: "/"}))
	return c
}
