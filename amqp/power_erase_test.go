package amqp_test

import (
	"fmt"
	"net/http"

	"github.com/rabbitmq/amqp091-go"
)

// eraseActor fills a stream, erases single messages of it, and now and then scrubs.
type eraseActor struct {
	journeys []*journey
	// offsets are where messages have been seen, which no erasure may change.
	offsets map[int]int64
}

const erasedStream = "erased"

func (a *eraseActor) check(l *life) {
	l.channel.DeclareStream(erasedStream, nil)
	found, deliveries := whereabouts{}, l.look(erasedStream)
	for index, id := range found.add(l, "kept", deliveries) {
		offset := deliveries[index].Headers["x-stream-offset"].(int64)
		earlier, seen := a.offsets[id]
		l.require(!seen || earlier == offset, "message %d has moved from offset %d to %d", id, earlier, offset)
		if l.promised() {
			a.offsets[id] = offset
		}
	}
	count := l.channel.Count(erasedStream)
	l.require(count == len(deliveries), "a stream with holes counts %d of its %d messages", count, len(deliveries))
	found.check(l, "erasable message", a.journeys)
}

func (a *eraseActor) step(l *life) {
	var messages []amqp091.Publishing
	var promises []func()
	for range 1 + l.random.IntN(4) {
		each := newJourney()
		messages, promises = append(messages, numbered(len(a.journeys))), append(promises, each.attempt("kept"))
		a.journeys = append(a.journeys, each)
	}
	l.publish("", erasedStream, messages, func(index int) { promises[index]() })

	id := l.random.IntN(len(a.journeys))
	promise := a.journeys[id].attempt(nowhere)
	_, found := call[struct{}](l, http.MethodPost, "/api/erase/%2F", fmt.Sprintf(`{"stream": %q, "id": "%d"}`, erasedStream, id))
	if l.require(found, "the stream to erase from is gone") && l.promised() {
		promise()
	}
	if l.random.IntN(8) == 0 {
		// It must harm nothing else. A cluster with a node down answers 503.
		status := askAsGuest(l.server.Handler(), http.MethodPost, "/api/scrub", "").Code
		l.expect(status == http.StatusNoContent || status == http.StatusServiceUnavailable && l.replicated, "a scrub was answered with %d", status)
	}
}
