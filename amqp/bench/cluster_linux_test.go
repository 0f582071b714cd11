package bench

import (
	"encoding/json"
	"flag"
	"fmt"
	"math"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/runnel/runnel/amqp/internal/wire"
)

var (
	copiedGB = flag.Float64("copied-gb", 5, "how many GB an empty node copies in BenchmarkClusterCopy")
	downTime = flag.Duration("down-time", 10*time.Minute, "how long a node stays down in BenchmarkClusterNodeDown")
)

// nodes are the three processes of a cluster, by name.
type nodes map[string]*process

func startCluster(b *testing.B) nodes {
	binary, all := buildServer(b), nodes{}
	var entries []string
	for _, name := range []string{"a", "b", "c"} {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		must(b, err)
		entries = append(entries, name+"="+listener.Addr().String())
		must(b, listener.Close())
	}
	for _, name := range []string{"a", "b", "c"} {
		p := &process{b: b, binary: binary, dir: b.TempDir(), environment: []string{
			"RUNNEL_NODE=" + name, "RUNNEL_CLUSTER=" + strings.Join(entries, ","), "RUNNEL_CLUSTER_SECRET=" + strings.Repeat("secret", 6),
		}}
		p.launch()
		b.Cleanup(func() { p.stop(syscall.SIGKILL) })
		all[name] = p
	}
	return all
}

func (p *process) ready() bool {
	response, err := http.Get(p.httpURL + "/readyz")
	must(p.b, err)
	defer response.Body.Close()
	return response.StatusCode == http.StatusOK
}

func (p *process) awaitReady() {
	for deadline := time.Now().Add(driverTimeout); !p.ready(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			p.b.Fatal("a node never became ready")
		}
	}
}

// roles waits until every node is ready.
func (all nodes) roles() (leader *process, followers []*process) {
	for _, p := range all {
		p.awaitReady()
	}
	some := all["a"]
	some.get("/api/whoami") // The leader answers this, so it has made the first user.
	var status struct{ Leader string }
	must(some.b, json.Unmarshal(some.get("/api/cluster"), &status))
	for name, p := range all {
		if name != status.Leader {
			followers = append(followers, p)
		}
	}
	return all[status.Leader], followers
}

// confirmsOne reports whether a new connection gets one confirm within the time.
func (p *process) confirmsOne(queue string, limit time.Duration) bool {
	socket, err := net.Dial("tcp", p.address)
	must(p.b, err)
	defer socket.Close()
	must(p.b, socket.SetDeadline(time.Now().Add(limit)))
	uri, err := amqp091.ParseURI(p.url())
	must(p.b, err)
	c, err := openNative(socket, uri)
	if err != nil {
		return false
	}
	_, err = (&driver{c.(*native), p.b}).fill(filler{queues: []string{queue}, count: 1, bodyBytes: smallBodyBytes})
	return err == nil
}

// BenchmarkClusterFailover times the first confirm through a follower after the leader is killed, or frozen.
func BenchmarkClusterFailover(b *testing.B) {
	const rounds = 5
	all := startCluster(b)
	leader, _ := all.roles()
	queue := leader.connect().streams("events", 1, nil)[0]
	worst := func(signal syscall.Signal) float64 {
		var times []time.Duration
		for range rounds {
			leader, followers := all.roles()
			start := time.Now()
			must(b, leader.command.Process.Signal(signal))
			for try := 0; !followers[try%len(followers)].confirmsOne(queue, 15*time.Second); try++ {
				if time.Since(start) > time.Minute {
					b.Fatal("confirms never came back")
				}
			}
			times = append(times, time.Since(start))
			leader.restart(syscall.SIGKILL)
		}
		return milliseconds(slices.Max(times))
	}
	report(b, goal{unit: "killed-ms", value: worst(syscall.SIGKILL), most: 1000}, goal{unit: "frozen-ms", value: worst(syscall.SIGSTOP), most: 5000})
}

// BenchmarkClusterCopy compares the rate of publishing while an empty node copies the store with the rate before.
func BenchmarkClusterCopy(b *testing.B) {
	all := startCluster(b)
	leader, followers := all.roles()
	d := leader.connect()
	history, live := d.streams("history", 10, nil), d.streams("live", 1, wire.Table{"x-max-length-bytes": 256 << 20})
	leader.fill(filler{queues: history, count: int(*copiedGB * 1e9 / largeBodyBytes), bodyBytes: largeBodyBytes})
	publishUntil := func(done func()) float64 {
		stop := make(chan struct{})
		publisher := leader.connect()
		rates := make(chan float64, 1)
		go func() {
			rate, err := publisher.fill(filler{queues: live, count: math.MaxInt, bodyBytes: smallBodyBytes, stop: stop})
			if err != nil {
				b.Error(err)
			}
			rates <- rate
		}()
		done()
		close(stop)
		return <-rates
	}
	before := publishUntil(func() { time.Sleep(10 * time.Second) })
	followerMiB := followers[1].peakResidentMiB()

	emptied := followers[0]
	emptied.stop(syscall.SIGKILL)
	must(b, os.RemoveAll(emptied.dir))
	emptied.launch()
	start := time.Now()
	during := publishUntil(emptied.awaitReady)
	report(b,
		goal{unit: "copy-s", value: time.Since(start).Seconds()},
		goal{unit: "msgs/s", value: before},
		goal{unit: "copying/before", value: during / before, least: 0.5},
		goal{unit: "follower-MiB", value: max(followerMiB, followers[1].peakResidentMiB(), emptied.peakResidentMiB()), most: 256},
	)
}

// BenchmarkClusterNodeDown loads two nodes of three, and compares their peaks in the last third of the run with those in the middle third.
func BenchmarkClusterNodeDown(b *testing.B) {
	const round, roundTime = 50_000, 500 * time.Millisecond
	all := startCluster(b)
	leader, followers := all.roles()
	rooms := leader.connect().streams("room", 50, wire.Table{"x-max-length-bytes": 4 << 20})
	down := followers[0]
	down.stop(syscall.SIGKILL)

	gauges := map[string]func() float64{}
	peaks := map[string]*[3]float64{}
	for role, p := range map[string]*process{"leader": leader, "follower": followers[1]} {
		gauges[role+"-MiB"] = p.residentMiB
		gauges[role+"-disk-MiB"] = func() float64 { return p.diskMiB("*") }
	}
	for name := range gauges {
		peaks[name] = new([3]float64)
	}
	for start := time.Now(); time.Since(start) < *downTime; {
		third, pace := min(2, 3*time.Since(start) / *downTime), time.After(roundTime)
		leader.fill(filler{queues: rooms, count: round, bodyBytes: smallBodyBytes})
		<-pace
		for name, gauge := range gauges {
			peaks[name][third] = max(peaks[name][third], gauge())
		}
	}
	start := time.Now()
	down.launch()
	down.awaitReady()
	goals := []goal{{unit: "return-s", value: time.Since(start).Seconds()}}
	for name, peak := range peaks {
		goals = append(goals, goal{unit: name, value: peak[2]}, goal{unit: fmt.Sprint(name, "-last/middle"), value: peak[2] / peak[1], most: 1.25})
	}
	report(b, goals...)
}
