package amqp_test

import (
	"bytes"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/runnel/runnel/amqp/internal/amqptest"
	"github.com/runnel/runnel/amqp/internal/broker"
	"github.com/runnel/runnel/amqp/internal/wire"
	"github.com/runnel/runnel/stream"
)

// The fsync is held back, so the consumers know of the deletion long before its answer is due.
func TestDeleteOkComesBeforeCancel(t *testing.T) {
	for _, kind := range []string{"classic", "quorum", "stream"} {
		synctest.Test(t, func(t *testing.T) {
			var disk gatedDisk
			server := startOnFiles(t, disk.files())
			server.Channel().DeclareQueue("q", amqp091.Table{"x-queue-type": kind})
			raw := server.Raw()
			amqptest.Call[*wire.ChannelOpenOk](raw, 2, &wire.ChannelOpen{})
			for _, channel := range []uint16{1, 2} {
				amqptest.Call[*wire.BasicQosOk](raw, channel, &wire.BasicQos{PrefetchCount: 1})
				amqptest.Call[*wire.BasicConsumeOk](raw, channel, &wire.BasicConsume{Queue: "q"})
			}
			open := disk.shut()
			raw.Send(1, &wire.QueueDelete{Queue: "q"})
			synctest.Wait()
			open()
			amqptest.Expect[*wire.QueueDeleteOk](raw)
			amqptest.Expect[*wire.BasicCancel](raw)
			amqptest.Expect[*wire.BasicCancel](raw)

			server.Channel().DeclareQueue("q", amqp091.Table{"x-queue-type": kind})
			amqptest.Call[*wire.BasicConsumeOk](raw, 1, &wire.BasicConsume{Queue: "q"})
			amqptest.Call[*wire.BasicCancel](raw, 1, &wire.QueueDelete{Queue: "q", NoWait: true})
		})
	}
}

func TestAnAnswerComesBeforeTheDeliveriesThatItCauses(t *testing.T) {
	server := amqptest.InMemory(t)
	channel, raw := server.Channel(), server.Raw()
	channel.DeclareQueue("q", nil)
	channel.SendText("q", "only")
	amqptest.Call[*wire.BasicConsumeOk](raw, 1, &wire.BasicConsume{Queue: "q"})
	amqptest.Expect[*wire.BasicDeliver](raw)
	for holder := uint16(1); holder < 100; holder++ {
		amqptest.Call[*wire.BasicRecoverOk](raw, holder, &wire.BasicRecover{Requeue: true})
		amqptest.Expect[*wire.BasicDeliver](raw)
		amqptest.Call[*wire.ChannelOpenOk](raw, holder+1, &wire.ChannelOpen{})
		amqptest.Call[*wire.BasicConsumeOk](raw, holder+1, &wire.BasicConsume{Queue: "q"})
		amqptest.Call[*wire.ChannelCloseOk](raw, holder, &wire.ChannelClose{})
		amqptest.Expect[*wire.BasicDeliver](raw)
	}
}

// commitTrap is a clock that stops the first commit once it is armed. That is a
// connection's own, or one that it waits for: a dispatcher may take a dead letter first.
type commitTrap struct {
	armed            atomic.Bool
	caught, released chan struct{}
}

func (c *commitTrap) now() time.Time {
	if !c.armed.Load() {
		return time.Now()
	}
	stack := debug.Stack()
	if bytes.Contains(stack, []byte("stream.(*Store).Commit")) {
		c.armed.Store(false)
		c.caught <- struct{}{}
		<-c.released
	}
	return time.Now()
}

// keepAlive sends heartbeats until the test ends.
func keepAlive(t *testing.T, raw *amqptest.Raw) {
	var beating sync.WaitGroup
	t.Cleanup(beating.Wait)
	beating.Go(func() {
		for {
			select {
			case <-t.Context().Done():
				return
			case <-time.After(100 * time.Millisecond):
				_, _ = raw.Socket.Write(wire.AppendFrame(nil, wire.FrameHeartbeat, 0, nil)) // the test's reads meet any failure
			}
		}
	})
}

func TestAConnectionHoldsNoLockAcrossACommit(t *testing.T) {
	for name, methods := range map[string][]wire.Method{
		"a transaction":             {&wire.TxSelect{}, &wire.BasicAck{DeliveryTag: 1}, &wire.TxCommit{}},
		"a dead letter":             {&wire.BasicReject{DeliveryTag: 1}},
		"a cancel that deletes":     {&wire.BasicCancel{ConsumerTag: "tag"}},
		"a close that deletes":      {&wire.ChannelClose{}},
		"an exception that deletes": {&wire.BasicAck{DeliveryTag: 2}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			trap := &commitTrap{caught: make(chan struct{}, 1), released: make(chan struct{})}
			server := amqptest.Start(t, amqptest.Options{Store: stream.Options{FS: vfs.NewMem(), Now: trap.now}})
			defer close(trap.released)
			raw := amqptest.NewRaw(t, server.Socket())
			raw.Heartbeat = 1
			raw.Open("guest", "guest", "/")
			keepAlive(t, raw)
			peer := server.AMQP.Internals().Sessions()[0].Peer()
			deadLetters := wire.Table{"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"}
			frames := methodFrames(
				&wire.QueueDeclare{Queue: "dead", Durable: true},
				&wire.QueueDeclare{Queue: "q", Durable: true, AutoDelete: true, Arguments: deadLetters},
			)
			frames = raw.AppendPublish(frames, 1, &wire.BasicPublish{RoutingKey: "q"}, nil, nil)
			raw.Write(append(frames, methodFrames(&wire.BasicConsume{Queue: "q", ConsumerTag: "tag"})...))
			for delivered := false; !delivered; {
				_, delivered = raw.Next().Method.(*wire.BasicDeliver)
			}
			trap.armed.Store(true)
			raw.Write(methodFrames(methods...))
			amqptest.Await(t, trap.caught)

			described := make(chan broker.ConnectionInfo, 1)
			go func() { described <- peer.Describe() }()
			sent := amqptest.Await(t, described).BytesSent
			for heard := false; !heard; {
				frame, err := raw.Frame()
				amqptest.Check(t, err)
				heard = frame.Type == wire.FrameHeartbeat && peer.Describe().BytesSent > sent
			}
		})
	}
}
