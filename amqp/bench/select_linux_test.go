package bench

import (
	"encoding/json"
	"fmt"
	"net/url"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/runnel/runnel/amqp/internal/wire"
)

// BenchmarkSelect searches 10 million messages, each with its own id and key.
func BenchmarkSelect(b *testing.B) {
	const many, few, rare = 10_000_000, 10_000, 10
	p := startProcess(b)
	names := p.connect().streams("orders", 2, nil)
	orders := func(number int) (wire.Properties, wire.Headers) {
		digits, value := strconv.Itoa(number), "tag"+strconv.Itoa(number%100)
		if number%(many/rare) == many/rare/2 {
			value = "rare"
		}
		headers := wire.Headers(nil).Append(wire.FilterValueHeader, value).Append(wire.KeysHeader, "order_"+digits)
		return wire.Properties(wire.NoProperties).With(wire.MessageID, []byte("m"+digits)), headers.AppendInteger("amount", int64(number%1000)).Append("city", "Lyon")
	}
	p.fill(filler{queues: names[:1], count: many, bodyBytes: smallBodyBytes, properties: orders})
	p.fill(filler{queues: names[1:], count: few, bodyBytes: smallBodyBytes, properties: orders})
	time.Sleep(2 * time.Second) // for the summaries of the last runs
	p.restart(syscall.SIGTERM)  // so that all of it is on disk
	d := p.connect()

	page := func(name string) time.Duration { return d.timeRead(name, wire.Table{"x-stream-last": 50}, 50) }
	var long, short []time.Duration
	for range 500 {
		long, short = append(long, page(names[0])), append(short, page(names[1]))
	}
	replay := medianOf(3, func() time.Duration { return d.timeRead(names[0], firstWith(nil), many) })
	scan := medianOf(3, func() time.Duration {
		return d.timeRead(names[0], firstWith(wire.Table{"x-stream-filter-sql": "amount > 100 AND city = 'Oslo'", "x-stream-until": "now"}), 0)
	})
	filtered := medianOf(9, func() time.Duration {
		return d.timeRead(names[0], firstWith(wire.Table{"x-stream-filter": "rare", "x-stream-until": "now"}), rare)
	})
	wanted := 0
	lookup := func(layout string) time.Duration {
		return medianOf(9, func() time.Duration {
			wanted = (wanted + 3_141_593) % many
			start := time.Now()
			var found struct{ Messages []struct{ Offset int } }
			must(b, json.Unmarshal(p.get("/api/streams/"+url.PathEscape("/")+"/"+names[0]+"/messages?"+fmt.Sprintf(layout, wanted)), &found))
			if len(found.Messages) != 1 || found.Messages[0].Offset != wanted {
				b.Fatalf("looking for offset %d found %v", wanted, found)
			}
			return time.Since(start)
		})
	}
	report(b,
		goal{unit: "page-ms", value: milliseconds(percentile(long, 50))},
		goal{unit: "page-of-10M/10K", value: float64(percentile(long, 50)) / float64(percentile(short, 50)), most: 2},
		goal{unit: "scan-ms", value: milliseconds(scan)},
		goal{unit: "replay/scan", value: float64(replay) / float64(scan), least: 1},
		goal{unit: "scan/filter", value: float64(scan) / float64(filtered), least: 100},
		goal{unit: "scan/id", value: float64(scan) / float64(lookup("id=m%d")), least: 100},
		goal{unit: "scan/key", value: float64(scan) / float64(lookup("key=order_%d")), least: 100},
	)
}
