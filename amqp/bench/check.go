package bench

import (
	"bytes"
	"encoding/binary"
	"fmt"

	"github.com/runnel/runnel/amqp/internal/wire"
)

// A checker holds a consumer to the messages of a load that are numbered next,
// next+step, and so on to its end.
type checker struct {
	load       load
	next, step int
	// streams is how many streams took the load in turn, which gives each
	// message's offset. It is 0 for an ordinary queue.
	streams int
	// inexact lets the messages in between come too, intact and in order, as
	// they do through RabbitMQ's filter.
	inexact bool
	// arrived, if set, is called for each wanted message.
	arrived func(number int)

	// floor is one past the last message received.
	floor int
}

// checkStream expects all that one of a load's routes took, each to a stream of its own.
func checkStream(load load, route int) checker {
	return checker{load: load, next: route, step: len(load.routes), streams: len(load.routes)}
}

func (k *checker) done() bool { return k.next >= k.load.count }

func (k *checker) check(got delivery) error {
	if len(got.body) != k.load.bodyBytes {
		return fmt.Errorf("got a body of %d bytes, not %d", len(got.body), k.load.bodyBytes)
	}
	unchecked := binary.BigEndian.Uint64(got.body)
	if unchecked >= uint64(k.load.count) {
		return fmt.Errorf("got message %d, which was never published", unchecked)
	}
	number := int(unchecked)
	switch {
	case number > k.next:
		return fmt.Errorf("got message %d: one is lost or out of order", number)
	case number < k.floor:
		return fmt.Errorf("got message %d: it is repeated or out of order", number)
	case number < k.next && !k.inexact:
		return fmt.Errorf("got message %d, which was not asked for", number)
	case !bytes.Equal(got.body[numberBytes:], filling(number, k.load.bodyBytes)):
		return fmt.Errorf("got message %d with a damaged body", number)
	case k.streams > 0 && got.offset == noOffset:
		return fmt.Errorf("got message %d without an %s header", number, offsetHeader)
	case k.streams > 0 && got.offset != int64(number/k.streams):
		return fmt.Errorf("got message %d at offset %d, not %d", number, got.offset, number/k.streams)
	}
	k.floor = number + 1
	if number == k.next {
		k.next += k.step
		if k.arrived != nil {
			k.arrived(number)
		}
	}
	return nil
}

func (s *session) subscribe(c client, queue string, arguments wire.Table) error {
	if err := c.consume(queue, arguments); err != nil {
		return fmt.Errorf("consuming from %s: %w", queue, s.cause(err))
	}
	return nil
}

// drain receives, checks and acknowledges until the checker has all that it wants.
func (s *session) drain(c client, checker checker) error {
	for !checker.done() {
		got, err := c.receive()
		if err == nil {
			err = checker.check(got)
		}
		if err == nil && (got.tag%ackInterval == 0 || checker.done()) {
			err = c.ack(got.tag)
		}
		if err != nil {
			return fmt.Errorf("expecting message %d of %d: %w", checker.next, checker.load.count, s.cause(err))
		}
	}
	return nil
}

// unsubscribe also checks that nothing came after the last message.
func (s *session) unsubscribe(consumers ...client) error {
	for _, c := range consumers {
		if err := c.cancel(); err != nil {
			return fmt.Errorf("after the last message: %w", s.cause(err))
		}
	}
	return nil
}

// read is the whole life of one consumer.
func (s *session) read(c client, queue string, arguments wire.Table, checker checker) error {
	if err := s.subscribe(c, queue, arguments); err != nil {
		return err
	}
	if err := s.drain(c, checker); err != nil {
		return err
	}
	return s.unsubscribe(c)
}
