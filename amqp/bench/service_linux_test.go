package bench

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"net/http"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/runnel/runnel/amqp/internal/wire"
)

var (
	deadLetters = flag.Int("dead-letters", 100_000, "how many letters BenchmarkRedrive moves")
	keepTime    = flag.Duration("keep-time", 90*time.Second, "how long BenchmarkKeepUntilSettled runs")
)

// BenchmarkRedrive moves dead letters of 1 KiB back to their group, and then three
// times as many on another server, which must take no more memory.
func BenchmarkRedrive(b *testing.B) {
	few, many := measureRedrive(b, *deadLetters), measureRedrive(b, 3**deadLetters)
	report(b,
		goal{unit: "letters/s", value: float64(*deadLetters) / few.took.Seconds()},
		goal{unit: "longest-confirm-ms", value: milliseconds(few.longestConfirm), most: 250},
		goal{unit: "peak-MiB", value: few.peakMiB},
		goal{unit: "peak-3x/1x", value: many.peakMiB / few.peakMiB, most: 1.25},
	)
}

type redriveFigures struct {
	took, longestConfirm time.Duration
	peakMiB              float64
}

// measureRedrive has a publisher wait for one confirm after another meanwhile.
func measureRedrive(b *testing.B, count int) redriveFigures {
	p := startProcess(b)
	defer p.stop(syscall.SIGKILL)
	d := p.connect()
	names, group := d.streams("events", 2, nil), firstWith(wire.Table{"x-stream-group": "billing"})
	p.fill(filler{queues: names[:1], count: count, bodyBytes: largeBodyBytes})
	d.rejectAll(names[0], group, count)
	p.restart(syscall.SIGTERM) // so that the peak of memory is the redrive's

	publisher, stop, ended := p.connect(), make(chan struct{}), make(chan error)
	var longest time.Duration
	go func() {
		var sent time.Time
		// With a window of one, a message is made when the one before is confirmed.
		_, err := publisher.fill(filler{queues: names[1:], count: 1 << 30, bodyBytes: smallBodyBytes, window: 1, stop: stop,
			properties: withHeader("n", func(number int) int64 {
				if number > 0 {
					longest = max(longest, time.Since(sent))
				}
				sent = time.Now()
				return 0
			})})
		ended <- err
	}()
	start := time.Now()
	response, err := http.Post(p.httpURL+"/api/streams/%2F/"+names[0]+"/groups/billing/redrive", "application/json", strings.NewReader("{}"))
	must(b, err)
	answer, err := io.ReadAll(response.Body)
	took := time.Since(start)
	close(stop)
	must(b, errors.Join(err, response.Body.Close(), <-ended))
	if want := fmt.Sprintf(`{"redriven":%d}`, count); strings.TrimSpace(string(answer)) != want {
		b.Fatalf("the answer was %s", answer)
	}
	peak := p.peakResidentMiB()
	p.connect().timeRead(names[0], group, count)
	return redriveFigures{took, longest, peak}
}

// rejectAll sends that many of a group's messages to its dead stream.
func (d *driver) rejectAll(queue string, arguments wire.Table, count int) {
	must(d.b, d.consume(queue, arguments))
	for received := 1; received <= count; received++ {
		message, err := d.receive()
		must(d.b, err)
		if received%ackInterval == 0 || received == count {
			d.out = wire.AppendMethod(d.out, nativeChannel, &wire.BasicNack{DeliveryTag: message.tag, Multiple: true})
			must(d.b, d.flush())
		}
	}
	must(d.b, errors.Join(d.cancel(), d.close()))
}

// BenchmarkKeepUntilSettled has three groups keep up with a stream that has no
// limits, and compares the peak of disk in the last third of the run with that in the middle third.
func BenchmarkKeepUntilSettled(b *testing.B) {
	const round = 20_000
	p := startProcess(b)
	names := p.connect().streams("events", 1, wire.Table{"x-stream-keep": "until-settled"})
	groups := []string{"billing", "mail", "audit"}
	for _, group := range groups {
		p.connect().timeRead(names[0], firstWith(wire.Table{"x-stream-group": group}), 0)
	}
	var peaks [3]float64
	var written float64
	for start := time.Now(); time.Since(start) < *keepTime; {
		third, pace := min(2, 3*time.Since(start) / *keepTime), time.After(500*time.Millisecond)
		p.fill(filler{queues: names, count: round, bodyBytes: largeBodyBytes})
		written += round * largeBodyBytes / float64(mebibyte)
		for _, group := range groups {
			d := p.connect()
			d.timeRead(names[0], wire.Table{"x-stream-group": group}, round)
			must(b, d.close())
		}
		peaks[third] = max(peaks[third], p.diskMiB("*"))
		<-pace
	}
	report(b,
		goal{unit: "written-MiB", value: written},
		goal{unit: "disk-MiB", value: peaks[2]},
		goal{unit: "disk-last/middle", value: peaks[2] / peaks[1], most: 1.25},
	)
}
