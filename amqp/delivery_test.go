package amqp_test

import (
	"bytes"
	"encoding/binary"
	"log/slog"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/rabbitmq/amqp091-go"

	"github.com/runnel/runnel/amqp"
	"github.com/runnel/runnel/amqp/internal/amqptest"
	"github.com/runnel/runnel/amqp/internal/wire"
	"github.com/runnel/runnel/stream"
)

func withRawHeaders(entries string) wire.Properties {
	return append(binary.BigEndian.AppendUint32([]byte{0x20, 0}, uint32(len(entries))), entries...)
}

func TestHeadersKeepTheirBytesButForTwoTypes(t *testing.T) {
	const eight = "\x00\x00\x00\x00\x00\x00\x00\x07"
	const kept = "\x01tt\x01" + "\x01bb\xff" + "\x01BB\xff" + "\x01ss\xff\xfe" + "\x01uu\xff\xfe" + "\x01II\xff\xff\xff\xfd" + "\x01ii\xff\xff\xff\xfd" +
		"\x01ll" + eight + "\x01ff\x3f\xc0\x00\x00" + "\x01dd" + eight + "\x01DD\x02\x00\x00\x30\x39" + "\x01SS\x00\x00\x00\x01\xff" + "\x01xx\x00\x00\x00\x01a" +
		"\x01TT" + eight + "\x01VV" + "\x01VV"
	others := func(long, short string) string {
		return "\x01L" + long + eight + "\x01FF\x00\x00\x00\x0a\x01AA\x00\x00\x00\x03" + short + "\x00\x07"
	}
	server := amqptest.InMemory(t)
	channel, raw := server.Channel(), server.Raw()
	channel.DeclareQueue("q", nil)
	channel.DeclareStream("s", nil)
	amqptest.Call[*wire.BasicQosOk](raw, 1, &wire.BasicQos{PrefetchCount: 1})
	for queue, added := range map[string]string{"q": "", "s": "\x0fx-stream-offsetl\x00\x00\x00\x00\x00\x00\x00\x00"} {
		amqptest.Call[*wire.BasicConsumeOk](raw, 1, &wire.BasicConsume{Queue: queue})
		raw.Publish(1, &wire.BasicPublish{RoutingKey: queue}, withRawHeaders(kept+"\x03BCCA\x00\x00\x00\x00"+others("L", "U")), nil)
		if got, want := raw.Next().Properties, withRawHeaders(kept+others("l", "s")+added); !bytes.Equal(got, want) {
			t.Errorf("%s:\ngot  %q\nwant %q", queue, got, want)
		}
	}
}

func TestANumericArgumentMayHaveAnyType(t *testing.T) {
	channel := amqptest.InMemory(t).Channel()
	for _, two := range []any{int8(2), byte(2), int16(2), int32(2), int64(2), float32(2), 2.0, "2", []byte("2"), amqp091.Decimal{Scale: 1, Value: 20}} {
		channel.DeclareStream("s", amqp091.Table{"x-max-length": two})
	}
	channel.SendText("s", "a", "b", "c")
	if channel.Count("s") != 2 {
		t.Errorf("%d are kept", channel.Count("s"))
	}
}

// A large body is stored apart, and each of these moves it in its own way.
func TestBodiesSurviveEveryMove(t *testing.T) {
	server := amqptest.InMemory(t)
	channel := server.Channel()
	channel.DeclareStream("s", nil)
	channel.DeclareQueue("q", amqp091.Table{"x-message-ttl": 0, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "s"})
	deliveries := channel.Subscribe("s", 1, amqp091.Table{"x-stream-group": "g"})
	random := rand.NewChaCha8([32]byte{})
	var bodies [][]byte
	for _, size := range []int{0, 4088, 4089, 128 << 10, 128<<10 + 1, 1 << 20} {
		body := make([]byte, size)
		_, _ = random.Read(body) // it never fails
		channel.Send("", "q", amqp091.Publishing{Body: body, Headers: amqp091.Table{"x-deliver-at": 1}})
		amqptest.Check(t, amqptest.Await(t, deliveries).Reject(false))
		bodies = append(bodies, body)
	}
	channel.Count("s") // which comes after the last reject
	server.Restart()
	raw := amqptest.NewRaw(t, server.Socket())
	raw.FrameMax = 4096
	raw.Open("guest", "guest", "/")
	amqptest.Call[*wire.BasicQosOk](raw, 1, &wire.BasicQos{PrefetchCount: 9})
	amqptest.Call[*wire.BasicConsumeOk](raw, 1, &wire.BasicConsume{Queue: "s.dead.g", Arguments: wire.Table{"x-stream-offset": "first"}})
	for _, want := range bodies {
		if got := raw.Next().Body; !bytes.Equal(got, want) {
			t.Errorf("a body of %d bytes came back as another of %d", len(want), len(got))
		}
	}
}

