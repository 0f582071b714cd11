package bench

import (
	"encoding/binary"
	"errors"
	"math"
	"net"
	"runtime"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/runnel/runnel/amqp/internal/wire"
)

// block makes reads wait in the kernel. Through Go's poller they would also
// wait for this process's busy clients, and the server would get the blame.
func (d *driver) block() {
	raw, err := d.socket.(*net.TCPConn).SyscallConn()
	must(d.b, err)
	must(d.b, raw.Control(func(descriptor uintptr) { err = syscall.SetNonblock(int(descriptor), false) }))
	must(d.b, err)
}

// tailLatency is the 99th percentile from publish to delivery, at 1,000 messages a second.
func (p *process) tailLatency(name string) time.Duration {
	const count = 3000
	reader, writer := p.connect(), p.connect()
	head := wire.AppendMethod(nil, nativeChannel, &wire.BasicPublish{RoutingKey: name})
	head = wire.AppendContentHeader(head, nativeChannel, smallBodyBytes, wire.Properties(wire.NoProperties), nil)
	must(p.b, reader.consume(name, nil))
	reader.block()
	start, body := time.Now(), make([]byte, smallBodyBytes)
	go func() {
		for number := range count {
			time.Sleep(time.Until(start.Add(time.Duration(number) * time.Millisecond)))
			binary.BigEndian.PutUint64(body, uint64(time.Since(start)))
			writer.out = wire.AppendBody(append(writer.out, head...), nativeChannel, body, writer.frameMax)
			if writer.flush() != nil {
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

// A disturbance loads a server until it is told to stop.
type disturbance func(d *driver, stop <-chan struct{}) error

// latencyBeside follows a stream with those arguments: alone, beside a
// disturbance, and with that disturbance on a second server. The last is what
// sharing the machine costs any server, so the goal is set against it.
func latencyBeside(b *testing.B, arguments wire.Table, prepare func(*process) disturbance) {
	b.Helper()
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(runtime.NumCPU() + 2)) // the probe waits for no other client
	p, neighbour := startProcess(b), startProcess(b)
	name := p.connect().streams("followed", 1, arguments)[0]
	disturbances := map[*process]disturbance{p: prepare(p), neighbour: prepare(neighbour)}
	under := func(loaded *process) time.Duration {
		d, stop := loaded.connect(), make(chan struct{})
		var running sync.WaitGroup
		var err error
		running.Go(func() { err = errors.Join(disturbances[loaded](d, stop), d.close()) })
		latency := p.tailLatency(name)
		close(stop)
		running.Wait()
		must(b, err)
		return latency
	}
	syscall.Sync()
	time.Sleep(settleTime)
	alone := medianOf(5, func() time.Duration { return p.tailLatency(name) })
	var besides, aparts []time.Duration
	for range 5 {
		besides, aparts = append(besides, under(p)), append(aparts, under(neighbour))
	}
	beside, apart := percentile(besides, 50), percentile(aparts, 50)
	report(b,
		goal{unit: "alone-p99-ms", value: milliseconds(alone)},
		goal{unit: "beside-p99-ms", value: milliseconds(beside)},
		goal{unit: "apart-p99-ms", value: milliseconds(apart)},
		goal{unit: "beside/apart", value: float64(beside) / float64(apart), most: 2},
	)
}

// BenchmarkTailBeside follows a sync stream while another is read whole, again and again.
func BenchmarkTailBeside(b *testing.B) {
	const stored = 3_000_000
	for name, matches := range map[string]int{"replay": stored, "scan": 0} {
		b.Run(name, func(b *testing.B) {
			arguments := firstWith(wire.Table{"x-stream-until": "now"})
			if matches == 0 {
				arguments["x-stream-filter-sql"] = "absent = 1"
			}
			latencyBeside(b, nil, func(p *process) disturbance {
				history := p.connect().streams("history", 1, nil)
				p.fill(filler{queues: history, count: stored, bodyBytes: smallBodyBytes})
				return func(d *driver, stop <-chan struct{}) (err error) {
					for err == nil {
						select {
						case <-stop:
							return nil
						default:
							err = d.read(history[0], arguments, matches, func(delivery) {})
						}
					}
					return err
				}
			})
		})
	}
}

// BenchmarkAsyncBesideSync follows an async stream while a sync one is written flat out.
func BenchmarkAsyncBesideSync(b *testing.B) {
	latencyBeside(b, wire.Table{"x-stream-flush": "async"}, func(p *process) disturbance {
		busy := p.connect().streams("busy", 1, nil)
		return func(d *driver, stop <-chan struct{}) error {
			_, err := d.fill(filler{queues: busy, count: math.MaxInt32, bodyBytes: smallBodyBytes, stop: stop})
			return err
		}
	})
}
