package bench

import (
	"crypto/rand"
	"errors"
	"os"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/runnel/runnel/amqp/internal/wire"
)

// stallTime is how long clients that stall are left to do so. It is less than the server bears with them.
const stallTime = 5 * time.Second

// An abuse is many clients that each send the same frames at once.
type abuse struct {
	name string
	// consumers is how many of the clients must be consuming in the end.
	clients, consumers int
	// frames prepares the server, and returns what each client sends.
	frames func(p *process, d *driver) []byte
	// finish waits until a client has been served. If it is nil, the clients stall.
	finish func(*native) error
}

// BenchmarkAbuse gives the peak memory of a server whose clients do only what costs it most.
func BenchmarkAbuse(b *testing.B) {
	const largest = 16 << 20
	toRoom := func(d *driver) []byte {
		return d.appendPublish(nil, &wire.BasicPublish{RoutingKey: d.streams("room", 1, nil)[0]}, largest)
	}
	committed := func(c *native) error {
		_, selecting := await[*wire.TxSelectOk](c)
		_, committing := await[*wire.TxCommitOk](c)
		return errors.Join(selecting, committing)
	}
	binary := buildServer(b)
	for _, each := range []abuse{
		{name: "half-sent", clients: 100, frames: func(_ *process, d *driver) []byte { return toRoom(d)[:largest/2] }},
		{
			name: "whole", clients: 60, frames: func(_ *process, d *driver) []byte { return toRoom(d) },
			finish: func(c *native) error { return c.close() },
		},
		{name: "unread-returns", clients: 60, frames: func(_ *process, d *driver) []byte {
			return d.appendPublish(nil, &wire.BasicPublish{RoutingKey: "nowhere", Mandatory: true}, largest)
		}},
		{name: "transactions", clients: 12, frames: transactionTo(1), finish: committed},
		{name: "fanned-out-transactions", clients: 5, frames: transactionTo(4), finish: committed},
		{name: "stalled-consumers-1kB", clients: 1000, consumers: 1000, frames: consumeStored(100_000, 1000)},
		{name: "stalled-consumers-120kB", clients: 1000, consumers: 1000, frames: consumeStored(1000, 120_000)},
	} {
		b.Run(each.name, func(b *testing.B) {
			p := startBinary(b, binary)
			each.run(p)
			if held := p.figure(p.get("/metrics"), "runnel_consumers"); int(held) != each.consumers {
				b.Fatalf("%v consumers are left, want %d", held, each.consumers)
			}
			p.connect().streams("afterwards", 1, nil)
			report(b, goal{unit: "peak-MiB", value: p.peakResidentMiB(), most: 1280})
		})
	}
}

func (a abuse) run(p *process) {
	frames := a.frames(p, p.connect())
	clients := make([]*driver, a.clients)
	for index := range clients {
		clients[index] = p.connect()
	}
	var running errgroup.Group
	for _, d := range clients {
		running.Go(func() error {
			if a.finish == nil {
				return d.stallAfter(frames)
			}
			if _, err := d.socket.Write(frames); err != nil {
				return err
			}
			return a.finish(d.native)
		})
	}
	must(p.b, running.Wait())
}

// stallAfter sends as much of the frames as the server takes, and reads nothing.
func (d *driver) stallAfter(frames []byte) error {
	end := time.Now().Add(stallTime)
	if err := d.socket.SetWriteDeadline(end); err != nil {
		return err
	}
	if _, err := d.socket.Write(frames); err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
		return err
	}
	time.Sleep(time.Until(end))
	return nil
}

func (d *driver) appendPublish(out []byte, method *wire.BasicPublish, bodyBytes int) []byte {
	body := make([]byte, bodyBytes)
	rand.Read(body)
	out = wire.AppendMethod(out, nativeChannel, method)
	out = wire.AppendContentHeader(out, nativeChannel, bodyBytes, wire.Properties(wire.NoProperties), nil)
	return wire.AppendBody(out, nativeChannel, body, d.frameMax)
}

// transactionTo makes a transaction of 60 MB, which a fanout copies to that many streams.
func transactionTo(streams int) func(*process, *driver) []byte {
	return func(_ *process, d *driver) []byte {
		for _, name := range d.streams("room", streams, nil) {
			must(d.b, call[*wire.QueueBindOk](d.native, &wire.QueueBind{Queue: name, Exchange: "amq.fanout"}))
		}
		frames := wire.AppendMethod(nil, nativeChannel, &wire.TxSelect{})
		for range 600 {
			frames = d.appendPublish(frames, &wire.BasicPublish{Exchange: "amq.fanout"}, 100_000)
		}
		return wire.AppendMethod(frames, nativeChannel, &wire.TxCommit{})
	}
}

// consumeStored fills a stream, and asks for all of it with the largest prefetch.
func consumeStored(count, bodyBytes int) func(*process, *driver) []byte {
	return func(p *process, d *driver) []byte {
		names := d.streams("room", 1, nil)
		p.fill(filler{queues: names, count: count, bodyBytes: bodyBytes, window: 100})
		frames := wire.AppendMethod(nil, nativeChannel, &wire.BasicQos{PrefetchCount: 65_535})
		return wire.AppendMethod(frames, nativeChannel, &wire.BasicConsume{Queue: names[0], Arguments: firstWith(nil)})
	}
}
