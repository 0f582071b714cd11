package broker_test

import (
	"testing"
	"testing/synctest"

	"github.com/runnel/runnel/amqp/internal/amqptest"
	"github.com/runnel/runnel/amqp/internal/broker"
	"github.com/runnel/runnel/amqp/internal/wire"
	"github.com/runnel/runnel/stream"
)

// withPair gives a test two consumers of a queue that holds two messages, the first of which is with the first consumer.
func withPair(t *testing.T, declared, consumed wire.Table, test func(t *testing.T, first, second *member, held broker.Receipt)) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		t.Cleanup(f.stop)
		f.declare(declared)
		first, second := f.consume("s", 1, consumed), f.consume("s", 1, consumed)
		f.send(wire.Table{"key": 1}, "a")
		f.send(wire.Table{"key": 1}, "b")
		if body, held := next(t, first); body != "a" {
			t.Fatalf("the first consumer got %q", body)
		} else if body, _ := next(t, second); body != "" {
			t.Fatalf("the second consumer got %q", body)
		} else {
			test(t, first, second, held)
		}
	})
}

// next takes one delivery, if the member has been woken for one.
func next(t *testing.T, m *member) (body string, receipt broker.Receipt) {
	synctest.Wait()
	for body == "" && m.woken.Swap(false) {
		progress, err := m.Deliver(func(d *broker.Delivery) bool {
			body, receipt = string(d.Body), d.Receipt
			return true
		})
		amqptest.Check(t, err)
		if progress != stream.CaughtUp {
			m.woken.Store(true)
		}
	}
	return body, receipt
}

func TestAClosingChannelHandsOverAfterItsMessages(t *testing.T) {
	withPair(t, wire.Table{"x-single-active-consumer": true}, nil, func(t *testing.T, first, second *member, held broker.Receipt) {
		first.window.Close()
		first.Cancel()
		synctest.Wait()
		first.Settle(held, 1, broker.Released)
		if body, _ := next(t, second); body != "a" {
			t.Errorf("the next consumer began with %q", body)
		}
	})
}

func TestAnAckFreesTheNextOfItsValueForAnotherMember(t *testing.T) {
	group := wire.Table{"x-stream-group": "g", "x-stream-order-by": "key"}
	withPair(t, wire.Table{"x-queue-type": "stream"}, group, func(t *testing.T, first, second *member, held broker.Receipt) {
		first.Settle(held, 1, broker.Acked) // and then its socket stalls
		if body, _ := next(t, second); body != "b" {
			t.Errorf("the other member got %q", body)
		}
	})
}
