package bench

import (
	"encoding/binary"
	"errors"
	"maps"
	"net"
	"slices"
	"strconv"
	"testing"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/runnel/runnel/amqp/internal/wire"
)

// driverTimeout bounds all that one connection does.
const driverTimeout = 20 * time.Minute

// A driver is a native client that fails its benchmark on any error.
type driver struct {
	*native
	b *testing.B
}

func (p *process) connect() *driver {
	uri, err := amqp091.ParseURI(p.url())
	must(p.b, err)
	socket, err := net.Dial("tcp", p.address)
	must(p.b, err)
	p.b.Cleanup(func() { socket.Close() })
	must(p.b, socket.SetDeadline(time.Now().Add(driverTimeout)))
	c, err := openNative(socket, uri)
	must(p.b, err)
	return &driver{c.(*native), p.b}
}

// streams declares that many, and waits only for the last.
func (d *driver) streams(prefix string, count int, arguments wire.Table) (names []string) {
	all := wire.Table{"x-queue-type": "stream"}
	maps.Copy(all, arguments)
	for number := range count {
		names = append(names, prefix+strconv.Itoa(number))
		d.out = wire.AppendMethod(d.out, nativeChannel, &wire.QueueDeclare{Queue: names[number], Durable: true, NoWait: true, Arguments: all})
	}
	must(d.b, d.declare(names[count-1], all))
	return names
}

// A filler publishes messages numbered from 0 to its queues in turn.
type filler struct {
	queues           []string
	count, bodyBytes int
	// window is 5,000 if it is 0.
	window int
	// properties, if set, gives each message's.
	properties func(number int) (wire.Properties, wire.Headers)
	// stop, if set, ends the run early.
	stop <-chan struct{}
}

// fill returns confirmed messages a second. It may run on any goroutine, once for each driver.
func (d *driver) fill(f filler) (float64, error) {
	if err := call[*wire.ConfirmSelectOk](d.native, &wire.ConfirmSelect{}); err != nil {
		return 0, err
	}
	if f.window == 0 {
		f.window = pipelined
	}
	methods := make([][]byte, len(f.queues))
	for index, queue := range f.queues {
		methods[index] = wire.AppendMethod(nil, nativeChannel, &wire.BasicPublish{RoutingKey: queue})
	}
	var body []byte
	start, published, confirmed := time.Now(), 0, 0
	for confirmed < f.count {
		for ; published < min(f.count, confirmed+f.window); published++ {
			properties, headers := wire.Properties(wire.NoProperties), wire.Headers(nil)
			if f.properties != nil {
				properties, headers = f.properties(published)
			}
			body = appendBody(body[:0], published, f.bodyBytes)
			d.out = wire.AppendContentHeader(append(d.out, methods[published%len(methods)]...), nativeChannel, len(body), properties, headers)
			d.out = wire.AppendBody(d.out, nativeChannel, body, d.frameMax)
			if len(d.out) >= writeBytes {
				if err := d.flush(); err != nil {
					return 0, err
				}
			}
		}
		ack, err := await[*wire.BasicAck](d.native) // Runnel confirms in order
		if err != nil {
			return 0, err
		}
		confirmed = int(ack.DeliveryTag)
		select {
		case <-f.stop:
			f.count = published
		default:
		}
	}
	return float64(confirmed) / time.Since(start).Seconds(), nil
}

// fill publishes on a connection of its own.
func (p *process) fill(f filler) float64 {
	d := p.connect()
	rate, err := d.fill(f)
	must(p.b, errors.Join(err, d.close()))
	return rate
}

// read consumes and acks that many messages, shows each to visit, and cancels.
func (d *driver) read(queue string, arguments wire.Table, count int, visit func(delivery)) error {
	if err := d.consume(queue, arguments); err != nil {
		return err
	}
	for received := 1; received <= count; received++ {
		message, err := d.receive()
		if err == nil && (received%ackInterval == 0 || received == count) {
			err = d.ack(message.tag)
		}
		if err != nil {
			return err
		}
		visit(message)
	}
	if arguments["x-stream-until"] != nil || arguments["x-stream-limit"] != nil {
		_, err := await[*wire.BasicCancel](d.native)
		return err
	}
	return d.cancel()
}

// timeRead is how long read takes. The numbers in the bodies must rise.
func (d *driver) timeRead(queue string, arguments wire.Table, count int) time.Duration {
	start, previous := time.Now(), int64(-1)
	must(d.b, d.read(queue, arguments, count, func(message delivery) {
		number := int64(binary.BigEndian.Uint64(message.body))
		if number <= previous {
			d.b.Fatalf("message %d came after %d", number, previous)
		}
		previous = number
	}))
	return time.Since(start)
}

func firstWith(more wire.Table) wire.Table {
	arguments := wire.Table{offsetHeader: "first"}
	maps.Copy(arguments, more)
	return arguments
}

func percentile(durations []time.Duration, percent int) time.Duration {
	slices.Sort(durations)
	return durations[len(durations)*percent/100]
}

// medianOf measures that many times.
func medianOf(runs int, measure func() time.Duration) time.Duration {
	durations := make([]time.Duration, runs)
	for index := range durations {
		durations[index] = measure()
	}
	return percentile(durations, 50)
}

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }

// A goal is a figure with its bounds. A figure outside them fails the benchmark.
type goal struct {
	unit        string
	value       float64
	least, most float64
}

// report prints figures, and holds them to the bounds that are not 0.
func report(b *testing.B, goals ...goal) {
	b.Helper()
	b.ReportMetric(0, "ns/op") // mostly set-up
	missed := false
	for _, g := range goals {
		b.ReportMetric(g.value, g.unit)
		missed = missed || g.value < g.least || g.most > 0 && g.value > g.most
	}
	if missed {
		b.Errorf("a goal was missed: %+v", goals)
	}
}
