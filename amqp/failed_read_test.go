package amqp_test

import (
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

// startUnreadable returns a server whose queue q holds a message that cannot be read, until mend is called.
// The failure is there from the start, since a queue then looks at its first message, and the cache would keep that.
func startUnreadable(t *testing.T, arguments amqp091.Table, body string) (_ *amqptest.Server, mend func()) {
	var tables map[string]int64
	unopenable := errorfs.Toggle{Injector: errorfs.InjectorFunc(func(op errorfs.Op) error {
		_, holdsBody := tables[op.Path]
		if holdsBody && op.Kind == errorfs.OpOpen {
			return syscall.EMFILE
		}
		return nil
	})}
	files := vfs.NewMem()
	server := startOnFiles(t, errorfs.Wrap(files, &unopenable))
	channel := server.Channel()
	channel.DeclareQueue("q", arguments)
	channel.SendText("q", body)
	server.Stop()

	tables = findInTables(t, files, body[:100])
	unopenable.On()
	server.Resume()
	synctest.Wait()
	return server, unopenable.Off
}

func TestAQueueOutlivesAFailedRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		body := randomText(20_000)
		server, mend := startUnreadable(t, nil, body)
		_, _, err := server.Channel().Get("q", true)
		amqptest.WantRefusal(t, err, amqp091.InternalError)

		mend()
		got := amqptest.Await(t, server.Channel().Subscribe("q", 1, nil))
		if string(got.Body) != body {
			t.Errorf("got another body, of %d bytes", len(got.Body))
		}
	})
}

func TestGetPassesWhatExpiredAfterAFailedRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, mend := startUnreadable(t, amqp091.Table{"x-message-ttl": 5000}, randomText(20_000))
		time.Sleep(10 * time.Second)
		mend()
		channel := server.Channel()
		channel.SendText("q", "fresh")
		got, _, err := channel.Get("q", true)
		amqptest.Check(t, err)
		if string(got.Body) != "fresh" {
			t.Errorf("got another body, of %d bytes", len(got.Body))
		}
	})
}

// Such a queue is how applications delay messages, and nobody ever consumes from it.
func TestMessagesExpireAfterAFailedRead(t *testing.T) {
	for name, size := range map[string]int{
		"in looking at the message": 20_000,
		"in moving its large body":  3 * stream.LargeBody,
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				arguments := amqp091.Table{"x-message-ttl": 5000, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "moved"}
				server, mend := startUnreadable(t, arguments, randomText(size))
				channel := server.Channel()
				channel.DeclareQueue("moved", nil)
				time.Sleep(5 * time.Minute)
				early := channel.Count("moved")
				mend()
				time.Sleep(5 * time.Minute)
				moved := channel.Count("moved")
				left := channel.Count("q")
				if early != 0 || moved != 1 || left != 0 {
					t.Errorf("%d messages were moved while the read failed and %d in the end, and %d are left", early, moved, left)
				}
			})
		})
	}
}
