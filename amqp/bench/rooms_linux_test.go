package bench

import (
	"errors"
	"flag"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/runnel/runnel/amqp/internal/wire"
)

var roomCount = flag.Int("rooms", 1_000_000, "the full size of the benchmarks of rooms")

// roomsPerImport makes a file of about 20 MiB.
const roomsPerImport = 200_000

func roomName(number int) string { return "room." + strconv.Itoa(number) }

// forSizes runs a benchmark at a tenth of its size, and then in full.
func forSizes(b *testing.B, full int, run func(b *testing.B, count int)) {
	for _, count := range []int{full / 10, full} {
		b.Run(strconv.Itoa(count), func(b *testing.B) { run(b, count) })
	}
}

// importRooms makes streams that keep 30 days, and returns their names.
func (p *process) importRooms(count int) (names []string) {
	for number := range count {
		names = append(names, roomName(number))
	}
	arguments := wire.Table{"x-queue-type": "stream", "x-max-age": "30D"}
	for some := range slices.Chunk(names, roomsPerImport) {
		var queues []map[string]any
		for _, name := range some {
			queues = append(queues, map[string]any{"name": name, "durable": true, "arguments": arguments})
		}
		p.send(http.MethodPost, "/api/definitions", map[string]any{"queues": queues})
	}
	return names
}

func (p *process) putPolicy(name, pattern string, definition wire.Table) {
	p.send(http.MethodPut, "/api/policies/%2F/"+name, map[string]any{"pattern": pattern, "apply-to": "streams", "definition": definition})
}

// slowestConfirmDuring publishes one message at a time to a stream of its own, while work runs.
func (p *process) slowestConfirmDuring(work func()) (slowest time.Duration) {
	d, stop := p.connect(), make(chan struct{})
	name := d.streams("probe", 1, nil)[0]
	must(p.b, call[*wire.ConfirmSelectOk](d.native, &wire.ConfirmSelect{}))
	var probing sync.WaitGroup
	var err error
	probing.Go(func() {
		for err == nil {
			select {
			case <-stop:
				return
			case <-time.After(5 * time.Millisecond):
			}
			start := time.Now()
			d.out = wire.AppendMethod(d.out, nativeChannel, &wire.BasicPublish{RoutingKey: name})
			d.out = wire.AppendContentHeader(d.out, nativeChannel, 0, wire.Properties(wire.NoProperties), nil)
			_, err = await[*wire.BasicAck](d.native)
			slowest = max(slowest, time.Since(start))
		}
	})
	func() {
		defer probing.Wait()
		defer close(stop)
		work()
	}()
	must(p.b, errors.Join(err, d.close()))
	return slowest
}

func (p *process) processorTimeOf(work func()) time.Duration {
	before := p.processorTime()
	work()
	return p.processorTime() - before
}

// BenchmarkRooms takes one server through the life of a chat service whose rooms have two messages each.
func BenchmarkRooms(b *testing.B) {
	// idleTime takes in one of the collections that Go makes every two minutes.
	const idleTime = 2 * time.Minute
	forSizes(b, *roomCount, func(b *testing.B, count int) {
		p := startProcess(b)
		var names []string
		besideImport := p.slowestConfirmDuring(func() { names = p.importRooms(count) })
		p.fill(filler{queues: names, count: 2 * count, bodyBytes: smallBodyBytes})
		peak := p.peakResidentMiB()
		restart := p.restart(syscall.SIGKILL) + p.connect().timeRead(names[count-1], firstWith(nil), 2)
		time.Sleep(5 * settleTime)
		idle := p.processorTimeOf(func() { time.Sleep(idleTime) })
		goals := []goal{
			{unit: "import-confirm-ms", value: milliseconds(besideImport), most: 250},
			{unit: "restart-s", value: restart.Seconds(), most: 10},
			{unit: "idle-%", value: 100 * idle.Seconds() / idleTime.Seconds(), most: 2},
		}
		goals = append(goals, p.readingGoals()...)
		besidePolicy := p.slowestConfirmDuring(func() {
			p.putPolicy("rooms", `^room\.`, wire.Table{"max-length": 1, "max-age": "29D"})
			time.Sleep(5 * settleTime)
		})
		report(b, append(goals,
			goal{unit: "policy-confirm-ms", value: milliseconds(besidePolicy), most: 250},
			goal{unit: "peak-MiB", value: max(peak, p.peakResidentMiB()), most: 2048},
		)...)
	})
}

// readingGoals are the processor time that what a dashboard asks for takes.
func (p *process) readingGoals() (goals []goal) {
	p.get("/api/whoami") // the first login pays for a hash
	for _, reading := range []struct {
		name, path string
		most       float64
	}{
		{"metrics", "/metrics", 300},
		{"overview", "/api/overview", 300},
		{"queues", "/api/queues?page=1", 300},
		{"streams", "/api/streams?page=1", 300},
		{"bindings", "/api/bindings?page=1", 300},
		{"largest", "/api/streams?page=1&page_size=10&sort=bytes&sort_reverse=true", 0},
	} {
		used := medianOf(3, func() time.Duration { return p.processorTimeOf(func() { p.get(reading.path) }) })
		goals = append(goals, goal{unit: reading.name + "-cpu-ms", value: milliseconds(used), most: reading.most})
	}
	return goals
}

// BenchmarkPolicyForEachRoom gives one room in a hundred a policy of its own.
func BenchmarkPolicyForEachRoom(b *testing.B) {
	forSizes(b, *roomCount/100, func(b *testing.B, count int) {
		p := startProcess(b)
		p.importRooms(100 * count)
		var used time.Duration
		slowest := p.slowestConfirmDuring(func() {
			used = p.processorTimeOf(func() {
				for number := range count {
					p.putPolicy(roomName(number), fmt.Sprintf(`^room\.%d$`, number), wire.Table{"max-age": "7D"})
				}
			})
		})
		report(b,
			goal{unit: "cpu-ms/policy", value: milliseconds(used) / float64(count), most: 5},
			goal{unit: "confirm-ms", value: milliseconds(slowest), most: 250},
			goal{unit: "restart-s", value: p.restart(syscall.SIGKILL).Seconds(), most: 10},
		)
	})
}

// BenchmarkRoomsFailover times the first confirm after the leader of a cluster with
// many rooms is killed. Nearly all of that is the new leader loading them.
func BenchmarkRoomsFailover(b *testing.B) {
	forSizes(b, *roomCount, func(b *testing.B, count int) {
		all := startCluster(b)
		leader, _ := all.roles()
		names := leader.importRooms(count)
		leader.fill(filler{queues: names, count: 2 * count, bodyBytes: smallBodyBytes})
		time.Sleep(settleTime)
		leader, followers := all.roles()
		start := time.Now()
		leader.stop(syscall.SIGKILL)
		for try := 0; !followers[try%len(followers)].confirmsOne(names[0], 15*time.Second); try++ {
			if time.Since(start) > time.Minute {
				b.Fatal("confirms never came back")
			}
		}
		report(b, goal{unit: "failover-s", value: time.Since(start).Seconds(), most: 10})
	})
}
