package amqp_test

import (
	"bytes"
	"net"
	"testing"

	"github.com/runnel/runnel/amqp/internal/amqptest"
	"github.com/runnel/runnel/amqp/internal/wire"
)

// Each ack frees one delivery, which the reader sends itself until the socket is full.
func TestAReaderThatFillsItsSocketGoesOnReading(t *testing.T) {
	const count, size = 200, 100_000
	server := amqptest.InMemory(t)
	channel, raw := server.Channel(), server.Raw()
	amqptest.Check(t, raw.Socket.(*net.TCPConn).SetReadBuffer(64<<10))
	channel.DeclareStream("large", nil)
	channel.DeclareQueue("progress", nil)
	body := func(number int) []byte { return bytes.Repeat([]byte{byte(number)}, size) }
	for number := range count {
		channel.SendText("large", string(body(number)))
	}
	progress := channel.Subscribe("progress", count, nil)
	amqptest.Call[*wire.BasicQosOk](raw, 1, &wire.BasicQos{PrefetchCount: 1})
	amqptest.Call[*wire.BasicConsumeOk](raw, 1, &wire.BasicConsume{Queue: "large", Arguments: wire.Table{"x-stream-offset": "first"}})
	ackAll := &wire.BasicAck{Multiple: true}
	for range count {
		raw.Write(raw.AppendPublish(wire.AppendMethod(nil, 1, ackAll), 1, &wire.BasicPublish{RoutingKey: "progress"}, nil, nil))
		amqptest.Await(t, progress)
	}
	for number := range count {
		if got := raw.Next().Body; !bytes.Equal(got, body(number)) {
			t.Fatalf("message %d has the wrong body", number)
		}
		raw.Send(1, ackAll)
	}
}
