package broker_test

import (
	"testing"
	"testing/synctest"

	"github.com/runnel/runnel/amqp/internal/amqptest"
	"github.com/runnel/runnel/amqp/internal/broker"
	"github.com/runnel/runnel/amqp/internal/wire"
)

func TestAConsumerWithNoCreditCostsPublishersNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		t.Cleanup(f.stop)
		f.declare(wire.Table{"x-queue-type": "stream"})
		m := f.consume("s", 1, nil)
		f.send(nil, "a")
		f.send(nil, "b")
		_, receipt := next(t, m)
		f.send(nil, "c")
		if m.woken.Load() {
			t.Error("it was woken for a message that it cannot take")
		}
		m.Settle(receipt, 1, broker.Acked)
		m.woken.Store(true)
		if body, _ := next(t, m); body != "b" {
			t.Errorf("with credit it got %q", body)
		}
		_, err := f.session.DeleteQueue("s", broker.Conditions{})
		amqptest.Check(t, err)
		if !m.woken.Load() {
			t.Error("it was not woken for the deletion")
		}
	})
}
