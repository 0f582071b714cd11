package broker_test

import (
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/runnel/runnel/amqp/internal/amqptest"
	"github.com/runnel/runnel/amqp/internal/auth"
	"github.com/runnel/runnel/amqp/internal/broker"
	"github.com/runnel/runnel/amqp/internal/wire"
	"github.com/runnel/runnel/stream"
)

// lose deletes the records of those kinds, as a repair might.
func (f *fixture) lose(kinds string) {
	var batch stream.Batch
	amqptest.Check(f.t, f.store.Metadata(func(key string, _ []byte) error {
		if strings.Contains(kinds, key[:1]) {
			batch.DeleteMetadata(key)
		}
		return nil
	}))
	_, err := f.store.Commit(&batch)
	amqptest.Check(f.t, err)
}

func (f *fixture) restart() {
	f.stop()
	f.start()
}

func TestMessagesOutliveTheirDefinition(t *testing.T) {
	for _, queueType := range []string{"stream", "classic"} {
		synctest.Test(t, func(t *testing.T) {
			f := newFixture(t)
			t.Cleanup(f.stop)
			f.declare(wire.Table{"x-queue-type": queueType})
			f.send(nil, "saved")
			f.lose("5")
			f.restart()
			f.restart()

			const vhost = "runnel.recovered"
			if _, err := f.broker.Open(&auth.User{Name: auth.Guest}, vhost, nil); err == nil {
				t.Fatal("it is open to a user who has no permission for it")
			}
			everything, err := auth.NewPermission(".*", ".*", ".*")
			amqptest.Check(t, err)
			_, err = f.broker.SetPermission("guest", vhost, everything)
			amqptest.Check(t, err)
			f.session, err = f.broker.Open(&auth.User{Name: auth.Guest}, vhost, nil)
			amqptest.Check(t, err)
			var arguments wire.Table
			if queueType == "stream" {
				arguments = wire.Table{"x-stream-offset": "first"}
			}
			if body, _ := next(t, f.consume("log.1", 1, arguments)); body != "saved" {
				t.Errorf("the %s gave %q", queueType, body)
			}
		})
	}
}

func TestAStreamOutlivesItsVHostAndEveryUser(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		t.Cleanup(f.stop)
		f.declare(wire.Table{"x-queue-type": "stream"})
		f.send(nil, "saved")
		f.lose("012")
		f.restart()
		if body, _ := next(t, f.consume("s", 1, wire.Table{"x-stream-offset": "first"})); body != "saved" {
			t.Errorf("the stream gave %q", body)
		}
	})
}

func TestOnlyANamedDefaultUserComesBack(t *testing.T) {
	f := newFixture(t)
	t.Cleanup(f.stop)
	f.lose("2")
	for _, want := range [][]string{nil, {"admin"}} {
		f.broker.Stop()
		var err error
		f.broker, err = broker.Open(f.store, broker.Options{DefaultUser: strings.Join(want, ""), DefaultPassword: "secret"})
		amqptest.Check(t, err)
		var got []string
		for _, user := range f.broker.Users() {
			got = append(got, user.Name)
		}
		if !slices.Equal(got, want) {
			t.Errorf("the users are %q, want %q", got, want)
		}
	}
}
