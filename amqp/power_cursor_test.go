package amqp_test

import (
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/runnel/runnel/amqp/internal/amqptest"
)

// cursorActor reads a stream as a library does, which always reconnects with its first arguments.
type cursorActor struct {
	// placed is set once a delivery has shown that the cursor exists.
	placed bool
	// The reader must resume at promised or later, and at acked or earlier.
	promised, acked int64
	lazy            lazyPromises
	live            <-chan amqp091.Delivery
	held            []amqp091.Delivery
}

func (a *cursorActor) check(l *life) {
	l.channel.DeclareStream("resumed", nil)
	l.channel.SendText("resumed", "so that there is something to resume at")
	a.live, a.lazy = l.channel.Subscribe("resumed", 65535, amqp091.Table{"x-stream-cursor": "reader", "x-stream-last": 1}), nil
	a.held = []amqp091.Delivery{amqptest.Await(l.t, a.live)}
	start := a.held[0].Headers["x-stream-offset"].(int64)
	l.require(!a.placed || a.promised <= start && start <= a.acked, "the cursor resumes at %d, and not from %d to %d", start, a.promised, a.acked)
	if l.promised() {
		a.placed, a.promised, a.acked = true, start, start
	}
}

func (a *cursorActor) step(l *life) {
	a.lazy.mature(l)
	l.channel.SendText("resumed", "a", "b")
	a.held = append(a.held, collect(a.live, time.Nanosecond)...)
	count := l.random.IntN(len(a.held) + 1)
	if count == 0 {
		return
	}
	last := a.held[count-1]
	next := last.Headers["x-stream-offset"].(int64) + 1
	a.held, a.acked = a.held[count:], max(a.acked, next)
	a.lazy.add(time.Second, func() { a.promised = max(a.promised, next) })
	amqptest.Check(l.t, last.Ack(true))
}
