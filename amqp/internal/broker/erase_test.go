package broker_test

import (
	"context"
	"errors"
	"maps"
	"sync"
	"testing"

	"github.com/runnel/runnel/amqp/internal/amqptest"
	"github.com/runnel/runnel/amqp/internal/broker"
	"github.com/runnel/runnel/amqp/internal/wire"
	"github.com/runnel/runnel/filter"
)

const (
	deadStream      = "s.dead.g"
	twiceDeadStream = "s.dead.g.dead.h"
)

// onHeader matches everything, and calls a function at each message that has the header.
type onHeader struct {
	name string
	call func()
}

func (o onHeader) Requirements() []filter.Requirement { return nil }

func (o onHeader) Match(message filter.Fields) bool {
	if message.Header(o.name).Type != (filter.Value{}).Type {
		o.call()
	}
	return true
}

// addLetters makes a stream of copies of the first messages of another. Each has a header with the stream's name.
func (f *fixture) addLetters(name string, count, bodyBytes int) {
	_, err := f.session.DeclareQueue(broker.QueueDefinition{Name: name, Durable: true, Arguments: wire.Table{"x-queue-type": "stream"}})
	amqptest.Check(f.t, err)
	publisher := f.session.NewPublisher()
	for offset := range int64(count) {
		headers := wire.Table{"x-original-offset": offset, name: true}
		if name == twiceDeadStream {
			headers["x-dead-origins"] = wire.Table{"s": offset, deadStream: offset}
		}
		properties := wire.Properties(wire.NoProperties).WithHeaders(headers.Encode())
		_, err := publisher.Publish(&broker.Message{Envelope: wire.NewEnvelope("", name, properties), Body: make([]byte, bodyBytes)})
		amqptest.Check(f.t, err)
	}
	ticket, err := publisher.Commit()
	amqptest.Check(f.t, err)
	f.store.Wait(ticket)
}

func (f *fixture) wantErased(erasure broker.Erasure, want map[string]int64) {
	f.t.Helper()
	erased, err := f.session.Erase(f.t.Context(), erasure)
	amqptest.Check(f.t, err)
	if !maps.Equal(erased.Streams, want) {
		f.t.Errorf("erased %v, want %v", erased.Streams, want)
	}
}

func TestAnErasureThatWasCutShortStillReachesTheCopiesOfLetters(t *testing.T) {
	const count = 140 // These take more than one commit to erase.
	f := newFixture(t)
	defer f.stop()
	f.addLetters(deadStream, count, 32<<10)
	f.addLetters(twiceDeadStream, 3, 1)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	erasure := broker.Erasure{Stream: "s", Before: new(int64(count)), Filter: onHeader{twiceDeadStream, cancel}}
	before, err := f.session.Erase(ctx, erasure)
	if !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v", err)
	}
	f.wantErased(erasure, map[string]int64{deadStream: count - before.Streams[deadStream], twiceDeadStream: 3})
}

func TestAnErasureReachesADeadStreamThatIsMadeMeanwhile(t *testing.T) {
	f := newFixture(t)
	defer f.stop()
	f.addLetters(deadStream, 3, 1)
	die := sync.OnceFunc(func() { f.addLetters(twiceDeadStream, 3, 1) })
	erasure := broker.Erasure{Stream: "s", Offsets: []int64{1}, Filter: onHeader{deadStream, die}}
	f.wantErased(erasure, map[string]int64{deadStream: 1, twiceDeadStream: 1})
}
