package bench

import (
	"fmt"
	"time"

	"github.com/runnel/runnel/amqp/internal/wire"
)

type workload struct {
	Workload
	measure measure
}

// A measure runs a workload of that count and returns its figure.
type measure func(s *session, count int) (float64, error)

const (
	// pipelined is a window wide enough to hide the wait for a disk.
	pipelined = 5000
	// serial waits for each confirm, as a chat room's writers do.
	serial = 1
)

var workloads = []workload{
	{Workload{Name: "publish", Unit: "messages/s", Count: 500_000,
		Summary: "128 B messages to one stream, 5,000 awaiting confirms"},
		publishing(1, load{bodyBytes: smallBodyBytes, window: pipelined})},
	{Workload{Name: "publish-1k", Unit: "messages/s", Count: 300_000,
		Summary: "the same with 1 KiB messages"},
		publishing(1, load{bodyBytes: largeBodyBytes, window: pipelined})},
	{Workload{Name: "publish-rooms", Unit: "messages/s", Count: 100_000,
		Summary: "128 B messages to 200 streams in turn"},
		publishing(200, load{bodyBytes: smallBodyBytes, window: pipelined})},
	{Workload{Name: "publish-serial", Unit: "messages/s", Count: 5_000,
		Summary: "128 B messages, each confirmed before the next"},
		publishing(1, load{bodyBytes: smallBodyBytes, window: serial})},
	{Workload{Name: "replay", Unit: "messages/s", Count: 500_000,
		Summary: "read a stream of 128 B messages from its start"},
		replaying(load{bodyBytes: smallBodyBytes, window: pipelined})},
	{Workload{Name: "replay-1k", Unit: "messages/s", Count: 300_000,
		Summary: "the same with 1 KiB messages"},
		replaying(load{bodyBytes: largeBodyBytes, window: pipelined})},
	{Workload{Name: "replay-trickle", Unit: "messages/s", Count: 20_000,
		Summary: "read a stream that was written one message at a time"},
		replaying(load{bodyBytes: smallBodyBytes, window: serial})},
	{Workload{Name: "fanout", Unit: "deliveries/s", Count: 10_000,
		Summary: "100 connections follow a stream as it is written"}, fanout},
	{Workload{Name: "filter", Unit: "scanned/s", Count: 500_000,
		Summary: "read one of 1,000 interleaved filter values"}, filtering},
	{Workload{Name: "declare", Unit: "streams/s", Count: 200,
		Summary: "declare streams, one after another"}, declaring},
	{Workload{Name: "open-room", Unit: "opens/s", Count: 1_000,
		Summary: "attach to one of 20 streams, read its last 50 messages and cancel"}, openingRooms},
	{Workload{Name: "latency", Unit: "µs (p99)", LowerIsBetter: true, Count: 20_000,
		Summary: "publish to delivery at 5,000 messages/s, with x-stream-flush async"}, latency},
	{Workload{Name: "queue", Unit: "messages/s", Count: 200_000, NeedsAMQP: true,
		Summary: "a durable queue with a confirming publisher and an acking consumer"}, queueing},
}

var (
	asStream  = wire.Table{"x-queue-type": "stream"}
	fromFirst = wire.Table{offsetHeader: "first"}
)

// rate times a task that handles count things.
func rate(count int, task func() error) (float64, error) {
	start := time.Now()
	err := task()
	return float64(count) / time.Since(start).Seconds(), err
}

// setUp connects, and declares that many queues.
func (s *session) setUp(queues int, arguments wire.Table) (client, []route, error) {
	c, err := s.connect()
	if err != nil {
		return nil, nil, err
	}
	routes, err := s.declare(c, queues, arguments)
	return c, routes, err
}

func (s *session) prepare(c client, load load) error {
	if err := c.prepare(load); err != nil {
		return fmt.Errorf("asking for confirms: %w", s.cause(err))
	}
	return nil
}

// fill publishes a load, and returns the confirmed messages per second.
func (s *session) fill(c client, load load) (float64, error) {
	if err := s.prepare(c, load); err != nil {
		return 0, err
	}
	return rate(load.count, func() error { return s.publish(c, load) })
}

// publishing reads every stream back once the clock has stopped, since a
// confirm is only a claim.
func publishing(streams int, shape load) measure {
	return func(s *session, count int) (float64, error) {
		c, routes, err := s.setUp(min(streams, count), asStream)
		if err != nil {
			return 0, err
		}
		load := load{routes, count, shape.bodyBytes, shape.window}
		figure, err := s.fill(c, load)
		if err != nil {
			return 0, err
		}
		for index, route := range routes {
			if err := s.read(c, route.queue, fromFirst, checkStream(load, index)); err != nil {
				return 0, err
			}
		}
		return figure, nil
	}
}

func replaying(shape load) measure {
	return func(s *session, count int) (float64, error) {
		c, routes, err := s.setUp(1, asStream)
		if err != nil {
			return 0, err
		}
		load := load{routes, count, shape.bodyBytes, shape.window}
		if _, err := s.fill(c, load); err != nil {
			return 0, err
		}
		return rate(count, func() error { return s.read(c, routes[0].queue, fromFirst, checkStream(load, 0)) })
	}
}

func filtering(s *session, count int) (float64, error) {
	const values = 1000
	c, routes, err := s.setUp(1, asStream)
	if err != nil {
		return 0, err
	}
	queue := routes[0].queue
	load := load{count: count, bodyBytes: smallBodyBytes, window: pipelined}
	for value := range values {
		load.routes = append(load.routes, route{queue: queue, filterValue: fmt.Sprint("value-", value)})
	}
	if _, err := s.fill(c, load); err != nil {
		return 0, err
	}
	// Asking for the last message's value makes its arrival the end of the scan.
	wanted := (count - 1) % values
	arguments := wire.Table{offsetHeader: "first", "x-stream-filter": load.routes[wanted].filterValue}
	return rate(count, func() error {
		return s.read(c, queue, arguments, checker{load: load, next: wanted, step: values, streams: 1, inexact: true})
	})
}

func declaring(s *session, count int) (float64, error) {
	c, err := s.connect()
	if err != nil {
		return 0, err
	}
	return rate(count, func() error {
		_, err := s.declare(c, count, asStream)
		return err
	})
}

func openingRooms(s *session, count int) (float64, error) {
	const rooms, history, page = 20, 2000, 50
	c, routes, err := s.setUp(rooms, asStream)
	if err != nil {
		return 0, err
	}
	// A narrow window writes each room a few messages at a time, as people do.
	load := load{routes: routes, count: rooms * history, bodyBytes: smallBodyBytes, window: 4 * rooms}
	if _, err := s.fill(c, load); err != nil {
		return 0, err
	}
	lastPage := wire.Table{offsetHeader: int64(history - page)}
	return rate(count, func() error {
		for opening := range count {
			room := opening % rooms
			checker := checkStream(load, room)
			checker.next += (history - page) * rooms
			if err := s.read(c, routes[room].queue, lastPage, checker); err != nil {
				return err
			}
		}
		return nil
	})
}
