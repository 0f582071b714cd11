package bench

import (
	"errors"
	"flag"
	"math"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/runnel/runnel/amqp/internal/wire"
)

// settleTime lets connections give up their buffers and background work end.
const settleTime = 3 * time.Second

func BenchmarkEmptyServer(b *testing.B) {
	p := startProcess(b)
	start := medianOf(5, func() time.Duration {
		p.dir = b.TempDir()
		return p.restart(syscall.SIGTERM)
	})
	time.Sleep(settleTime)
	report(b, goal{unit: "start-ms", value: milliseconds(start), most: 200}, goal{unit: "MiB", value: p.residentMiB(), most: 30})
}

// benchmarkStreams gives each stream 10 messages, and kills the server.
func benchmarkStreams(b *testing.B, count int, mostMiB, mostSeconds float64) {
	p := startProcess(b)
	names := p.connect().streams("room", count, wire.Table{"x-max-age": "7D"})
	p.fill(filler{queues: names, count: 10 * count, bodyBytes: smallBodyBytes})
	time.Sleep(settleTime)
	peak := p.peakResidentMiB()
	restart := p.restart(syscall.SIGKILL) + p.connect().timeRead(names[count-1], firstWith(nil), 10)
	report(b, goal{unit: "peak-MiB", value: max(peak, p.peakResidentMiB()), most: mostMiB}, goal{unit: "restart-s", value: restart.Seconds(), most: mostSeconds})
}

func BenchmarkTenThousandStreams(b *testing.B)     { benchmarkStreams(b, 10_000, 256, 5) }
func BenchmarkHundredThousandStreams(b *testing.B) { benchmarkStreams(b, 100_000, 1024, 0) }

// BenchmarkIdleConnections gives each connection a channel and a consumer.
func BenchmarkIdleConnections(b *testing.B) {
	p := startProcess(b)
	names := p.connect().streams("room", 1, nil)
	for range 5000 {
		must(b, p.connect().consume(names[0], nil))
	}
	time.Sleep(settleTime)
	report(b, goal{unit: "peak-MiB", value: p.peakResidentMiB(), most: 256})
}

// BenchmarkRestart compares 1 million stored messages with 10 million. The
// write-ahead log is left out, since its size does not depend on theirs.
func BenchmarkRestart(b *testing.B) {
	p := startProcess(b)
	names := p.connect().streams("room", 100, nil)
	var times, memory []float64
	for _, count := range []int{1_000_000, 9_000_000} {
		p.fill(filler{queues: names, count: count, bodyBytes: smallBodyBytes})
		p.restart(syscall.SIGTERM)
		times = append(times, milliseconds(medianOf(5, func() time.Duration { return p.restart(syscall.SIGKILL) })))
		time.Sleep(settleTime)
		memory = append(memory, p.residentMiB())
	}
	report(b,
		goal{unit: "restart-ms", value: times[1]},
		goal{unit: "time-10x/1x", value: times[1] / times[0], most: 1.5},
		goal{unit: "memory-10x/1x", value: memory[1] / memory[0], most: 1.5},
	)
}

var steadyTime = flag.Duration("steady", 10*time.Minute, "how long BenchmarkSteadyLoad runs")

// BenchmarkSteadyLoad repeats a mixed round, on new connections each time, and
// compares the peaks of the last third of the run with those of the middle third.
func BenchmarkSteadyLoad(b *testing.B) {
	const round, roundTime = 50_000, 500 * time.Millisecond
	p := startProcess(b)
	d := p.connect()
	rooms := slices.Concat(d.streams("sized", 50, wire.Table{"x-max-length-bytes": 4 << 20}), d.streams("aged", 50, wire.Table{"x-max-age": "20s"}))
	events := d.streams("events", 1, wire.Table{"x-max-length": 10 * round})
	must(b, d.declare("work", nil))
	gauges := map[string]func() float64{
		"MiB": p.residentMiB, "files": p.openFiles, "disk-MiB": func() float64 { return p.diskMiB("*") },
		"goroutines": func() float64 { return p.figure(p.get("/metrics"), "go_goroutines") },
	}
	peaks := map[string]*[3]float64{}
	for name := range gauges {
		peaks[name] = new([3]float64)
	}
	for start := time.Now(); time.Since(start) < *steadyTime; {
		third, pace := min(2, 3*time.Since(start) / *steadyTime), time.After(roundTime)
		p.fill(filler{queues: rooms, count: round, bodyBytes: smallBodyBytes})
		p.fill(filler{queues: []string{"work"}, count: round / 10, bodyBytes: largeBodyBytes})
		p.fill(filler{queues: events, count: round / 10, bodyBytes: smallBodyBytes})
		p.fill(filler{queues: rooms, count: round / 100, bodyBytes: smallBodyBytes, properties: withHeader("x-delay-level", func(int) int64 { return 2 })})
		reader := p.connect()
		reader.timeRead("work", nil, round/10)
		reader.timeRead(events[0], firstWith(wire.Table{"x-stream-group": "billing"}), round/10)
		must(b, errors.Join(reader.read(rooms[0], wire.Table{"x-stream-last": 50, "x-stream-limit": 50}, 50, func(delivery) {}), reader.close()))
		<-pace
		for name, gauge := range gauges {
			peaks[name][third] = math.Max(peaks[name][third], gauge())
		}
	}
	var goals []goal
	for name, peak := range peaks {
		goals = append(goals, goal{unit: name, value: peak[2]}, goal{unit: name + "-last/middle", value: peak[2] / peak[1], most: 1.25})
	}
	report(b, goals...)
}
