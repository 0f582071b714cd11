package broker_test

import (
	"maps"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/runnel/runnel/amqp/internal/amqptest"
	"github.com/runnel/runnel/amqp/internal/broker"
	"github.com/runnel/runnel/amqp/internal/wire"
)

func TestAVersionIsOnDiskOnceItsMemberHasJoined(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		files := vfs.NewCrashableMem()
		f := &fixture{t: t, files: files}
		f.start()
		t.Cleanup(f.stop)
		f.declare(wire.Table{"x-queue-type": "stream", "x-stream-flush": "async"})
		f.consume("s", 1, wire.Table{"x-stream-group": "g"})
		f.consume("s", 1, wire.Table{"x-stream-group": "g", "x-stream-group-version": int64(2)})

		crashed := &fixture{t: t, files: files.CrashClone(vfs.CrashCloneCfg{})}
		crashed.start()
		t.Cleanup(crashed.stop)
		q, err := crashed.session.Stream("s")
		amqptest.Check(t, err)
		group, err := q.Group("g")
		amqptest.Check(t, err)
		if group.Version != 2 {
			t.Errorf("after the crash it has version %d", group.Version)
		}
	})
}

func TestAStalledMemberNeverSendsWhatWasTakenBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		t.Cleanup(f.stop)
		f.declare(wire.Table{"x-queue-type": "stream"})
		stalled := f.consume("s", 2, wire.Table{"x-stream-group": "g", "x-consumer-timeout": int64(1000)})
		f.send(nil, "a")
		f.send(nil, "b")
		synctest.Wait()
		other := f.consume("s", 1, wire.Table{"x-stream-group": "g"})
		time.Sleep(time.Minute)
		for _, want := range []string{"b", "a"} {
			body, receipt := next(t, other)
			if body != want {
				t.Fatalf("the other member got %q, want %q", body, want)
			}
			other.Settle(receipt, 1, broker.Acked)
			other.woken.Store(true)
		}
		other.Cancel()
		f.send(nil, "c")
		if body, _ := next(t, stalled); body != "c" {
			t.Errorf("once its socket had room, it sent %q", body)
		}
	})
}

func TestAHungActiveMemberIsReplacedThoughItsMessagesTimeOutInTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		t.Cleanup(f.stop)
		f.declare(wire.Table{"x-queue-type": "stream"})
		group := wire.Table{
			"x-stream-group": "g", "x-single-active-consumer": true, "x-stream-retry-delays": "100ms", "x-stream-max-retries": int64(3),
		}
		impatient := maps.Clone(group)
		impatient["x-consumer-timeout"] = int64(1000)
		hung, standby := f.consume("s", 100, impatient), f.consume("s", 100, group)
		var taken []string
		for tick := range 100 {
			if body := map[int]string{0: "a", 6: "b"}[tick]; body != "" {
				f.send(nil, body)
			}
			next(t, hung)
			_, err := standby.Deliver(func(d *broker.Delivery) bool {
				taken = append(taken, string(d.Body))
				return true
			})
			amqptest.Check(t, err)
			time.Sleep(100 * time.Millisecond)
		}
		slices.Sort(taken)
		amqptest.WantEqual(t, taken, []string{"a", "b"})
	})
}

func TestAnActiveMemberThatNobodyCanReplaceKeepsItsPrefetchAfterATimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		t.Cleanup(f.stop)
		f.declare(wire.Table{"x-queue-type": "stream"})
		only := f.consume("s", 100, wire.Table{
			"x-stream-group": "g", "x-single-active-consumer": true, "x-stream-max-retries": int64(0), "x-consumer-timeout": int64(1000),
		})
		f.send(nil, "lost")
		next(t, only)
		time.Sleep(2 * time.Second)
		for _, want := range []string{"a", "b"} {
			f.send(nil, want)
			body, _ := next(t, only)
			amqptest.WantEqual(t, body, want)
		}
	})
}

func TestANewTimeoutHoldsForWhatWasTakenBefore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		t.Cleanup(f.stop)
		f.declare(nil)
		f.send(nil, "a")
		f.send(nil, "b")
		aborted := make(chan error, 2)
		options := broker.ConsumerOptions{
			Queue: "s", Prefetch: 1, Window: new(broker.Window), Wake: func() {}, Abort: func(err error) { aborted <- err },
		}
		getter, _, err := f.session.Get(options)
		amqptest.Check(t, err)
		consumer, err := f.session.Consume(&options)
		amqptest.Check(t, err)
		for _, each := range []broker.Consumer{getter, consumer} {
			holder := &member{Consumer: each}
			holder.woken.Store(true)
			next(t, holder)
			holder.Cancel()
		}

		policy, err := broker.NewPolicy(broker.PolicyDefinition{Name: "p", Pattern: "^s$", Definition: wire.Table{"consumer-timeout": int64(1000)}})
		amqptest.Check(t, err)
		_, err = f.session.VHost().PutPolicy(policy)
		amqptest.Check(t, err)
		time.Sleep(2 * time.Second)
		if len(aborted) != 2 {
			t.Errorf("%d of the 2 holders lost their channels", len(aborted))
		}
	})
}
