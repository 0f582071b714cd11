package amqp_test

import (
	"bytes"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/rabbitmq/amqp091-go"

	"github.com/runnel/runnel/amqp/internal/amqptest"
	"github.com/runnel/runnel/stream"
)

// ownBlock is a size of body that shares its block of a table with no other.
const ownBlock = 40_000

// flakyServer is a server on whose disk one block can be made unreadable.
type flakyServer struct {
	*amqptest.Server
	t          *testing.T
	files      *vfs.MemFS
	unreadable errorfs.Toggle
	places     map[string]int64
	failures   atomic.Int64
	errors     bytes.Buffer
}

func onFlakyDisk(t *testing.T, test func(*testing.T, *flakyServer)) {
	synctest.Test(t, func(t *testing.T) {
		s := &flakyServer{t: t, files: vfs.NewMem()}
		s.unreadable.Injector = errorfs.InjectorFunc(s.failBlock)
		s.Server = startOnFiles(t, errorfs.Wrap(s.files, &s.unreadable))
		s.Options.Server.Logger = slog.New(slog.NewTextHandler(&s.errors, &slog.HandlerOptions{Level: slog.LevelError}))
		test(t, s)
	})
}

func (s *flakyServer) failBlock(op errorfs.Op) error {
	const mostBeforeBody = 4000
	at, found := s.places[op.Path]
	if found && op.Kind == errorfs.OpFileReadAt && op.Offset <= at && at < op.Offset+mostBeforeBody {
		s.failures.Add(1)
		return syscall.EIO
	}
	return nil
}

// restartWithout makes the block that begins with a body unreadable, until mend. The failure is there
// from the start, since a queue then looks at its first message, and the cache would keep that.
func (s *flakyServer) restartWithout(body string) {
	s.Stop()
	s.places = findInTables(s.t, s.files, body[:100])
	s.unreadable.On()
	s.Resume()
	synctest.Wait()
}

func (s *flakyServer) mend() { s.unreadable.Off() }

// wantLogged stops the server, and checks how often it has logged an error.
func (s *flakyServer) wantLogged(text string, times int) {
	s.t.Helper()
	s.Stop()
	if strings.Count(s.errors.String(), text) != times {
		s.t.Errorf("want %q %d times in the log:\n%s", text, times, &s.errors)
	}
}

func (s *flakyServer) wantToGet(queue, body string) {
	s.t.Helper()
	got, found, err := s.Channel().Get(queue, true)
	amqptest.Check(s.t, err)
	if string(got.Body) != body {
		s.t.Errorf("found a message: %v, but with another body, of %d bytes", found, len(got.Body))
	}
}

// expiring is how applications make a queue that delays messages. Nobody ever consumes from it.
var expiring = amqp091.Table{"x-message-ttl": 5000, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "moved"}

func TestAQueueOutlivesAFailedRead(t *testing.T) {
	onFlakyDisk(t, func(t *testing.T, server *flakyServer) {
		channel := server.Channel()
		body := randomText(ownBlock)
		channel.DeclareQueue("q", nil)
		channel.SendText("q", body)
		server.restartWithout(body)
		_, _, err := server.Channel().Get("q", true)
		amqptest.WantRefusal(t, err, amqp091.InternalError)

		server.mend()
		got := amqptest.Await(t, server.Channel().Subscribe("q", 1, nil))
		if string(got.Body) != body {
			t.Errorf("got another body, of %d bytes", len(got.Body))
		}
	})
}

func TestGetGivesTheMessageBeforeAnUnreadableOne(t *testing.T) {
	onFlakyDisk(t, func(_ *testing.T, server *flakyServer) {
		channel := server.Channel()
		first := randomText(ownBlock)
		second := randomText(ownBlock)
		channel.DeclareQueue("q", nil)
		channel.SendText("q", first, second)
		server.restartWithout(second)
		server.wantToGet("q", first)
		server.mend()
		server.wantToGet("q", second)
	})
}

func TestGetPassesWhatExpiredAfterAFailedRead(t *testing.T) {
	onFlakyDisk(t, func(_ *testing.T, server *flakyServer) {
		channel := server.Channel()
		body := randomText(ownBlock)
		channel.DeclareQueue("q", amqp091.Table{"x-message-ttl": 5000})
		channel.SendText("q", body)
		server.restartWithout(body)
		time.Sleep(10 * time.Second)
		server.mend()
		server.Channel().SendText("q", "fresh")
		server.wantToGet("q", "fresh")
	})
}

