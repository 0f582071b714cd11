package amqp_test

import (
	"maps"
	"runtime"
	"testing"

	"github.com/runnel/runnel/amqp/internal/amqptest"
	"github.com/runnel/runnel/amqp/internal/wire"
)

// The whole process is counted, so this test must not run beside another. What
// is allowed covers the work for each socket read, chunk and fsync, which grows
// under the race detector, where pools drop what they are given.
func TestHotPathsDoNotAllocateForEachMessage(t *testing.T) {
	const messages, allowedForEach = 50_000, 0.5
	server := amqptest.InMemory(t)
	setUp := server.Channel()
	setUp.DeclareStream("stream", nil)
	setUp.DeclareQueue("queue", nil)
	for _, name := range []string{"stream", "queue"} {
		amqptest.Check(t, setUp.QueueBind(name, "order.*", "amq.topic", false, nil))
	}
	count := func(path string, work func()) {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		work()
		runtime.ReadMemStats(&after)
		if each := float64(after.Mallocs-before.Mallocs) / messages; each > allowedForEach {
			t.Errorf("%s: %.2f allocations for each message", path, each)
		} else {
			t.Logf("%s: %.3f", path, each)
		}
	}

	publisher := server.Raw()
	amqptest.Call[*wire.ConfirmSelectOk](publisher, 1, &wire.ConfirmSelect{})
	properties := wire.Properties(wire.NoProperties).With(wire.MessageID, []byte("id")).
		WithHeaders(wire.Table{wire.FilterValueHeader: "tag", wire.KeysHeader: "a b", "amount": 150, "city": "Lyon"}.Encode())
	var frames []byte
	for range messages {
		frames = publisher.AppendPublish(frames, 1, &wire.BasicPublish{Exchange: "amq.topic", RoutingKey: "order.paid"}, properties, make([]byte, 64))
	}
	count("publishing", func() {
		for publisher.Write(frames); amqptest.Expect[*wire.BasicAck](publisher).DeliveryTag < messages; {
		}
	})

	first := func(arguments wire.Table) *wire.BasicConsume {
		consume := &wire.BasicConsume{Queue: "stream", Arguments: wire.Table{"x-stream-offset": "first"}}
		maps.Copy(consume.Arguments, arguments)
		return consume
	}
	for path, consume := range map[string]*wire.BasicConsume{
		"replaying": first(nil), "filtering": first(wire.Table{"x-stream-filter": "tag"}),
		"a group": first(wire.Table{"x-stream-group": "group"}), "a queue": {Queue: "queue"},
	} {
		consumer := server.Raw()
		amqptest.Call[*wire.BasicQosOk](consumer, 1, &wire.BasicQos{PrefetchCount: 1000})
		count(path, func() {
			amqptest.Call[*wire.BasicConsumeOk](consumer, 1, consume)
			ackBodies(t, consumer, messages)
		})
	}

	scanner := server.Raw()
	amqptest.Call[*wire.BasicQosOk](scanner, 1, &wire.BasicQos{PrefetchCount: 1})
	count("skipping by SQL", func() {
		amqptest.Call[*wire.BasicConsumeOk](scanner, 1, first(wire.Table{"x-stream-filter-sql": "amount > 100 AND city = 'Oslo'", "x-stream-until": "now"}))
		amqptest.Expect[*wire.BasicCancel](scanner)
	})
}

// ackBodies reads deliveries without decoding them, which would allocate.
func ackBodies(t *testing.T, consumer *amqptest.Raw, count uint64) {
	var ack []byte
	for tag := uint64(0); tag < count; {
		frame, err := consumer.Frame()
		amqptest.Check(t, err)
		if frame.Type != wire.FrameBody {
			continue
		}
		tag++
		if tag%250 == 0 {
			ack = wire.AppendAck(ack[:0], 1, tag, true)
			consumer.Write(ack)
		}
	}
}