func TestQueuesShareAGlobalPrefetch(t *testing.T) {
	onFakeTime(t, amqp.Options{}, func(t *testing.T, server *amqptest.Server) {
		channel, raw := server.Channel(), server.Raw()
		amqptest.Call[*wire.BasicQosOk](raw, 1, &wire.BasicQos{PrefetchCount: 1, Global: true})
		for _, queue := range []string{"a", "b"} {
			channel.DeclareQueue(queue, nil)
			amqptest.Call[*wire.BasicConsumeOk](raw, 1, &wire.BasicConsume{Queue: queue, ConsumerTag: queue})
		}
		channel.SendText("a", "", "", "")
		synctest.Wait()
		channel.SendText("b", "", "", "")
		order := ""
		for range 6 {
			delivered := amqptest.Expect[*wire.BasicDeliver](raw)
			order += delivered.ConsumerTag
			synctest.Wait()
			raw.Send(1, &wire.BasicAck{DeliveryTag: delivered.DeliveryTag})
		}
		if order != "ababab" {
			t.Errorf("the queues were served in the order %s", order)
		}
	})
}

func TestTheDefaultDeliveryLimitNeedsADeadLetterExchange(t *testing.T) {
	channel := amqptest.InMemory(t).Channel()
	channel.DeclareQueue("plain", amqp091.Table{"x-queue-type": "quorum"})
	channel.DeclareQueue("limited", amqp091.Table{"x-queue-type": "quorum", "x-dead-letter-exchange": ""})
	channel.DeclareQueue("unlimited", amqp091.Table{"x-queue-type": "quorum", "x-dead-letter-exchange": "", "x-delivery-limit": -1})
	for queue, want := range map[string]int{"plain": 30, "limited": 21, "unlimited": 30} {
		channel.SendText(queue, "poison")
		got := 0
		for ; got < 30; got++ {
			delivery, found, err := channel.Get(queue, false)
			amqptest.Check(t, err)
			if !found {
				break
			}
			amqptest.Check(t, delivery.Nack(false, true))
		}
		if got != want {
			t.Errorf("%s: %d deliveries, want %d", queue, got, want)
		}
	}
}

func TestAChangeOfAGroupsSettingsIsLogged(t *testing.T) {
	var log strings.Builder
	onFakeTime(t, amqp.Options{Logger: slog.New(slog.NewTextHandler(&log, nil))}, func(t *testing.T, server *amqptest.Server) {
		server.Channel().DeclareStream("s", nil)
		for _, c := range []struct {
			arguments amqp091.Table
			changes   int
		}{
			{amqp091.Table{"x-stream-group": "g"}, 0},
			{amqp091.Table{"x-stream-group": "g", "x-stream-filter": "red"}, 1},
			{amqp091.Table{"x-stream-group": "g", "x-stream-filter": "red", "x-stream-offset": "first"}, 1},
		} {
			server.Channel().Subscribe("s", 1, c.arguments)
			server.Restart()
			if strings.Count(log.String(), "settings have changed") != c.changes {
				t.Errorf("after %v the log is %q", c.arguments, log.String())
			}
		}
	})
}

