package bench

import (
	"strconv"
	"testing"

	"github.com/runnel/runnel/amqp/internal/wire"
)

// BenchmarkDedupeWindow publishes messages with new IDs, with no window and
// then with one that none of them leaves.
func BenchmarkDedupeWindow(b *testing.B) {
	const count = 10_000_000
	withID := func(number int) (wire.Properties, wire.Headers) {
		var id [36]byte // as long as a UUID
		strconv.AppendInt(id[:0], int64(number), 10)
		return wire.Properties(wire.NoProperties).With(wire.MessageID, id[:]), nil
	}
	for _, streams := range []int{1, 200} {
		b.Run(strconv.Itoa(streams)+"-streams", func(b *testing.B) {
			publish := func(arguments wire.Table) (rate, mebibytes float64) {
				p := startProcess(b)
				names := p.connect().streams("room", streams, arguments)
				rate = p.fill(filler{queues: names, count: count, bodyBytes: smallBodyBytes, properties: withID})
				return rate, p.peakResidentMiB()
			}
			plain, plainMiB := publish(nil)
			windowed, windowedMiB := publish(wire.Table{"x-stream-dedupe-window": "1h"})
			report(b,
				goal{unit: "msg/s", value: windowed},
				goal{unit: "windowed/plain", value: windowed / plain, least: 0.5},
				goal{unit: "added-MiB", value: windowedMiB - plainMiB, most: 256},
			)
		})
	}
}
