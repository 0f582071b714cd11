package bench

import (
	"os"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/runnel/runnel/amqp/internal/wire"
)

// BenchmarkGroups reads a million messages through one group after another.
func BenchmarkGroups(b *testing.B) {
	const count = 1_000_000
	p := startProcess(b)
	names := p.connect().streams("events", 1, nil)
	p.fill(filler{queues: names, count: count, bodyBytes: smallBodyBytes})
	var plain, grouped []time.Duration
	var stored []float64
	for number := range 10 {
		d := p.connect()
		plain = append(plain, d.timeRead(names[0], firstWith(nil), count))
		grouped = append(grouped, d.timeRead(names[0], firstWith(wire.Table{"x-stream-group": strconv.Itoa(number)}), count))
		must(b, d.close())
		if number == 0 || number == 9 {
			p.restart(syscall.SIGTERM)
			stored = append(stored, p.diskMiB("*"))
		}
	}
	report(b,
		goal{unit: "group-msg/s", value: count / percentile(grouped, 50).Seconds()},
		goal{unit: "group/plain", value: float64(percentile(plain, 50)) / float64(percentile(grouped, 50)), least: 0.5},
		goal{unit: "stored-10/1", value: stored[1] / stored[0], most: 1.05},
	)
}

func withHeader(name string, value func(number int) int64) func(int) (wire.Properties, wire.Headers) {
	var headers wire.Headers
	return func(number int) (wire.Properties, wire.Headers) {
		headers = headers[:0].AppendInteger(name, value(number))
		return wire.Properties(wire.NoProperties), headers
	}
}

// BenchmarkDelayedMemory delays a million messages three times. The first
// million also fill Pebble's write buffers, as any would, so the later ones show
// what the waiting costs.
func BenchmarkDelayedMemory(b *testing.B) {
	p := startProcess(b)
	names := p.connect().streams("later", 1, nil)
	resident := []float64{p.residentMiB()}
	for range 3 {
		p.fill(filler{queues: names, count: 1_000_000, bodyBytes: smallBodyBytes, properties: withHeader("x-delay-level", func(int) int64 { return 18 })})
		time.Sleep(settleTime)
		resident = append(resident, p.residentMiB())
	}
	p.restart(syscall.SIGTERM)
	report(b,
		goal{unit: "first-million-MiB", value: resident[1] - resident[0]},
		goal{unit: "later-million-MiB", value: max(0, resident[3]-resident[1]) / 2, most: 32},
		goal{unit: "all-restarted-MiB", value: max(0, p.residentMiB()-resident[0]), most: 32},
	)
}

// BenchmarkDelayedPunctuality has 10,000 messages fall due in each of 10 seconds.
func BenchmarkDelayedPunctuality(b *testing.B) {
	const count, perMillisecond = 100_000, 10
	p := startProcess(b)
	d := p.connect()
	names := d.streams("later", 1, nil)
	start := time.Now().Add(3 * time.Second).UnixMilli()
	due := func(number int) int64 { return start + int64(number/perMillisecond) }
	p.fill(filler{queues: names, count: count, bodyBytes: smallBodyBytes, properties: withHeader("x-deliver-at", due)})
	var lateness []time.Duration
	must(b, d.read(names[0], firstWith(nil), count, func(message delivery) {
		lateness = append(lateness, time.Since(time.UnixMilli(due(int(message.offset)))))
	}))
	if earliest := percentile(lateness, 0); earliest < 0 {
		b.Fatalf("a message came %v early", -earliest)
	}
	report(b, goal{unit: "p99-late-ms", value: milliseconds(percentile(lateness, 99)), most: 50})
}

// BenchmarkQueue is a durable queue with a confirming publisher and an acking
// consumer. With RUNNEL_PEER set to a RabbitMQ's URL, the two take turns.
func BenchmarkQueue(b *testing.B) {
	urls := []string{startProcess(b).url()}
	if peer := os.Getenv("RUNNEL_PEER"); peer != "" {
		urls = append(urls, peer)
	}
	times := make([][]time.Duration, len(urls))
	for range 3 {
		for index, url := range urls {
			rate, err := Run(b.Context(), Options{URL: url, Workload: "queue"})
			must(b, err)
			times[index] = append(times[index], time.Duration(float64(time.Hour)/rate))
		}
	}
	goals := []goal{{unit: "msg/s", value: float64(time.Hour) / float64(percentile(times[0], 50))}}
	if len(urls) > 1 {
		goals = append(goals, goal{unit: "x-peer", value: float64(percentile(times[1], 50)) / float64(percentile(times[0], 50)), least: 5})
	}
	report(b, goals...)
}

// BenchmarkBacklog fills a queue with 10 million messages, and acks all but the first.
func BenchmarkBacklog(b *testing.B) {
	const count = 10_000_000
	p := startProcess(b)
	holder := p.connect()
	must(b, holder.declare("work", nil))
	p.fill(filler{queues: []string{"work"}, count: count, bodyBytes: smallBodyBytes})
	peak, full := p.peakResidentMiB(), p.diskMiB("*")
	must(b, call[*wire.BasicGetOk](holder.native, &wire.BasicGet{Queue: "work"}))
	p.connect().timeRead("work", nil, count-1)
	for deadline := time.Now().Add(time.Minute); p.diskMiB("*.sst") > 1 && time.Now().Before(deadline); {
		time.Sleep(time.Second)
	}
	report(b,
		goal{unit: "peak-MiB", value: peak, most: 256},
		goal{unit: "full-disk-MiB", value: full},
		goal{unit: "drained-disk-MiB", value: p.diskMiB("*"), most: 256},
	)
}
