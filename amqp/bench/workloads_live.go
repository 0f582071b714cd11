package bench

import (
	"fmt"
	"slices"
	"time"

	"github.com/runnel/runnel/amqp/internal/wire"
)

// live is a workload whose consumers are attached before its publisher starts.
type live struct {
	publisher client
	consumers int
	// checker is copied for each consumer, and holds the load.
	checker checker
	publish func(client, load) error
}

// follow returns the deliveries per second, from the first publish until
// everything is confirmed and received.
func (s *session) follow(l live) (float64, error) {
	load := l.checker.load
	if err := s.prepare(l.publisher, load); err != nil {
		return 0, err
	}
	var consumers []client
	var tasks []func() error
	for range l.consumers {
		c, err := s.connect()
		if err != nil {
			return 0, err
		}
		if err := s.subscribe(c, load.routes[0].queue, nil); err != nil {
			return 0, err
		}
		consumers = append(consumers, c)
		tasks = append(tasks, func() error { return s.drain(c, l.checker) })
	}
	tasks = append(tasks, func() error { return l.publish(l.publisher, load) })
	figure, err := rate(load.count*l.consumers, func() error { return s.together(tasks...) })
	if err != nil {
		return 0, err
	}
	return figure, s.unsubscribe(consumers...)
}

func fanout(s *session, count int) (float64, error) {
	// The window is narrow so that the consumers follow the tail, not replay a backlog.
	const consumers, window = 100, 500
	c, routes, err := s.setUp(1, asStream)
	if err != nil {
		return 0, err
	}
	load := load{routes: routes, count: count, bodyBytes: smallBodyBytes, window: window}
	return s.follow(live{publisher: c, consumers: consumers, checker: checkStream(load, 0), publish: s.publish})
}

func queueing(s *session, count int) (float64, error) {
	c, routes, err := s.setUp(1, nil)
	if err != nil {
		return 0, err
	}
	routes[0].persistent = true
	load := load{routes: routes, count: count, bodyBytes: smallBodyBytes, window: pipelined}
	return s.follow(live{publisher: c, consumers: 1, checker: checker{load: load, step: 1}, publish: s.publish})
}

// latency asks for async flush to compare like with like: RabbitMQ's streams
// deliver without waiting for an fsync. Each message is timed from its write
// and not from its place in the schedule, which would measure our own timers.
func latency(s *session, count int) (float64, error) {
	const interval = time.Second / 5000
	c, routes, err := s.setUp(1, wire.Table{"x-queue-type": "stream", "x-stream-flush": "async"})
	if err != nil {
		return 0, err
	}
	epoch, sent, waits := time.Now(), make([]time.Duration, count), make([]time.Duration, count)
	checker := checkStream(load{routes: routes, count: count, bodyBytes: smallBodyBytes}, 0)
	checker.arrived = func(number int) { waits[number] = time.Since(epoch) }
	paced := func(c client, load load) error {
		var body []byte
		start := time.Now()
		for number := range load.count {
			body = appendBody(body[:0], number, load.bodyBytes)
			time.Sleep(time.Until(start.Add(time.Duration(number) * interval)))
			sent[number] = time.Since(epoch)
			err := c.publish(0, body)
			if err == nil {
				err = c.flush()
			}
			if err != nil {
				return fmt.Errorf("publishing message %d of %d: %w", number, load.count, s.cause(err))
			}
		}
		return nil
	}
	if _, err := s.follow(live{publisher: c, consumers: 1, checker: checker, publish: paced}); err != nil {
		return 0, err
	}
	for number := range waits {
		waits[number] -= sent[number]
	}
	slices.Sort(waits)
	return float64(waits[(count*99+99)/100-1]) / float64(time.Microsecond), nil
}
