package amqp_test

import (
	"bytes"
	"fmt"
	"io"
	"slices"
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
	"github.com/runnel/runnel/amqp/internal/broker"
	"github.com/runnel/runnel/amqp/internal/wire"
	"github.com/runnel/runnel/stream"
)

const mebibyte = 1 << 20

// cramped leaves 1 MiB for bodies, beside the one connection that may overdraw.
var cramped = amqp.Options{MemoryLimit: 8 * mebibyte, MaxMessageBytes: mebibyte}

func overSockets(t *testing.T, options amqp.Options) *amqptest.Server {
	return amqptest.Start(t, amqptest.Options{Store: stream.Options{FS: vfs.NewMem()}, Server: options})
}

// overPipes runs a test in which time passes only when all is still, and a client that does not read stalls the server at once.
func overPipes(t *testing.T, options amqp.Options, test func(*testing.T, *amqptest.Server)) {
	synctest.Test(t, func(t *testing.T) {
		test(t, amqptest.Start(t, amqptest.Options{Store: stream.Options{FS: vfs.NewMem()}, Server: options, Pipes: true}))
	})
}

// flood writes the frames over and over, and returns how often they went before the server stopped reading.
func flood(raw *amqptest.Raw, frames []byte, most int) (sent int) {
	_ = raw.Socket.SetWriteDeadline(time.Now().Add(time.Second))
	for ; sent < most; sent++ {
		if _, err := raw.Socket.Write(frames); err != nil {
			break
		}
	}
	return sent
}

func wantBodies(t *testing.T, server *amqptest.Server, least, most int64) {
	t.Helper()
	if use := server.AMQP.MemoryUse(); use.Bodies < least || use.Bodies > most {
		t.Errorf("the server counts %+v, want from %d to %d in bodies", use, least, most)
	}
}

func TestManyHalfSentBodiesAllArrive(t *testing.T) {
	const publishers = 24
	server := overSockets(t, cramped)
	channel := server.Channel()
	channel.DeclareStream("s", nil)
	var halfway, finished sync.WaitGroup
	halfway.Add(publishers)
	for range publishers {
		raw := server.Raw()
		amqptest.Call[*wire.ConfirmSelectOk](raw, 1, &wire.ConfirmSelect{})
		finished.Go(func() {
			frames := raw.AppendPublish(nil, 1, &wire.BasicPublish{RoutingKey: "s"}, nil, make([]byte, mebibyte))
			const start = wire.MaxFrameMax + 1000 // which a socket takes even if the server is not reading
			raw.Write(frames[:start])
			halfway.Done()
			halfway.Wait()
			raw.Write(frames[start:])
			wantBodies(t, server, 0, 3*mebibyte)
			amqptest.Expect[*wire.BasicAck](raw)
		})
	}
	finished.Wait()
	if count := channel.Count("s"); count != publishers {
		t.Errorf("%d messages arrived", count)
	}
}

func TestTransactionsBeyondTheLimitNeverWaitInARing(t *testing.T) {
	const publishers, messages = 8, 30
	server := overSockets(t, cramped)
	server.Channel().DeclareStream("s", nil)
	var begun, finished sync.WaitGroup
	begun.Add(publishers)
	for range publishers {
		raw := server.Raw()
		amqptest.Call[*wire.TxSelectOk](raw, 1, &wire.TxSelect{})
		finished.Go(func() {
			frames := raw.AppendPublish(nil, 1, &wire.BasicPublish{RoutingKey: "s"}, nil, make([]byte, 100<<10))
			raw.Write(frames)
			amqptest.Call[*wire.BasicQosOk](raw, 1, &wire.BasicQos{}) // so that each holds some before any wants the rest
			begun.Done()
			begun.Wait()
			raw.Write(bytes.Repeat(frames, messages-1))
			wantBodies(t, server, 0, 5*mebibyte)
			amqptest.Call[*wire.TxCommitOk](raw, 1, &wire.TxCommit{})
		})
	}
	finished.Wait()
	wantBodies(t, server, 0, 0)
	if count := server.Channel().Count("s"); count != publishers*messages {
		t.Errorf("%d messages arrived", count)
	}
}

