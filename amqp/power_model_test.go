package amqp_test

import (
	"bytes"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/runnel/runnel/amqp/internal/amqptest"
	"github.com/runnel/runnel/stream"
)

// numbered makes the message that an ID stands for. Sizes vary so as to fill tails, chunks and large bodies.
func numbered(id int) amqp091.Publishing {
	size := []int{0, 40, 300, 40, 7000, 40, 2000}[id%7]
	if id%101 == 13 {
		size = stream.LargeBody + 1
	}
	return amqp091.Publishing{MessageId: strconv.Itoa(id), Body: bytes.Repeat([]byte{byte(id)}, size)}
}

// identify returns the ID of a delivery, which must be whole.
func (l *life) identify(d amqp091.Delivery) int {
	id, err := strconv.Atoi(d.MessageId)
	l.require(err == nil && bytes.Equal(d.Body, numbered(id).Body), "message %q came with another body", d.MessageId)
	return id
}

// publish sends messages without waiting, and then tells confirmed of each that is promised.
func (l *life) publish(exchange, key string, messages []amqp091.Publishing, confirmed func(index int)) {
	var confirmations []*amqp091.DeferredConfirmation
	for _, message := range messages {
		confirmation, err := l.channel.PublishWithDeferredConfirm(exchange, key, false, false, message)
		amqptest.Check(l.t, err)
		confirmations = append(confirmations, confirmation)
	}
	for index, confirmation := range confirmations {
		if l.expect(confirmation.Wait(), "a publish to %s was refused", key) && l.promised() {
			confirmed(index)
		}
	}
}

// collect returns what arrives until the server has been quiet for that long.
func collect(deliveries <-chan amqp091.Delivery, quiet time.Duration) (all []amqp091.Delivery) {
	for timeout := time.NewTimer(quiet); ; timeout.Reset(quiet) {
		select {
		case d, open := <-deliveries:
			if !open {
				return all
			}
			all = append(all, d)
		case <-timeout.C:
			return all
		}
	}
}

// look reads all that a stream holds. Nothing is acked.
func (l *life) look(name string) []amqp091.Delivery {
	channel := amqptest.OpenChannel(l.t, l.channel.Connection)
	defer channel.Close()
	return collect(channel.Subscribe(name, 65535, amqp091.Table{"x-stream-offset": "first"}), time.Nanosecond)
}

// journey is the states that something may be found in after a cut: the last
// that was promised, and then each that it may have reached since.
type journey struct {
	states []string
	// promised is the index of the first that is still allowed.
	promised int
}

// nowhere is the state of a message that has not been stored, or has been acked.
const nowhere = ""

func newJourney() *journey { return &journey{states: []string{nowhere}} }

// attempt allows a state, and returns how to rule out all before it.
func (j *journey) attempt(state string) (promise func()) {
	j.states = append(j.states, state)
	index := len(j.states) - 1
	return func() { j.promised = max(j.promised, index) }
}

// arrive checks the state that was found, which has then been shown to a client, and so is promised.
func (j *journey) arrive(l *life, what, found string) {
	l.require(slices.Contains(j.states[j.promised:], found), "%s is %q, and may only be one of %q", what, found, j.states[j.promised:])
	if l.promised() {
		*j = journey{states: []string{found}}
	}
}

// whereabouts are the places in which each message was found, once for each copy.
type whereabouts map[int][]string

func (w whereabouts) add(l *life, place string, deliveries []amqp091.Delivery) (ids []int) {
	for _, d := range deliveries {
		id := l.identify(d)
		w[id], ids = append(w[id], place), append(ids, id)
	}
	return ids
}

func (w whereabouts) state(id int) string { return strings.Join(w[id], " and ") }

// check holds each message to its journey.
func (w whereabouts) check(l *life, name string, journeys []*journey) {
	for id, each := range journeys {
		each.arrive(l, name+" "+strconv.Itoa(id), w.state(id))
		delete(w, id)
	}
	l.require(len(w) == 0, "%s has messages that nobody sent: %v", name, w)
}

// lazyPromises come true some time after they were made, as an ack does.
type lazyPromises []lazyPromise

type lazyPromise struct {
	made, due time.Time
	keep      func()
}

func (p *lazyPromises) add(wait time.Duration, keep func()) {
	*p = append(*p, lazyPromise{time.Now(), time.Now().Add(wait), keep})
}

func (p *lazyPromises) mature(l *life) {
	for ; len(*p) > 0 && time.Now().After((*p)[0].due) && l.promised(); *p = (*p)[1:] {
		if l.calmSince((*p)[0].made) {
			(*p)[0].keep()
		}
	}
}
