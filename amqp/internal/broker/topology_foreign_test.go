package broker_test

import (
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/runnel/runnel/amqp/internal/amqptest"
	"github.com/runnel/runnel/amqp/internal/broker"
	"github.com/runnel/runnel/amqp/internal/wire"
	"github.com/runnel/runnel/stream"
)

func TestForeignMetadataIsLeftAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		t.Cleanup(f.stop)
		f.declare(nil)
		foreign := map[string]string{"": "", "!": "first", "1": "", "5 things": "", "a": "", "app/version": "2", "z\x01a": "", "2\x01a": "no table"}
		var batch stream.Batch
		for key, value := range foreign {
			batch.SetMetadata(key, []byte(value))
		}
		_, err := f.store.Commit(&batch)
		amqptest.Check(t, err)
		f.restart()

		if vhosts := f.broker.VHosts(); len(vhosts) != 1 || len(vhosts[0].Queues()) != 1 {
			t.Errorf("there are %d vhosts, or the queue is gone", len(vhosts))
		}
		amqptest.Check(t, f.store.Metadata(func(key string, value []byte) error {
			if foreign[key] == string(value) {
				delete(foreign, key)
			}
			return nil
		}))
		if len(foreign) > 0 {
			t.Errorf("these were changed: %q", foreign)
		}
	})
}

func TestForeignScheduledEntriesAreSetAside(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		t.Cleanup(f.stop)
		f.declare(nil)
		foreign := []string{"", "a reminder", "\x00", "\x00\xff\xff\xff", "\x00\x00\x00\x00\x00", "\x01\x01/\x00\x00\x03\x00\x00\x20"}
		var batch stream.Batch
		for _, value := range foreign {
			batch.Schedule(f.clock.Now(), []byte(value))
		}
		_, err := f.store.Commit(&batch)
		amqptest.Check(t, err)
		f.send(wire.Table{"x-delay-level": 1}, "own")
		time.Sleep(2 * time.Second)

		if body, _ := next(t, f.consume("s", 1, nil)); body != "own" {
			t.Errorf("the delayed message came as %q", body)
		}
		v, err := f.broker.VHost("runnel.recovered")
		amqptest.Check(t, err)
		q, err := v.Queue(broker.UnroutableStream)
		amqptest.Check(t, err)
		var sizes, want []string
		_, err = q.Browse(t.Context(), broker.Query{Limit: 100}, func(found broker.Found) error {
			sizes = append(sizes, fmt.Sprint(found.BodySize))
			return nil
		})
		amqptest.Check(t, err)
		for _, value := range foreign {
			want = append(want, fmt.Sprint(len(value)))
		}
		if !slices.Equal(sizes, want) {
			t.Errorf("bodies of %v bytes were set aside, want %v", sizes, want)
		}
	})
}

func TestForeignGroupSettingsAreAsNone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		t.Cleanup(f.stop)
		f.declare(wire.Table{"x-queue-type": "stream"})
		f.send(nil, "a")
		var batch stream.Batch
		stored := f.store.Logs()[0].CreateGroup(&batch, "g", 0)
		_, err := f.store.Commit(&batch)
		amqptest.Check(t, err)
		amqptest.Check(t, stored.Configure(stream.GroupOptions{Settings: []byte("no table")}))
		f.restart()

		q, err := f.session.Stream("s")
		amqptest.Check(t, err)
		_, err = q.Groups()
		amqptest.Check(t, err)
		if body, _ := next(t, f.consume("s", 1, wire.Table{"x-stream-group": "g", "x-stream-group-version": int64(-1)})); body != "a" {
			t.Errorf("its member got %q", body)
		}
	})
}