func TestStalledConsumersHoldUpNobody(t *testing.T) {
	const messages = 1000
	server := overSockets(t, cramped)
	channel := server.Channel()
	channel.DeclareStream("s", nil)
	for range 20 {
		raw := server.Raw()
		amqptest.Call[*wire.BasicQosOk](raw, 1, &wire.BasicQos{PrefetchCount: 65535})
		amqptest.Call[*wire.BasicConsumeOk](raw, 1, &wire.BasicConsume{Queue: "s"})
		defer raw.Socket.Close()
	}
	deliveries := server.Channel().Subscribe("s", 65535, nil)
	for range messages / 100 {
		channel.Send("", "s", slices.Repeat([]amqp091.Publishing{{Body: make([]byte, 10_000)}}, 100)...)
	}
	for range messages {
		amqptest.Await(t, deliveries)
	}
	if use := server.AMQP.MemoryUse(); use.Buffers > cramped.MemoryLimit || use.Bodies != 0 {
		t.Errorf("the server counts %+v", use)
	}
}

func TestWideFanoutReachesEveryStream(t *testing.T) {
	const streams = 200
	server := overSockets(t, cramped)
	channel := server.Channel()
	for index := range streams {
		channel.DeclareStream(strconv.Itoa(index), nil)
		amqptest.Check(t, channel.QueueBind(strconv.Itoa(index), "", "amq.fanout", false, nil))
	}
	channel.Send("amq.fanout", "", amqp091.Publishing{Body: make([]byte, 1000)}, amqp091.Publishing{Body: make([]byte, stream.LargeBody+1)})
	for index := range streams {
		if count := channel.Count(strconv.Itoa(index)); count != 2 {
			t.Fatalf("stream %d has %d messages", index, count)
		}
	}
	wantBodies(t, server, 0, 0)

	// Each copy counts, since a transaction cannot be split.
	transactional, err := server.Dial().Channel()
	amqptest.Check(t, err)
	amqptest.Check(t, transactional.Tx())
	for range 2 {
		amqptest.Check(t, transactional.Publish("amq.fanout", "", false, false, amqp091.Publishing{Body: make([]byte, mebibyte)}))
	}
	amqptest.WantRefusal(t, transactional.TxCommit(), 406, "counting each queue's copy")
}

func TestClientThatNeverReadsIsNotReadEither(t *testing.T) {
	publish := func(raw *amqptest.Raw, key string, mandatory bool, size int) []byte {
		return raw.AppendPublish(nil, 1, &wire.BasicPublish{RoutingKey: key, Mandatory: mandatory}, nil, make([]byte, size))
	}
	for name, test := range map[string]struct {
		frames func(*amqptest.Raw) []byte
		// most is well over what fills the server's output twice.
		most int
	}{
		"small returns": {func(raw *amqptest.Raw) []byte { return publish(raw, "nowhere", true, 1000) }, 400},
		"large returns": {func(raw *amqptest.Raw) []byte { return publish(raw, "nowhere", true, mebibyte) }, 4},
		"answers": {func(*amqptest.Raw) []byte {
			return bytes.Repeat(wire.AppendMethod(nil, 1, &wire.BasicQos{}), 100)
		}, 400},
		"gets of large bodies": {func(raw *amqptest.Raw) []byte {
			return wire.AppendMethod(publish(raw, "q", false, stream.LargeBody+1), 1, &wire.BasicGet{Queue: "q", NoAck: true})
		}, 50},
		"acks and nacks in turn": {func(raw *amqptest.Raw) []byte {
			return bytes.Repeat(append(publish(raw, "q", false, 0), publish(raw, "full", false, 0)...), 50)
		}, 400},
	} {
		t.Run(name, func(t *testing.T) {
			overPipes(t, cramped, func(t *testing.T, server *amqptest.Server) {
				channel := server.Channel()
				channel.DeclareQueue("q", nil)
				channel.DeclareQueue("full", amqp091.Table{"x-max-length": 0, "x-overflow": "reject-publish"})
				raw := server.Raw()
				amqptest.Call[*wire.ConfirmSelectOk](raw, 1, &wire.ConfirmSelect{})
				if flood(raw, test.frames(raw), test.most) == test.most {
					t.Error("the server went on reading")
				}
				channel.SendText("q", "others go on")
				raw.Socket.Close()
				synctest.Wait()
				wantBodies(t, server, 0, 0)
			})
		})
	}
}

