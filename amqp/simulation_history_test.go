package amqp_test

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/anishathalye/porcupine"
	"github.com/rabbitmq/amqp091-go"

	"github.com/runnel/runnel/amqp/internal/amqptest"
)

const (
	historyStream = "history"
	// writerPatience is how long a writer stays with a node that does not answer.
	writerPatience = 4 * time.Second
)

// history is all that several writers did to one stream and saw of it. Unlike the actors,
// they reconnect during faults, so they reach two nodes at once that both think they lead.
type history struct {
	sim *simulation
	// moment orders calls and answers, of which many share one simulated time.
	moment atomic.Int64

	mu         sync.Mutex
	operations []*operation
	// seen is the ID that has been delivered at each offset.
	seen map[int]int
}

type operationKind string

const (
	appending operationKind = "append"
	// counting is a redeclare, which writes nothing, and must still not be answered by a former leader.
	counting operationKind = "count"
	reading  operationKind = "read"
)

type operation struct {
	kind         operationKind
	call, answer int64
	// id is the message's. offset is where it is, or else the count.
	id, offset int
	// follows is the message that was sent before it on its connection.
	follows *operation
}

const unanswered = math.MaxInt64

func (h *history) begin(kind operationKind) *operation {
	h.mu.Lock()
	defer h.mu.Unlock()
	o := &operation{kind: kind, call: h.moment.Add(1), answer: unanswered, id: len(h.operations)}
	h.operations = append(h.operations, o)
	return o
}

// write works through one node after another, until the context ends.
func (h *history) write(ctx context.Context, random *rand.Rand) {
	for ctx.Err() == nil {
		if p := oneOf(random, h.sim.members()...).running.Load(); p != nil {
			v := h.sim.visit(p)
			v.began = time.Time{} // it does not wait for calm, so it is owed no success
			impatience := time.AfterFunc(writerPatience, v.hangUp)
			v.run(func() {
				w := writer{history: h, visit: v, random: random, channel: v.Channel()}
				for w.subscribe(); ctx.Err() == nil && random.IntN(40) > 0; impatience.Reset(writerPatience) {
					w.step()
					time.Sleep(oneOf(random, 0, 0, 20*time.Millisecond, 200*time.Millisecond, 600*time.Millisecond))
				}
			})
			impatience.Stop()
		}
		time.Sleep(50 * time.Millisecond)
	}
}

// writer is one connection to the stream.
type writer struct {
	*history
	visit      *visit
	random     *rand.Rand
	channel    *amqptest.Channel
	deliveries <-chan amqp091.Delivery
	// next is the offset that must be delivered next, and last the last message sent.
	next int
	last *operation
}

func (w *writer) subscribe() {
	w.count()
	w.mu.Lock()
	w.next = max(0, len(w.seen)-5)
	w.mu.Unlock()
	w.deliveries = w.channel.Subscribe(historyStream, 65535, amqp091.Table{"x-stream-offset": w.next})
}

func (w *writer) count() {
	o := w.begin(counting)
	declared, err := w.channel.QueueDeclare(historyStream, true, false, false, false, amqp091.Table{"x-queue-type": "stream"})
	amqptest.Check(w.visit, err)
	o.offset, o.answer = declared.Messages, w.moment.Add(1)
}

func (w *writer) step() {
	defer w.read()
	if w.random.IntN(4) == 0 {
		w.count()
		return
	}
	var sent []*operation
	var confirmations []*amqp091.DeferredConfirmation
	for range 1 + w.random.IntN(2) {
		o := w.begin(appending)
		o.follows, w.last = w.last, o
		confirmation, err := w.channel.PublishWithDeferredConfirm("", historyStream, false, false, amqp091.Publishing{MessageId: strconv.Itoa(o.id)})
		amqptest.Check(w.visit, err)
		sent, confirmations = append(sent, o), append(confirmations, confirmation)
	}
	for index, confirmation := range confirmations {
		w.visit.expect(confirmation.Wait(), "a publish was refused")
		sent[index].answer = w.moment.Add(1)
		w.sim.promises.Add(1)
	}
}

func (w *writer) read() {
	for _, d := range collect(w.deliveries, time.Nanosecond) {
		id, offset := w.observe(d)
		w.visit.require(offset == w.next, "a consumer got offset %d when %d was next", offset, w.next)
		w.next = offset + 1
		o := w.begin(reading)
		o.answer, o.id, o.offset = o.call, id, offset // a stream only grows, so what was read earlier can be read now
	}
}

// observe makes sure that no two deliveries differ at one offset.
func (h *history) observe(d amqp091.Delivery) (id, offset int) {
	id, _ = strconv.Atoi(d.MessageId) // a wrong ID is found out below, or in check
	offset = int(d.Headers["x-stream-offset"].(int64))
	h.mu.Lock()
	defer h.mu.Unlock()
	if earlier, known := h.seen[offset]; known && earlier != id {
		h.sim.fail("broken promise: offset %d was delivered as message %d, and now as %d", offset, earlier, id)
	}
	h.seen[offset] = id
	return id, offset
}

// check holds the history to the stream as it is in the end, once the writers have stopped.
func (h *history) check(whole []amqp091.Delivery) error {
	offsets := map[int]int{}
	for index, d := range whole {
		id, offset := h.observe(d)
		if _, twice := offsets[id]; twice || offset != index || id >= len(h.operations) || h.operations[id].kind != appending {
			return fmt.Errorf("message %d at offset %d is doubled, follows a gap, or was never sent", id, offset)
		}
		offsets[id] = offset
	}
	var operations []porcupine.Operation
	for _, o := range h.operations {
		offset, stored := offsets[o.id]
		if o.kind == appending {
			o.offset = offset
		}
		switch {
		case o.answer == unanswered && (o.kind != appending || !stored):
			continue
		case o.kind != counting && !stored:
			return fmt.Errorf("message %d is gone after its %s", o.id, o.kind)
		case o.follows != nil:
			if before, stored := offsets[o.follows.id]; !stored || before > offset {
				return fmt.Errorf("message %d is not after %d, as it was sent", o.id, o.follows.id)
			}
		}
		operations = append(operations, porcupine.Operation{Input: o, Call: o.call, Return: o.answer})
	}
	if !porcupine.CheckOperations(streamModel, operations) {
		return fmt.Errorf("the %d operations on the stream are not linearizable", len(operations))
	}
	return nil
}

// streamModel is a stream's length. Its contents are known, and each append has been given its offset.
var streamModel = porcupine.Model{
	Init: func() any { return 0 },
	Step: func(state, input, _ any) (bool, any) {
		length, o := state.(int), input.(*operation)
		switch o.kind {
		case appending:
			return o.offset == length, length + 1
		case counting:
			return o.offset == length, length
		default:
			return o.offset < length, length
		}
	},
}
