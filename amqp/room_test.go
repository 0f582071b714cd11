package amqp_test

import (
	"bytes"
	"log/slog"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/rabbitmq/amqp091-go"

	"github.com/runnel/runnel/amqp/internal/amqptest"
	"github.com/runnel/runnel/amqp/internal/wire"
	"github.com/runnel/runnel/stream"
)

// onSmallVolume runs a server on a volume of 64 MiB, whose free mebibytes the test sets.
func onSmallVolume(t *testing.T, test func(*testing.T, *amqptest.Server, func(free uint64))) {
	synctest.Test(t, func(t *testing.T) {
		files := vfs.NewMem()
		setFree := func(free uint64) {
			files.TestingSetDiskUsage(vfs.DiskUsage{AvailBytes: free << 20, TotalBytes: 64 << 20})
			time.Sleep(time.Second)
		}
		setFree(64)
		test(t, amqptest.Start(t, amqptest.Options{Store: stream.Options{FS: files}, Pipes: true}), setFree)
	})
}

func TestMessageThatDoesNotFitWaitsForRoom(t *testing.T) {
	onSmallVolume(t, func(t *testing.T, server *amqptest.Server, setFree func(uint64)) {
		channel, publisher, transactional := server.Channel(), server.Raw(), server.Raw()
		channel.DeclareQueue("q", amqp091.Table{"x-max-length": 2, "x-overflow": "reject-publish"})
		amqptest.Call[*wire.ConfirmSelectOk](publisher, 1, &wire.ConfirmSelect{})
		amqptest.Call[*wire.TxSelectOk](transactional, 1, &wire.TxSelect{})
		setFree(7) // which is above the limit
		body := make([]byte, 2<<20)

		transactional.Publish(1, &wire.BasicPublish{RoutingKey: "q"}, nil, body)
		transactional.Send(1, &wire.TxCommit{})
		if closed := amqptest.Expect[*wire.ChannelClose](transactional); closed.Code != 406 || !strings.Contains(closed.Text, "free disk space") {
			t.Errorf("the transaction got %+v", closed)
		}
		publisher.Publish(1, &wire.BasicPublish{RoutingKey: "q"}, nil, body)
		amqptest.Expect[*wire.ConnectionBlocked](publisher)
		channel.SendText("q", "small") // in the place that the transaction gave up

		setFree(64)
		amqptest.Expect[*wire.ConnectionUnblocked](publisher)
		amqptest.Expect[*wire.BasicAck](publisher)
		if count := channel.Count("q"); count != 2 {
			t.Errorf("the queue has %d messages", count)
		}
	})
}

func TestAPublisherIsUnblockedOnlyOnceNothingHoldsItBack(t *testing.T) {
	onSmallVolume(t, func(_ *testing.T, server *amqptest.Server, setFree func(uint64)) {
		server.Channel().DeclareQueue("q", nil)
		publisher := server.Raw()
		amqptest.Call[*wire.ConfirmSelectOk](publisher, 1, &wire.ConfirmSelect{})
		frames := publisher.AppendPublish(nil, 1, &wire.BasicPublish{RoutingKey: "q"}, nil, []byte("begun in time"))
		lastByte := len(frames) - 1
		frames = publisher.AppendPublish(frames, 1, &wire.BasicPublish{RoutingKey: "q"}, nil, []byte("held back"))
		publisher.Write(frames[:lastByte])
		synctest.Wait()
		setFree(3)
		publisher.Write(frames[lastByte:])
		amqptest.Expect[*wire.ConnectionBlocked](publisher)
		setFree(6) // which has room for the first message, but is below the limit
		amqptest.Expect[*wire.BasicAck](publisher)
		setFree(64)
		amqptest.Expect[*wire.ConnectionUnblocked](publisher)
		amqptest.Expect[*wire.BasicAck](publisher)
	})
}

func TestMovesWaitForRoomAndHappenOnce(t *testing.T) {
	onSmallVolume(t, func(t *testing.T, server *amqptest.Server, setFree func(uint64)) {
		channel := server.Channel()
		channel.DeclareQueue("moved", nil)
		channel.DeclareQueue("q", expiring)
		channel.SendText("q", "first", "second")
		channel.Send("", "moved", amqp091.Publishing{Headers: amqp091.Table{"x-delay-level": 2}})
		for _, step := range []struct {
			free  uint64
			moved int
		}{{3, 0}, {64, 3}} {
			setFree(step.free)
			time.Sleep(10 * time.Second)
			if count := channel.Count("moved"); count != step.moved {
				t.Errorf("with %d MiB free, %d messages were moved", step.free, count)
			}
		}
	})
}

func TestGetAnswersWhileExpiredMessagesWaitForRoom(t *testing.T) {
	onSmallVolume(t, func(t *testing.T, server *amqptest.Server, setFree func(uint64)) {
		const count = 5000 // more than a queue sets aside to be moved
		channel := server.Channel()
		channel.DeclareQueue("moved", nil)
		channel.DeclareQueue("q", expiring)
		channel.SendText("q", make([]string, count)...)
		setFree(3)
		time.Sleep(5100 * time.Millisecond) // to be between two attempts to move them
		_, found, err := channel.Get("q", true)
		amqptest.Check(t, err)
		setFree(64)
		moved := channel.Count("moved")
		if found || moved != count {
			t.Errorf("a get found a message: %v; %d were moved", found, moved)
		}
	})
}