func TestFrozenClientIsClosedThoughItsAnswersWait(t *testing.T) {
	overPipes(t, cramped, func(t *testing.T, server *amqptest.Server) {
		channel := server.Channel()
		channel.DeclareQueue("q", nil)
		channel.SendText("q", "held")
		raw := amqptest.NewRaw(t, server.Socket())
		raw.Heartbeat = 5
		raw.Open("guest", "guest", "/")
		amqptest.Call[*wire.BasicGetOk](raw, 1, &wire.BasicGet{Queue: "q"})
		flood(raw, raw.AppendPublish(nil, 1, &wire.BasicPublish{RoutingKey: "nowhere", Mandatory: true}, nil, make([]byte, 100_000)), 100)
		if count := channel.Count("q"); count != 0 {
			t.Fatalf("%d messages came back at once", count)
		}
		time.Sleep(30 * time.Second)
		if count := channel.Count("q"); count != 1 {
			t.Errorf("%d messages came back", count)
		}
	})
}

func TestSlowReaderOfALargeAnswerIsNotTakenForFrozen(t *testing.T) {
	overPipes(t, amqp.Options{}, func(t *testing.T, server *amqptest.Server) {
		const returns, size, piece = 3, 4 * mebibyte, 32 << 10
		raw := amqptest.NewRaw(t, server.Socket())
		raw.Heartbeat = 2
		raw.Open("guest", "guest", "/")
		frames := raw.AppendPublish(nil, 1, &wire.BasicPublish{RoutingKey: "nowhere", Mandatory: true}, nil, make([]byte, size))
		go func() { _, _ = raw.Socket.Write(bytes.Repeat(frames, returns)) }() // the reads meet any failure
		amqptest.Check(t, raw.Socket.SetDeadline(time.Time{}))
		for range size / piece {
			time.Sleep(time.Second)
			_, err := io.ReadFull(raw.Socket, make([]byte, piece))
			amqptest.Check(t, err)
		}
	})
}

func TestABurstOfLargeMessagesReachesAConsumerWithRoom(t *testing.T) {
	for _, arguments := range []amqp091.Table{{"x-max-length": 2}, {"x-message-ttl": 0}} {
		overPipes(t, amqp.Options{}, func(t *testing.T, server *amqptest.Server) {
			const count = 12
			consumer := server.Channel()
			consumer.DeclareQueue("q", arguments)
			deliveries := consumer.Subscribe("q", count, nil)
			publisher, err := server.Dial().Channel()
			amqptest.Check(t, err)
			amqptest.Check(t, publisher.Tx())
			for range count {
				amqptest.Check(t, publisher.Publish("", "q", false, false, amqp091.Publishing{Body: make([]byte, mebibyte)}))
			}
			amqptest.Check(t, publisher.TxCommit())
			for range count {
				amqptest.Await(t, deliveries)
			}
		})
	}
}

func TestUnreadAcksMerge(t *testing.T) {
	const messages = 500
	overPipes(t, cramped, func(t *testing.T, server *amqptest.Server) {
		server.Channel().DeclareStream("s", nil)
		raw := server.Raw()
		amqptest.Call[*wire.ConfirmSelectOk](raw, 1, &wire.ConfirmSelect{})
		for range messages {
			raw.Publish(1, &wire.BasicPublish{RoutingKey: "s"}, nil, nil)
			synctest.Wait()
		}
		amqptest.Expect[*wire.BasicAck](raw) // the one that the server was stuck writing
		if ack := amqptest.Expect[*wire.BasicAck](raw); ack.DeliveryTag != messages || !ack.Multiple {
			t.Errorf("got %+v", ack)
		}
	})
}

