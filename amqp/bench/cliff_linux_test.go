package bench

import (
	"strconv"
	"syscall"
	"testing"
	"time"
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
