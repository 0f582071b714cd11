package main

import (
	"cmp"
	"context"
	"errors"
	"math"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"
	"github.com/urfave/cli/v2"
)

const (
	// defaultPrefetch is enough to keep a local server busy.
	defaultPrefetch = 1024
	// lingerInterval is how long output waits for more, so that a backlog is
	// written and acked in batches while a live message still shows at once.
	lingerInterval = time.Millisecond
)

// selectionFlags choose the messages of a stream that tail and export read.
func selectionFlags(defaultStart string) []cli.Flag {
	return []cli.Flag{
		&cli.StringFlag{Name: "from", DefaultText: defaultStart, Usage: "start at `PLACE`: first, last, next, an offset, a time, or an interval ago such as 1h"},
		countFlag("last", "start at the `N`th newest matching message"),
		&cli.StringFlag{Name: "until", Usage: "stop before `PLACE`: now, an offset, a time, or an interval ago"},
		countFlag("limit", "stop after `N` messages"),
		textsFlag("filter", "only messages with this filter `VALUE`"),
		switchFlag("match-unfiltered", "also messages with no filter value"),
		&cli.StringFlag{Name: "tags", Usage: "only messages with one of these `TAGS`, as in 'TagA || TagC'"},
		&cli.StringFlag{Name: "sql", Usage: "only messages that meet a `CONDITION`, as in 'amount > 100'"},
		&cli.GenericFlag{Name: "prefetch", Value: new(count(defaultPrefetch)), Usage: "hold at most `N` messages in memory"},
	}
}

// selection turns those flags into the arguments of a consume.
func selection(c *cli.Context) (amqp091.Table, error) {
	if c.IsSet("from") && c.IsSet("last") {
		return nil, errors.New("--from and --last both say where to start: give one")
	}
	arguments := amqp091.Table{}
	set := func(flag, argument string, value any) {
		if c.IsSet(flag) {
			arguments[argument] = value
		}
	}
	set("from", "x-stream-offset", position(c.String("from")))
	set("last", "x-stream-last", countOf(c, "last"))
	set("until", "x-stream-until", position(moment(c.String("until"))))
	set("limit", "x-stream-limit", countOf(c, "limit"))
	set("filter", "x-stream-filter", textsOf(c, "filter").field())
	set("match-unfiltered", "x-stream-match-unfiltered", c.Bool("match-unfiltered"))
	set("tags", "x-stream-filter-tags", c.String("tags"))
	set("sql", "x-stream-filter-sql", c.String("sql"))
	return arguments, nil
}

// reading copies a consumer's messages to an output, a line each.
type reading struct {
	stream    string
	arguments amqp091.Table
	prefetch  int64
	// limit, unless it is 0, ends the reading on this side.
	limit  int64
	out    output
	format func(*amqp091.Delivery) ([]byte, error)
}

// run returns nil when the server cancels the consumer or the limit is reached,
// and the context's cause when that ends. It acks only what has been written out.
func (r reading) run(ctx context.Context, s *session) error {
	if err := s.Qos(int(min(r.prefetch, cmp.Or(r.limit, r.prefetch), math.MaxUint16)), 0, false); err != nil {
		return s.explain(err)
	}
	deliveries, err := s.Consume(r.stream, "", false, false, false, false, r.arguments)
	if err != nil {
		return s.explain(err)
	}

	// Delivery tags count from 1, so these are counts too.
	var buffered, acked uint64
	var linger <-chan time.Time
	settle := func() error {
		if err := r.out.Flush(); err != nil || acked == buffered {
			return err
		}
		acked, linger = buffered, nil
		return s.explain(s.Ack(acked, true))
	}
	for r.limit == 0 || buffered < uint64(r.limit) {
		select {
		case delivery, open := <-deliveries:
			if !open && s.IsClosed() {
				// Even after a cancel, the client may have dropped deliveries that it still held.
				return cmp.Or(r.out.Flush(), s.explain(amqp091.ErrClosed))
			} else if !open {
				return settle()
			}
			text, err := r.format(&delivery)
			if err != nil {
				return err
			}
			r.out.line(text)
			if buffered = delivery.DeliveryTag; linger == nil {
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