func TestClientThatSitsOnMemoryIsClosedOnlyWhenOthersWait(t *testing.T) {
	large := func(raw *amqptest.Raw, publish *wire.BasicPublish, size int) []byte {
		return raw.AppendPublish(nil, 1, publish, nil, make([]byte, size))
	}
	for name, test := range map[string]struct {
		sit  func(*amqptest.Server, *amqptest.Raw)
		text string
	}{
		"half a body": {func(_ *amqptest.Server, raw *amqptest.Raw) {
			raw.Write(large(raw, &wire.BasicPublish{}, mebibyte)[:wire.MaxFrameMax+46])
		}, "half sent"},
		"an open transaction": {func(_ *amqptest.Server, raw *amqptest.Raw) {
			amqptest.Call[*wire.TxSelectOk](raw, 1, &wire.TxSelect{})
			raw.Write(large(raw, &wire.BasicPublish{}, mebibyte))
		}, "left open"},
		"an unread return": {func(_ *amqptest.Server, raw *amqptest.Raw) {
			raw.Write(large(raw, &wire.BasicPublish{Mandatory: true}, mebibyte))
		}, ""},
		"an unread direct reply": {func(server *amqptest.Server, raw *amqptest.Raw) {
			amqptest.Call[*wire.BasicConsumeOk](raw, 1, &wire.BasicConsume{Queue: broker.ReplyQueue, NoAck: true})
			raw.Publish(1, &wire.BasicPublish{Mandatory: true}, wire.Properties(wire.NoProperties).With(wire.ReplyTo, []byte(broker.ReplyQueue)), nil)
			server.Channel().Send("", string(raw.Next().Properties.Get(wire.ReplyTo)), amqp091.Publishing{Body: make([]byte, mebibyte)})
		}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			overPipes(t, cramped, func(t *testing.T, server *amqptest.Server) {
				channel, raw := server.Channel(), server.Raw()
				channel.DeclareStream("s", nil)
				test.sit(server, raw)
				time.Sleep(time.Minute)
				wantBodies(t, server, mebibyte, 2*mebibyte)

				start := time.Now()
				channel.Send("", "s", amqp091.Publishing{Body: make([]byte, 200<<10)})
				if time.Since(start) > 0 {
					t.Error("a modest message waited behind a large one")
				}
				defer publishBehind(t, server)()
				// Heartbeats are not progress.
				for heartbeat := wire.AppendFrame(nil, wire.FrameHeartbeat, 0, nil); server.AMQP.MemoryUse().Bodies > 0; time.Sleep(700 * time.Millisecond) {
					flood(raw, heartbeat, 1)
					if time.Since(start) > time.Minute {
						raw.Socket.Close()
						t.Fatal("the memory never came back")
					}
				}
				if test.text != "" {
					wantClose(t, raw, 506, test.text)
				}
			})
		})
	}
}

func TestUnreadDirectRepliesAreLimitedOverAllReceivers(t *testing.T) {
	overPipes(t, amqp.Options{}, func(_ *testing.T, server *amqptest.Server) {
		receiver, replier := server.Raw(), server.Raw()
		amqptest.Call[*wire.ConfirmSelectOk](replier, 1, &wire.ConfirmSelect{})
		var addresses []string
		for channel := uint16(2); channel < 8; channel++ {
			amqptest.Call[*wire.ChannelOpenOk](receiver, channel, &wire.ChannelOpen{})
			amqptest.Call[*wire.BasicConsumeOk](receiver, channel, &wire.BasicConsume{Queue: broker.ReplyQueue, NoAck: true})
			receiver.Publish(channel, &wire.BasicPublish{Mandatory: true}, wire.Properties(wire.NoProperties).With(wire.ReplyTo, []byte(broker.ReplyQueue)), nil)
			addresses = append(addresses, string(receiver.Next().Properties.Get(wire.ReplyTo)))
		}
		receiver.Send(1, &wire.BasicQos{}) // whose answer it never reads
		body := make([]byte, 16*mebibyte)
		for _, address := range addresses[:4] {
			replier.Publish(1, &wire.BasicPublish{RoutingKey: address}, nil, body)
			amqptest.Expect[*wire.BasicAck](replier)
		}
		replier.Publish(1, &wire.BasicPublish{RoutingKey: addresses[4]}, nil, body[:mebibyte])
		amqptest.Expect[*wire.BasicNack](replier)
		replier.Publish(1, &wire.BasicPublish{RoutingKey: addresses[5]}, nil, body[:100])
		amqptest.Expect[*wire.BasicAck](replier)
	})
}

