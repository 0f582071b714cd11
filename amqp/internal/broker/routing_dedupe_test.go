package broker_test

import (
	"testing"

	"github.com/runnel/runnel/amqp/internal/amqp10"
	"github.com/runnel/runnel/amqp/internal/amqptest"
	"github.com/runnel/runnel/amqp/internal/broker"
	"github.com/runnel/runnel/amqp/internal/wire"
	"github.com/runnel/runnel/stream"
)

func TestBothProtocolsShareAStreamsIDs(t *testing.T) {
	// The sections of AMQP 1.0: properties, with a message-id of one letter, and empty data.
	const properties, data = "\x00\x53\x73\xc0\x04\x01\xa1\x01", "\x00\x53\x75\xa0\x00"
	f := newFixture(t)
	defer f.stop()
	f.declare(wire.Table{"x-queue-type": "stream", "x-stream-dedupe-window": "1h"})
	producer, err := f.session.NewProducer("s", "", func() {})
	amqptest.Check(t, err)
	defer producer.Close()

	publisher := f.session.NewPublisher()
	_, err = publisher.Publish(&broker.Message{Envelope: wire.NewEnvelope("", "s", wire.Properties(wire.NoProperties).With(wire.MessageID, []byte("a")))})
	amqptest.Check(t, err)
	var parts amqp10.Parts
	var entry stream.Entry
	for _, message := range []string{properties + "a" + data, properties + "b" + data, properties + "b" + data, data, data} {
		parts.Split([]byte(message), &amqp10.Origin{})
		publisher.Append(producer, &parts, &entry)
	}
	ticket, err := publisher.Commit()
	amqptest.Check(t, err)
	amqptest.Check(t, f.store.Await(ticket))
	declared, err := f.session.InspectQueue("s")
	amqptest.Check(t, err)
	if declared.Ready != 4 {
		t.Fatalf("the stream has %d messages, want a, b and the two with no ID", declared.Ready)
	}
}
