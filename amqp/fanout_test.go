package amqp_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"strconv"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/rabbitmq/amqp091-go"

	"github.com/runnel/runnel/amqp/internal/amqptest"
	"github.com/runnel/runnel/stream"
)

// waysIn are all the paths by which messages reach the exchange "wide". Each returns once they are safe.
var waysIn = map[string]func(t *testing.T, channel *amqptest.Channel, messages []amqp091.Publishing){
	"confirmed": func(_ *testing.T, channel *amqptest.Channel, messages []amqp091.Publishing) {
		channel.Send("wide", "", messages...)
	},
	"delayed": func(_ *testing.T, channel *amqptest.Channel, messages []amqp091.Publishing) {
		for _, message := range messages {
			message.Headers["x-deliver-at"] = 1
		}
		channel.Send("wide", "", messages...)
	},
	"dead": func(_ *testing.T, channel *amqptest.Channel, messages []amqp091.Publishing) {
		channel.DeclareQueue("dying", amqp091.Table{"x-message-ttl": 0, "x-dead-letter-exchange": "wide"})
		channel.Send("", "dying", messages...)
	},
	"transaction": func(t *testing.T, channel *amqptest.Channel, messages []amqp091.Publishing) {
		transactional, err := channel.Connection.Channel()
		amqptest.Check(t, err)
		amqptest.Check(t, transactional.Tx())
		for _, message := range messages {
			amqptest.Check(t, transactional.Publish("wide", "", false, false, message))
		}
		amqptest.Check(t, transactional.TxCommit())
	},
}

// A wide fanout is written in several commits, which may end part of the way through a message's copies.
func TestEveryCopyOfAFanoutIsWhole(t *testing.T) {
	for _, shape := range []struct{ destinations, messages, largest int }{
		{destinations: 120, messages: 12, largest: 4000},
		{destinations: 12, messages: 8, largest: 2 * stream.LargeBody},
		{destinations: 4, messages: 3, largest: 3 * mebibyte / 2},
	} {
		for name, send := range waysIn {
			t.Run(fmt.Sprint(name, " to ", shape.destinations), func(t *testing.T) {
				channel := amqptest.Start(t, amqptest.Options{Store: stream.Options{FS: vfs.NewMem()}}).Channel()
				queues := bindFanout(t, channel, shape.destinations)
				messages := randomMessages(shape.messages, shape.largest)
				send(t, channel, messages)
				for queue, arguments := range queues {
					deliveries := channel.Subscribe(queue, len(messages), arguments)
					for _, want := range messages {
						if got := amqptest.Await(t, deliveries); got.MessageId != want.MessageId || !bytes.Equal(got.Body, want.Body) {
							t.Fatalf("%s gave message %q of %d bytes, for %q of %d", queue, got.MessageId, len(got.Body), want.MessageId, len(want.Body))
						}
					}
				}
			})
		}
	}
}

// bindFanout binds streams and queues to "wide", and returns how to consume all of each.
func bindFanout(t *testing.T, channel *amqptest.Channel, count int) map[string]amqp091.Table {
	amqptest.Check(t, channel.ExchangeDeclare("wide", "fanout", true, false, false, false, nil))
	queues := map[string]amqp091.Table{}
	for number := range count {
		name, queueType := strconv.Itoa(number), "stream"
		switch number % 4 {
		case 0:
			queues[name] = amqp091.Table{"x-stream-offset": "first"}
		case 1:
			queues[name], queueType = nil, "classic"
		case 2:
			queues[name] = amqp091.Table{"x-stream-offset": "first", "x-stream-filter": "all"}
		case 3:
			queues[name] = amqp091.Table{"x-stream-offset": "first", "x-stream-group": "g"}
		}
		channel.DeclareQueue(name, amqp091.Table{"x-queue-type": queueType})
		amqptest.Check(t, channel.QueueBind(name, "", "wide", false, nil))
	}
	return queues
}

// randomMessages returns one of the largest size, and then smaller ones.
func randomMessages(count, largest int) (messages []amqp091.Publishing) {
	source := rand.NewChaCha8([32]byte{})
	for size := largest; len(messages) < count; size = rand.New(source).IntN(largest) {
		body := make([]byte, size)
		_, _ = source.Read(body) // it never fails
		messages = append(messages, amqp091.Publishing{MessageId: strconv.Itoa(len(messages)), Headers: amqp091.Table{"x-stream-filter-value": "all"}, Body: body})
	}
	return messages
}

func TestCopyKeysDoNotMultiplyTheMemoryOfRouting(t *testing.T) {
	const bindings, keys = 200, 5000
	for _, exchange := range []string{"amq.fanout", "amq.direct", "amq.topic", "amq.headers"} {
		channel := amqptest.InMemory(t).Channel()
		channel.DeclareStream("s", nil)
		for index := range bindings {
			amqptest.Check(t, channel.QueueBind("s", "k", exchange, false, amqp091.Table{"x-number": index}))
		}
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		channel.Send(exchange, "", amqp091.Publishing{Headers: amqp091.Table{"CC": slices.Repeat([]any{"k"}, keys)}})
		runtime.ReadMemStats(&after)
		// A list of every match would take 16 bytes for each.
		if allocated, count := after.TotalAlloc-before.TotalAlloc, channel.Count("s"); allocated > 16*bindings*keys || count != 1 {
			t.Errorf("%s allocated %d bytes to store %d messages", exchange, allocated, count)
		}
	}
}