// TestWorkersAckEachMessageOnce has workers on real sockets ack, requeue and
// leave at random, while two publishers write.
func TestWorkersAckEachMessageOnce(t *testing.T) {
	const publishers, each, workers = 2, 400, 4
	group := func(name string, value any) amqp091.Table {
		return amqp091.Table{"x-stream-group": "g", "x-stream-offset": "first", "x-stream-retry-delays": "1ms", name: value}
	}
	for name, c := range map[string]struct {
		declared, consumed amqp091.Table
		inOrder            bool
	}{
		"classic":             {},
		"priorities":          {declared: amqp091.Table{"x-max-priority": 3}},
		"quorum":              {declared: amqp091.Table{"x-queue-type": "quorum"}},
		"single active":       {declared: amqp091.Table{"x-single-active-consumer": true}},
		"group":               {amqp091.Table{"x-queue-type": "stream"}, group("x-priority", 1), false},
		"single active group": {amqp091.Table{"x-queue-type": "stream"}, group("x-single-active-consumer", true), false},
		"ordered group":       {amqp091.Table{"x-queue-type": "stream"}, group("x-stream-order-by", "publisher"), true},
	} {
		t.Run(name, func(t *testing.T) {
			server := amqptest.InMemory(t)
			server.Channel().DeclareQueue("q", c.declared)
			acks, done := make(chan int, 2*publishers*each), make(chan struct{})
			var running sync.WaitGroup
			defer running.Wait()
			defer close(done)
			for worker := range uint64(workers) {
				connection := server.Dial()
				running.Go(func() {
					if err := work(connection, c.consumed, rand.New(rand.NewPCG(worker, 0)), acks, done); err != nil {
						t.Error(err)
					}
				})
			}
			for publisher := range publishers {
				channel := server.Channel()
				running.Go(func() {
					for number := publisher * each; number < (publisher+1)*each; number++ {
						message := amqp091.Publishing{Body: []byte(strconv.Itoa(number)), Priority: uint8(number % 4), Headers: amqp091.Table{"publisher": publisher}}
						if err := channel.Publish("", "q", false, false, message); err != nil {
							t.Error(err)
						}
					}
				})
			}
			acked := map[int]bool{}
			for range publishers * each {
				number := amqptest.Await(t, acks)
				if acked[number] || c.inOrder && number%each > 0 && !acked[number-1] {
					t.Fatalf("message %d was acked twice, or out of order", number)
				}
				acked[number] = true
			}
		})
	}
}

// work consumes on one channel after another, and reports each message just before it acks it.
func work(connection *amqp091.Connection, arguments amqp091.Table, random *rand.Rand, acks chan<- int, done <-chan struct{}) error {
	for {
		channel, err := connection.Channel()
		if err == nil {
			err = channel.Qos(1+random.IntN(50), 0, false)
		}
		var deliveries <-chan amqp091.Delivery
		if err == nil {
			deliveries, err = channel.Consume("q", "", false, false, false, false, arguments)
		}
		for count := random.IntN(100); count > 0 && err == nil; count-- {
			select {
			case delivery := <-deliveries:
				if number, _ := strconv.Atoi(string(delivery.Body)); random.IntN(20) > 0 {
					acks <- number
					err = delivery.Ack(false)
				} else {
					err = delivery.Nack(false, true)
				}
			case <-done:
				return nil
			}
		}
		if err == nil {
			err = channel.Close()
		}
		if err != nil {
			return err
		}
	}
}

// Storing a message takes time, which must not count against one that a consumer is waiting for.
func TestAWaitingConsumerGetsAShortLivedMessage(t *testing.T) {
	var clock amqptest.Clock
	server := amqptest.Start(t, amqptest.Options{Store: stream.Options{FS: vfs.NewMem(), Now: func() time.Time {
		clock.Step(10 * time.Millisecond)
		return clock.Now()
	}}})
	channel := server.Channel()
	channel.DeclareQueue("q", nil)
	deliveries := channel.Subscribe("q", 1, nil)
	brief := func(body string) amqp091.Publishing { return amqp091.Publishing{Body: []byte(body), Expiration: "1"} }
	channel.Send("", "q", brief("awaited"), brief("late"), amqp091.Publishing{Body: []byte("lasting")})
	for _, want := range []string{"awaited", "lasting"} {
		got := amqptest.Await(t, deliveries)
		channel.Count("q")
		if string(got.Body) != want { // the count waits for the queue to catch up
			t.Fatalf("got %q, want %q", got.Body, want)
		}
		amqptest.Check(t, got.Ack(false))
	}
}

func TestANewPrefetchReachesRunningConsumersOnlyForCelery(t *testing.T) {
	for product, want := range map[string]int{"py-amqp": 3, "another": 1} {
		onFakeTime(t, amqp.Options{}, func(t *testing.T, server *amqptest.Server) {
			connection, err := amqp091.Open(server.Socket(), amqp091.Config{
				SASL: []amqp091.Authentication{&amqp091.PlainAuth{Username: "guest", Password: "guest"}}, Vhost: "/", Properties: amqp091.Table{"product": product},
			})
			amqptest.Check(t, err)
			defer connection.Close()
			channel := amqptest.OpenChannel(t, connection)
			channel.DeclareQueue("q", amqp091.Table{"x-queue-type": "quorum"})
			channel.SendText("q", "1", "2", "3", "4")
			channel.Subscribe("q", 1, nil)
			amqptest.Check(t, channel.Qos(3, 0, false))
			synctest.Wait()
			if channel.Count("q") != 4-want {
				t.Errorf("%s was left with %d of 4 ready, and should hold %d", product, channel.Count("q"), want)
			}
		})
	}
}