func TestMessagesExpireAfterAFailedRead(t *testing.T) {
	for name, test := range map[string]struct {
		size, unreadableFrom int
		complaint            string
		complaints           int
	}{
		"in looking at the message": {ownBlock, 0, "could not read", 1},
		"in moving its large body":  {3 * stream.LargeBody, stream.LargeBody, "could not move", 5},
	} {
		t.Run(name, func(t *testing.T) {
			onFlakyDisk(t, func(t *testing.T, server *flakyServer) {
				channel := server.Channel()
				body := randomText(test.size)
				channel.DeclareQueue("moved", nil)
				channel.DeclareQueue("q", expiring)
				channel.SendText("q", body)
				server.restartWithout(body[test.unreadableFrom:])
				time.Sleep(270 * time.Second)
				server.mend()
				time.Sleep(time.Minute)
				channel = server.Channel()
				moved := channel.Count("moved")
				left := channel.Count("q")
				if moved != 1 || left != 0 {
					t.Errorf("%d messages were moved, and %d are left", moved, left)
				}
				server.wantLogged(test.complaint, test.complaints)
			})
		})
	}
}

func TestAnUnreadableDeadLetterHoldsUpNothingElse(t *testing.T) {
	onFlakyDisk(t, func(t *testing.T, server *flakyServer) {
		const count = 5000 // more than a queue sets aside to be moved
		channel := server.Channel()
		body := randomText(3 * stream.LargeBody)
		channel.DeclareQueue("moved", nil)
		channel.DeclareQueue("q", expiring)
		channel.SendText("q", body)
		channel.SendText("q", make([]string, count)...)
		server.restartWithout(body[stream.LargeBody:])
		time.Sleep(10 * time.Second)
		channel = server.Channel()
		channel.SendText("q", "fresh")
		server.wantToGet("q", "fresh")
		moved := channel.Count("moved")
		if moved != count {
			t.Errorf("%d messages were moved", moved)
		}
	})
}

func TestDeadLettersAreTriedOnceWhileTheirQueueIsUnreadable(t *testing.T) {
	onFlakyDisk(t, func(t *testing.T, server *flakyServer) {
		const count = 500
		channel := server.Channel()
		tail := randomText(10_000) // which the next large write to its queue must read
		channel.DeclareQueue("before", nil)
		channel.SendText("before", randomText(10_000)) // so that the tail begins a block
		channel.DeclareQueue("moved", nil)
		channel.DeclareQueue("q", expiring)
		channel.SendText("q", slices.Repeat([]string{randomText(100)}, count)...)
		channel.SendText("moved", tail)
		server.restartWithout(tail)
		time.Sleep(10 * time.Second)
		failures := server.failures.Load()
		server.mend()
		time.Sleep(time.Minute)
		moved := server.Channel().Count("moved")
		if failures > 10 || moved != 1+count {
			t.Errorf("%d reads failed, and the queue has %d messages in the end", failures, moved)
		}
		server.wantLogged("could not move", 1)
	})
}

func TestAQueueKeepsItsLimitAfterAFailedReadAtTheStart(t *testing.T) {
	onFlakyDisk(t, func(t *testing.T, server *flakyServer) {
		channel := server.Channel()
		body := randomText(ownBlock)
		channel.DeclareQueue("q", amqp091.Table{"x-max-length": 2, "x-overflow": "reject-publish"})
		channel.SendText("q", body, "second")
		amqptest.Await(t, channel.Subscribe("q", 1, nil)) // so that the start must read it to measure the queue
		server.restartWithout(body)
		server.mend()
		confirmation, err := server.Channel().PublishWithDeferredConfirm("", "q", false, false, amqp091.Publishing{})
		amqptest.Check(t, err)
		if confirmation.Wait() {
			t.Error("a full queue took a message")
		}
	})
}

func TestAnUnreadableScheduleIsLoggedOnceAMinute(t *testing.T) {
	onFlakyDisk(t, func(t *testing.T, server *flakyServer) {
		channel := server.Channel()
		body := randomText(ownBlock)
		delayed := amqp091.Table{"x-delay-level": 2}
		channel.DeclareQueue("q", nil)
		channel.Send("", "q", amqp091.Publishing{Headers: delayed, Body: []byte(body)})
		server.restartWithout(body)
		channel = server.Channel()
		for range 20 {
			time.Sleep(time.Second)
			channel.Send("", "q", amqp091.Publishing{Headers: delayed})
		}
		server.mend()
		time.Sleep(time.Minute + time.Second)
		routed := channel.Count("q")
		if routed != 21 {
			t.Errorf("%d messages were routed", routed)
		}
		server.wantLogged("could not route", 1)
	})
}
