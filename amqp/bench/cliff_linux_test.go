package bench

import (
	"encoding/binary"
	"errors"
	"math"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/runnel/runnel/amqp/internal/wire"
)

// BenchmarkFullServer publishes 1 KiB messages to 100 streams, a gigabyte at a
// time. Then it restarts the server, and replays one of them.
func BenchmarkFullServer(b *testing.B) {
	const gigabyte, rounds = 1_000_000, 11
	p := startProcess(b)
	names := p.connect().streams("room", 100, nil)
	var rates []float64
	for range rounds {
		rates = append(rates, p.fill(filler{queues: names, count: gigabyte, bodyBytes: largeBodyBytes}))
	}
	time.Sleep(settleTime)
	amplification := p.writtenBytes() / (rounds * gigabyte * largeBodyBytes)
	p.restart(syscall.SIGTERM)
	const stored = rounds * gigabyte / 100
	start := time.Now()
	must(b, p.connect().read(names[0], firstWith(nil), stored, func(delivery) {}))
	report(b,
		goal{unit: "empty-msg/s", value: rates[0]},
		goal{unit: "10GB/empty", value: rates[rounds-1] / rates[0], least: 0.5},
		goal{unit: "written/byte", value: amplification, most: 3},
		goal{unit: "restarted-replay-msg/s", value: stored / time.Since(start).Seconds()},
	)
}

// BenchmarkWriteAmplification counts all that reaches the disk for each byte of body.
func BenchmarkWriteAmplification(b *testing.B) {
	for _, streams := range []int{1, 100, 1000} {
		b.Run(strconv.Itoa(streams)+"-streams", func(b *testing.B) {
			const count = 4_000_000
			p := startProcess(b)
			names := p.connect().streams("room", streams, nil)
			before := p.writtenBytes()
			rate := p.fill(filler{queues: names, count: count, bodyBytes: smallBodyBytes})
			time.Sleep(settleTime)
			report(b, goal{unit: "msg/s", value: rate}, goal{unit: "written/byte", value: (p.writtenBytes() - before) / (count * smallBodyBytes)})
		})
	}
}

func BenchmarkReplayAfterRestart(b *testing.B) {
	const count = 2_000_000
	p := startProcess(b)
	names := p.connect().streams("history", 1, nil)
	p.fill(filler{queues: names, count: count, bodyBytes: smallBodyBytes})
	replay := func() time.Duration { return p.connect().timeRead(names[0], firstWith(nil), count) }
	warm := medianOf(3, replay)
	restarted := medianOf(3, func() time.Duration {
		p.restart(syscall.SIGTERM)
		return replay()
	})
	report(b, goal{unit: "msg/s", value: count / restarted.Seconds()}, goal{unit: "restarted/warm", value: float64(warm) / float64(restarted), least: 0.5})
}

// tailLatency is the 99th percentile from publish to delivery, at 1,000 messages a second.
func (p *process) tailLatency(name string) time.Duration {
	const count = 5000
	reader, writer := p.connect(), p.connect()
	head := wire.AppendMethod(nil, nativeChannel, &wire.BasicPublish{RoutingKey: name})
	head = wire.AppendContentHeader(head, nativeChannel, smallBodyBytes, wire.Properties(wire.NoProperties), nil)
	must(p.b, reader.consume(name, nil))
	start, body := time.Now(), make([]byte, smallBodyBytes)
	go func() {
		for number := range count {
			time.Sleep(time.Until(start.Add(time.Duration(number) * time.Millisecond)))
			binary.BigEndian.PutUint64(body, uint64(time.Since(start)))
			if writer.out = wire.AppendBody(append(writer.out, head...), nativeChannel, body, writer.frameMax); writer.flush() != nil {
				return // the reader fails too
			}
		}
	}()
	waits := make([]time.Duration, count)
	for index := range waits {
		message, err := reader.receive()
		must(p.b, err)
		waits[index] = time.Since(start) - time.Duration(binary.BigEndian.Uint64(message.body))
		must(p.b, reader.ack(message.tag))
	}
	must(p.b, reader.cancel())
	return percentile(waits, 99)
}

// latencyBeside reports a stream's latency alone, and while disturb runs until it is told to stop.
func (p *process) latencyBeside(name string, disturb func(d *driver, stop <-chan struct{}) error) {
	alone, d, stop := p.tailLatency(name), p.connect(), make(chan struct{})
	var running sync.WaitGroup
	var err error
	running.Go(func() { err = disturb(d, stop) })
	beside := p.tailLatency(name)
	close(stop)
	running.Wait()
	must(p.b, err)
	report(p.b, goal{unit: "alone-p99-ms", value: milliseconds(alone)}, goal{unit: "beside-p99-ms", value: milliseconds(beside)})
}

// BenchmarkTailBeside follows a sync stream while another is read whole, again and again.
func BenchmarkTailBeside(b *testing.B) {
	const stored = 3_000_000
	for name, matches := range map[string]int{"replay": stored, "scan": 0} {
		b.Run(name, func(b *testing.B) {
			p := startProcess(b)
			names, arguments := p.connect().streams("room", 2, nil), firstWith(wire.Table{"x-stream-until": "now"})
			if p.fill(filler{queues: names[1:], count: stored, bodyBytes: smallBodyBytes}); matches == 0 {
				arguments["x-stream-filter-sql"] = "absent = 1"
			}
			p.latencyBeside(names[0], func(d *driver, stop <-chan struct{}) (err error) {
				for err == nil {
					select {
					case <-stop:
						return nil
					default:
						err = d.read(names[1], arguments, matches, func(delivery) {})
					}
				}
				return err
			})
		})
	}
}

// BenchmarkAsyncBesideSync follows an async stream while a sync one is written flat out.
func BenchmarkAsyncBesideSync(b *testing.B) {
	p := startProcess(b)
	d := p.connect()
	quick, busy := d.streams("quick", 1, wire.Table{"x-stream-flush": "async"}), d.streams("busy", 1, nil)
	p.latencyBeside(quick[0], func(d *driver, stop <-chan struct{}) error {
		_, err := d.fill(filler{queues: busy, count: math.MaxInt32, bodyBytes: smallBodyBytes, stop: stop})
		return errors.Join(err, d.close())
	})
}

// BenchmarkCores limits the server's Go threads. The client and the kernel may still use the other core.
func BenchmarkCores(b *testing.B) {
	for _, cores := range []string{"1", "2"} {
		b.Run(cores, func(b *testing.B) {
			p := startProcess(b, "GOMAXPROCS="+cores)
			for _, workload := range []string{"publish", "publish-serial", "replay", "fanout"} {
				perHour := medianOf(3, func() time.Duration {
					rate, err := Run(b.Context(), Options{URL: p.url(), Workload: workload})
					must(b, err)
					return time.Duration(float64(time.Hour) / rate)
				})
				report(b, goal{unit: workload + "/s", value: float64(time.Hour) / float64(perHour)})
			}
		})
	}
}
