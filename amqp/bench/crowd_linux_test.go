package bench

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/runnel/runnel/amqp/internal/wire"
)

// send publishes one message. Confirms must be on if the caller is to await one.
func (d *driver) send(queue string, headers wire.Headers, body []byte) {
	d.out = wire.AppendMethod(d.out, nativeChannel, &wire.BasicPublish{RoutingKey: queue})
	d.out = wire.AppendContentHeader(d.out, nativeChannel, len(body), wire.Properties(wire.NoProperties), headers)
	d.out = wire.AppendBody(d.out, nativeChannel, body, d.frameMax)
}

func (d *driver) sendAndConfirm(queue string, headers wire.Headers, body []byte) error {
	d.send(queue, headers, body)
	_, err := await[*wire.BasicAck](d.native)
	return err
}

func (p *process) confirming() *driver {
	d := p.connect()
	must(p.b, call[*wire.ConfirmSelectOk](d.native, &wire.ConfirmSelect{}))
	return d
}

// filteredPublishCost is the server's processor time for a publish that one of that many caught-up readers wants.
func (p *process) filteredPublishCost(readers int, arguments func(value string) wire.Table) time.Duration {
	const publishes, maxConnections = 3000, 1000
	publisher := p.confirming()
	name := publisher.streams(fmt.Sprint("crowd", readers, "-"), 1, nil)[0]
	connections := make([]*driver, min(readers, maxConnections))
	for index := range connections {
		connections[index] = p.connect()
	}
	value := func(reader int) string { return "user" + strconv.Itoa(reader) }
	for reader := range readers {
		consume := &wire.BasicConsume{Queue: name, ConsumerTag: value(reader), Arguments: arguments(value(reader))}
		must(p.b, call[*wire.BasicConsumeOk](connections[reader%len(connections)].native, consume))
	}
	time.Sleep(settleTime)
	before := p.processorTime()
	for number := range publishes {
		reader := number * 7919 % readers
		headers := wire.Headers(nil).Append(wire.FilterValueHeader, value(reader))
		must(p.b, publisher.sendAndConfirm(name, headers, appendBody(nil, number, smallBodyBytes)))
		d := connections[reader%len(connections)]
		message, err := d.receive()
		must(p.b, errors.Join(err, d.ack(message.tag)))
		if message.offset != int64(number) {
			p.b.Fatalf("reader %d got offset %d, not %d", reader, message.offset, number)
		}
	}
	cost := (p.processorTime() - before) / publishes
	for _, d := range connections {
		must(p.b, d.close())
	}
	return cost
}

// BenchmarkFilteredReaders gives each of a stream's readers a value of its own.
func BenchmarkFilteredReaders(b *testing.B) {
	for _, kind := range []struct {
		name      string
		readers   int
		arguments func(value string) wire.Table
	}{
		{"values", 10_000, func(value string) wire.Table { return wire.Table{"x-stream-filter": value} }},
		{"tags", 10_000, func(value string) wire.Table { return wire.Table{"x-stream-filter-tags": value + " || nobody"} }},
		{"sql", 10_000, func(value string) wire.Table { return wire.Table{"x-stream-filter-sql": "TAGS = '" + value + "'"} }},
		{"groups", 1000, func(value string) wire.Table { return wire.Table{"x-stream-group": value, "x-stream-filter": value} }},
	} {
		b.Run(kind.name, func(b *testing.B) {
			p := startProcess(b)
			one := p.filteredPublishCost(1, kind.arguments).Seconds()
			tenth := p.filteredPublishCost(kind.readers/10, kind.arguments).Seconds()
			all := p.filteredPublishCost(kind.readers, kind.arguments).Seconds()
			report(b, goal{unit: "one-CPU-µs", value: one * 1e6}, goal{unit: "tenth/one", value: tenth / one, most: 3}, goal{unit: "all/one", value: all / one, most: 3})
		})
	}
}

// besideLarge is the median confirm of small messages beside publishers of large bodies, and the MiB/s of those.
func (p *process) besideLarge(publishers, bodyBytes int) (median time.Duration, rate float64) {
	const span, pause = 5 * time.Second, 5 * time.Millisecond
	small := p.confirming()
	names := small.streams("beside", 2, wire.Table{"x-max-length": 5})
	body := make([]byte, bodyBytes)
	_, _ = rand.NewChaCha8([32]byte{}).Read(body) // it never fails
	var running sync.WaitGroup
	counts, failures := make([]int, publishers), make([]error, publishers+1)
	start := time.Now()
	for index := range publishers {
		d := p.confirming()
		running.Go(func() {
			for ; time.Since(start) < span && failures[index] == nil; counts[index]++ {
				failures[index] = d.sendAndConfirm(names[0], nil, body)
			}
		})
	}
	var waits []time.Duration
	for time.Since(start) < span && failures[publishers] == nil {
		sent := time.Now()
		failures[publishers] = small.sendAndConfirm(names[1], nil, body[:smallBodyBytes])
		waits = append(waits, time.Since(sent))
		time.Sleep(pause)
	}
	running.Wait()
	must(p.b, errors.Join(failures...))
	for _, count := range counts {
		rate += float64(count*bodyBytes) / mebibyte / time.Since(start).Seconds()
	}
	return percentile(waits, 50), rate
}

// BenchmarkSmallBesideLarge compares four publishers of large bodies with one.
func BenchmarkSmallBesideLarge(b *testing.B) {
	for _, bodyBytes := range []int{16 * mebibyte, 16 * mebibyte / 10} {
		b.Run(fmt.Sprint(bodyBytes>>10, "KiB"), func(b *testing.B) {
			p := startProcess(b)
			one, oneRate := p.besideLarge(1, bodyBytes)
			four, fourRate := p.besideLarge(4, bodyBytes)
			report(b,
				goal{unit: "beside-one-ms", value: milliseconds(one)},
				goal{unit: "beside-four/one", value: four.Seconds() / one.Seconds(), most: 5},
				goal{unit: "one-MiB/s", value: oneRate},
				goal{unit: "rate-four/one", value: fourRate / oneRate, least: 0.5},
			)
		})
	}
}
