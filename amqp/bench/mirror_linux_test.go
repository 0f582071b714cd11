package bench

import (
	"flag"
	"net"
	"os/exec"
	"testing"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"
)

var mirrored = flag.Int("mirrored", 2_000_000, "how many messages BenchmarkMirror copies")

// BenchmarkMirror runs `runnel mirror` between two servers, and compares it with what the source
// delivers to an application, through amqp091-go. It also reports what a reader that does nothing gets.
func BenchmarkMirror(b *testing.B) {
	source := startProcess(b)
	target := startBinary(b, source.binary)
	names := source.connect().streams("events", 1, nil)
	source.fill(filler{queues: names, count: *mirrored, bodyBytes: smallBodyBytes})
	rate := func(work func()) float64 {
		start := time.Now()
		work()
		return float64(*mirrored) / time.Since(start).Seconds()
	}

	toNative := rate(func() { source.connect().timeRead(names[0], firstWith(nil), *mirrored) })
	toLibrary := rate(func() { source.readThroughLibrary(names[0], *mirrored) })
	copied := rate(func() {
		if output, err := exec.Command(source.binary, "mirror", names[0], "--source", source.url(), "--url", target.url()).CombinedOutput(); err != nil {
			b.Fatalf("%v: %s", err, output)
		}
	})
	target.connect().timeRead(names[0], firstWith(nil), *mirrored)
	report(b,
		goal{unit: "copied/s", value: copied},
		goal{unit: "copied/amqp091-go", value: copied / toLibrary, least: 0.5},
		goal{unit: "copied/native", value: copied / toNative},
	)
}

func (p *process) readThroughLibrary(queue string, count int) {
	uri, err := amqp091.ParseURI(p.url())
	must(p.b, err)
	socket, err := net.Dial("tcp", p.address)
	must(p.b, err)
	c, err := openLibrary(socket, uri)
	must(p.b, err)
	must(p.b, c.consume(queue, firstWith(nil)))
	for received := 1; received <= count; received++ {
		message, err := c.receive()
		if err == nil && received%ackInterval == 0 {
			err = c.ack(message.tag)
		}
		if err != nil {
			p.b.Fatal(err)
		}
	}
	must(p.b, c.close())
}
