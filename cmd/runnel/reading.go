package main

import (
	"cmp"
	"context"
	"maps"
	"math"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"
	"github.com/urfave/cli/v2"

	"github.com/runnel/runnel/cmd/runnel/internal/record"
)

// lingerInterval is how long output waits for more, so that a backlog is
// written and acked in batches while a live message still shows at once.
const lingerInterval = time.Millisecond

// reading copies a consumer's messages to an output, a line each.
type reading struct {
	stream    string
	arguments amqp091.Table
	prefetch  int64
	// limit, unless it is 0, ends the reading on this side.
	limit  int64
	out    output
	format func(*amqp091.Delivery) ([]byte, error)
	// started, if set, is called each time that the server has accepted the consumer.
	started func()

	written int64
	// pinned is set once the arguments name offsets, and so mean the same to every leader.
	pinned bool
	seen   seenOffsets
}

// follow reads through the session, and in a cluster through those that replace it, with no gap or
// repeat. It returns the last session, which the caller must close.
func (r *reading) follow(ctx context.Context, c *cli.Context, s *session) (*session, error) {
	if err := checkObeyed(s, r.arguments); err != nil {
		return s, err
	}
	r.seen.ordered = r.arguments["x-stream-group"] == nil
	for {
		err := r.read(ctx, s)
		if !s.clustered || !isLost(err) {
			return s, err
		}
		s.close()
		next, err := reopenSession(c, err)
		if err != nil {
			return s, err
		}
		s = next
		r.seen.reconnected()
	}
}

// read returns nil when the server cancels the consumer or the limit is reached,
// and the context's cause when that ends. It acks only what has been written out.
func (r *reading) read(ctx context.Context, s *session) error {
	if err := s.Qos(int(min(r.prefetch, cmp.Or(r.limit, r.prefetch), math.MaxUint16)), 0, false); err != nil {
		return s.explain(err)
	}
	if err := r.pin(ctx, s); err != nil {
		return err
	}
	arguments := maps.Clone(r.arguments)
	if r.seen.ordered && r.written > 0 {
		delete(arguments, "x-stream-last")
		arguments["x-stream-offset"] = r.seen.next
	}
	deliveries, err := s.Consume(r.stream, "", false, false, false, false, arguments)
	if err != nil {
		return s.explain(err)
	}
	if r.started != nil {
		r.started()
	}

	var buffered, acked uint64 // delivery tags
	var linger <-chan time.Time
	settle := func() error {
		if err := r.out.Flush(); err != nil || acked == buffered {
			return err
		}
		acked, linger = buffered, nil
		return s.explain(s.Ack(acked, true))
	}
	for r.limit == 0 || r.written < r.limit {
		select {
		case delivery, open := <-deliveries:
			if !open && s.IsClosed() {
				// Even after a cancel, the client may have dropped deliveries that it still held.
				return cmp.Or(r.out.Flush(), s.explain(amqp091.ErrClosed))
			} else if !open {
				return settle()
			}
			if err := r.write(&delivery, s.clustered); err != nil {
				return err
			}
			buffered = delivery.DeliveryTag
			if linger == nil {
				linger = time.After(lingerInterval)
			}
		case <-linger:
			if err := settle(); err != nil {
				return err
			}
		case <-ctx.Done():
			return cmp.Or(settle(), context.Cause(ctx))
		}
	}
	return settle()
}

func (r *reading) write(delivery *amqp091.Delivery, mayRepeat bool) error {
	if mayRepeat && !r.seen.add(offsetOf(delivery)) {
		return nil
	}
	text, err := r.format(delivery)
	if err != nil {
		return err
	}
	r.out.line(text)
	r.written++
	return nil
}

func offsetOf(delivery *amqp091.Delivery) int64 {
	offset, _ := delivery.Headers[record.OffsetHeader].(int64)
	return offset
}