func TestMovesThatWaitedTakeNoPlaceUnderALaterLimit(t *testing.T) {
	onSmallVolume(t, func(t *testing.T, server *amqptest.Server, setFree func(uint64)) {
		channel, publisher := server.Channel(), server.Raw()
		channel.DeclareQueue("moved", nil)
		channel.Send("", "moved", amqp091.Publishing{Headers: amqp091.Table{"x-delay-level": 2}})
		setFree(3)
		time.Sleep(10 * time.Second)
		setFree(64)
		policy := `{"pattern": "moved", "definition": {"max-length": 2, "overflow": "reject-publish"}}`
		answer := askAsGuest(server.AMQP.Handler(), http.MethodPut, "/api/policies/%2F/short", policy)
		if answer.Code != http.StatusCreated {
			t.Fatalf("the policy got %d %s", answer.Code, answer.Body)
		}
		amqptest.Call[*wire.ConfirmSelectOk](publisher, 1, &wire.ConfirmSelect{})
		publisher.Publish(1, &wire.BasicPublish{RoutingKey: "moved"}, nil, nil)
		amqptest.Expect[*wire.BasicAck](publisher)
		publisher.Publish(1, &wire.BasicPublish{RoutingKey: "moved"}, nil, nil)
		amqptest.Expect[*wire.BasicNack](publisher)
	})
}

// beforeTheAlarm leaves the store knowing that it has no room, which it has yet to announce.
func beforeTheAlarm(server *amqptest.Server, setFree func(uint64)) {
	transactional := server.Raw()
	amqptest.Call[*wire.TxSelectOk](transactional, 1, &wire.TxSelect{})
	setFree(7)
	time.Sleep(time.Millisecond) // to be between two measurements
	go setFree(3)
	synctest.Wait()
	transactional.Publish(1, &wire.BasicPublish{RoutingKey: "q"}, nil, make([]byte, 2<<20))
	amqptest.Call[*wire.ChannelClose](transactional, 1, &wire.TxCommit{})
}

func TestCloseOkWaitsForPublishesThatHaveNoRoom(t *testing.T) {
	onSmallVolume(t, func(t *testing.T, server *amqptest.Server, setFree func(uint64)) {
		channel, publisher := server.Channel(), server.Raw()
		channel.DeclareQueue("q", nil)
		beforeTheAlarm(server, setFree)
		frames := publisher.AppendPublish(nil, 1, &wire.BasicPublish{RoutingKey: "q"}, nil, []byte("last"))
		publisher.Write(wire.AppendMethod(frames, 0, &wire.ConnectionClose{}))
		amqptest.Expect[*wire.ConnectionBlocked](publisher)
		setFree(64)
		amqptest.Expect[*wire.ConnectionUnblocked](publisher)
		amqptest.Expect[*wire.ConnectionCloseOk](publisher)
		if count := channel.Count("q"); count != 1 {
			t.Errorf("the queue has %d messages", count)
		}
	})
}

// rejectWithoutRoom leaves group g of stream s with no members, and a dead letter that the disk has no room to move.
func rejectWithoutRoom(t *testing.T, server *amqptest.Server, setFree func(uint64)) {
	channel, worker := server.Channel(), server.Channel()
	channel.DeclareStream("s", nil)
	deliveries := worker.Subscribe("s", 1, amqp091.Table{"x-stream-group": "g"})
	channel.SendText("s", "bad")
	delivery := amqptest.Await(t, deliveries)
	setFree(3)
	amqptest.Check(t, delivery.Reject(false))
	amqptest.Check(t, worker.Close())
}

func TestDeadLetterThatHadNoRoomMovesThoughItsGroupIsEmpty(t *testing.T) {
	onSmallVolume(t, func(t *testing.T, server *amqptest.Server, setFree func(uint64)) {
		channel := server.Channel()
		rejectWithoutRoom(t, server, setFree)
		setFree(64)
		if count := channel.Count("s.dead.g"); count != 1 {
			t.Errorf("the dead stream has %d messages", count)
		}
	})
}

func TestDeadLetterThatHadNoRoomGoesWithItsGroup(t *testing.T) {
	onSmallVolume(t, func(t *testing.T, server *amqptest.Server, setFree func(uint64)) {
		channel := server.Channel()
		channel.DeclareStream("s.dead.g", nil)
		rejectWithoutRoom(t, server, setFree)
		answer := askAsGuest(server.AMQP.Handler(), http.MethodDelete, "/api/streams/%2F/s/groups/g", "")
		setFree(64)
		count := channel.Count("s.dead.g")
		if answer.Code != http.StatusNoContent || count != 0 {
			t.Errorf("the deletion got %d %s, and the dead stream has %d messages", answer.Code, answer.Body, count)
		}
	})
}

func TestStoppingWhileAPublisherWaitsForRoomLogsNoError(t *testing.T) {
	onSmallVolume(t, func(t *testing.T, server *amqptest.Server, setFree func(uint64)) {
		var logged bytes.Buffer
		server.Options.Server.Logger = slog.New(slog.NewTextHandler(&logged, &slog.HandlerOptions{Level: slog.LevelError}))
		server.Restart()
		server.Channel().DeclareQueue("q", nil)
		publisher := server.Raw()
		setFree(7)
		publisher.Publish(1, &wire.BasicPublish{RoutingKey: "q"}, nil, make([]byte, 2<<20))
		amqptest.Expect[*wire.ConnectionBlocked](publisher)
		server.Stop()
		if logged.Len() > 0 {
			t.Errorf("it logged %s", &logged)
		}
	})
}
