package main

import (
	"errors"
	"fmt"

	amqp091 "github.com/rabbitmq/amqp091-go"
	"github.com/urfave/cli/v2"

	"github.com/runnel/runnel/cmd/runnel/internal/record"
)

// keeping checks that records have what --keep-offsets and --keep-times need. Each pass over them takes a copy.
type keeping struct {
	offsets, times bool
	// next is the lowest offset that the next record may have.
	next int64
}

func readKeeping(c *cli.Context) (keeping, error) {
	k := keeping{offsets: c.Bool("keep-offsets"), times: c.Bool("keep-times")}
	if k.times && !k.offsets {
		return k, errors.New("--keep-times needs --keep-offsets, as only a message with its own offset can have its own time")
	}
	return k, nil
}

// decode reads a record, and returns the headers that keep its place, or nil if it is to get a new one.
func (k *keeping) decode(line []byte) (record.Message, amqp091.Table, error) {
	if !k.offsets {
		m, err := record.Decode(line)
		return m, nil, err
	}
	m, place, err := record.DecodePlaced(line)
	switch {
	case err != nil:
		return m, nil, err
	case place.Offset == nil:
		return m, nil, errors.New(`--keep-offsets needs an "offset" that is a whole number, 0 or more`)
	case *place.Offset < k.next: // the stream would drop it as a repeat
		return m, nil, fmt.Errorf("offset %d follows %d: --keep-offsets needs them to rise", *place.Offset, k.next-1)
	case k.times && place.Arrival == nil:
		return m, nil, errors.New(`--keep-times needs a "timestamp" in milliseconds since 1970`)
	}
	k.next = *place.Offset + 1
	headers := amqp091.Table{"x-stream-at-offset": *place.Offset, "x-stream-at-exchange": m.Exchange}
	if m.RoutingKey != "" || m.Exchange != "" {
		headers["x-stream-at-routing-key"] = m.RoutingKey
	}
	if k.times {
		headers["x-stream-at-time"] = *place.Arrival
	}
	return m, headers, nil
}

// prepareToKeep finds where the stream ends, so as to say how many records come too late to be stored.
func (i *importer) prepareToKeep() error {
	if !i.isRunnel() {
		return fmt.Errorf("--keep-offsets needs a Runnel server, and this one is %s", i.product())
	}
	i.resends = true
	return i.aside(func(channel *amqp091.Channel) error {
		if err := channel.Qos(1, 0, false); err != nil {
			return err
		}
		deliveries, err := channel.Consume(i.stream, "", false, false, false, false, amqp091.Table{"x-stream-until": "now", "x-stream-end": "next-offset"})
		if err != nil {
			return err
		}
		i.end, _ = (<-deliveries).Headers["x-stream-next-offset"].(int64)
		return nil
	})
}