func TestSlowButSteadyPublisherIsLeftAlone(t *testing.T) {
	overPipes(t, cramped, func(t *testing.T, server *amqptest.Server) {
		raw := server.Raw()
		amqptest.Call[*wire.ConfirmSelectOk](raw, 1, &wire.ConfirmSelect{})
		parts := slices.Collect(slices.Chunk(raw.AppendPublish(nil, 1, &wire.BasicPublish{}, nil, make([]byte, mebibyte)), 150<<10))
		raw.Write(parts[0])
		defer publishBehind(t, server)()
		for _, part := range parts[1:] {
			time.Sleep(5 * time.Second)
			raw.Write(part)
		}
		amqptest.Expect[*wire.BasicAck](raw)
	})
}

// publishBehind starts a largest message, which must have to wait. Finish returns once it is confirmed.
func publishBehind(t *testing.T, server *amqptest.Server) (finish func()) {
	raw := server.Raw()
	amqptest.Call[*wire.ConfirmSelectOk](raw, 1, &wire.ConfirmSelect{})
	amqptest.Check(t, raw.Socket.SetWriteDeadline(time.Time{}))
	var sending sync.WaitGroup
	sending.Go(func() {
		_, err := raw.Socket.Write(raw.AppendPublish(nil, 1, &wire.BasicPublish{}, nil, make([]byte, mebibyte)))
		amqptest.Check(t, err)
	})
	synctest.Wait()
	if server.AMQP.MemoryUse().Waiting != 1 {
		t.Errorf("the server counts %+v, want one waiting", server.AMQP.MemoryUse())
	}
	return func() {
		sending.Wait()
		amqptest.Expect[*wire.BasicAck](raw)
	}
}

func TestBuffersGoBackWhenAClientFallsQuiet(t *testing.T) {
	overPipes(t, cramped, func(t *testing.T, server *amqptest.Server) {
		raw := server.Raw()
		raw.Publish(1, &wire.BasicPublish{}, nil, make([]byte, 100<<10))
		synctest.Wait()
		if server.AMQP.MemoryUse().Buffers == 0 {
			t.Error("a busy publisher has no large buffer")
		}
		for range 10 {
			time.Sleep(300 * time.Millisecond)
			raw.Write(wire.AppendFrame(nil, wire.FrameHeartbeat, 0, nil))
		}
		if use := server.AMQP.MemoryUse(); use.Buffers != 0 {
			t.Errorf("the server counts %+v", use)
		}
	})
}

// wantClose reads on to the close of a channel or of the connection, which must have the code and the text.
func wantClose(t *testing.T, raw *amqptest.Raw, code uint16, text string) {
	t.Helper()
	for {
		var got wire.ChannelClose
		switch method := raw.Next().Method.(type) {
		case *wire.ChannelClose:
			got = *method
		case *wire.ConnectionClose:
			got = wire.ChannelClose(*method)
		default:
			continue
		}
		if got.Code != code || !strings.Contains(got.Text, text) {
			t.Errorf("closed with %d %s, want %d and %q", got.Code, got.Text, code, text)
		}
		return
	}
}

func TestDelayedCopiesCountTowardsATransaction(t *testing.T) {
	server := amqptest.Start(t, amqptest.Options{Store: stream.Options{FS: vfs.NewMem()}})
	transactional, err := server.Dial().Channel()
	amqptest.Check(t, err)
	for index := range broker.MaxAtomicBytes / mebibyte {
		name := fmt.Sprint("later ", index)
		amqptest.Check(t, transactional.ExchangeDeclare(name, "x-delayed-message", false, false, false, false, amqp091.Table{"x-delayed-type": "direct"}))
		amqptest.Check(t, transactional.ExchangeBind(name, "", "amq.fanout", false, nil))
	}
	amqptest.Check(t, transactional.Tx())
	amqptest.Check(t, transactional.Publish("amq.fanout", "", false, false, amqp091.Publishing{Headers: amqp091.Table{"x-delay": 1000}, Body: make([]byte, mebibyte)}))
	amqptest.WantRefusal(t, transactional.TxCommit(), 406, "counting each queue's copy")
}
