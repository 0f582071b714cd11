package main

import (
	"context"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"slices"
	"sync/atomic"
	"time"

	"github.com/runnel/runnel/amqp/cluster"
)

const (
	// runtimeAllowanceBytes covers what neither budget counts: stacks, topology and garbage.
	runtimeAllowanceBytes = 128 << 20
	// followerAllowanceBytes is all that a cluster's follower needs beside the
	// cache: its memtables, and the entries on their way to them.
	followerAllowanceBytes = 80 << 20
	// lastingSeconds is how long memory must stay in use to raise the collector's limit.
	lastingSeconds = 10
	// leastThreads is how many threads run Go code on a machine with few cores.
	leastThreads = 4
)

// addThreads lets a machine with few cores run more threads than it has. Go
// gives a busy goroutine 10 ms before another may have its thread, whereas the
// kernel runs a thread that has slept almost at once. An operator's GOMAXPROCS wins.
func addThreads() {
	if cores := runtime.NumCPU(); threadsFor(cores) > cores && os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(threadsFor(cores))
	}
}

func threadsFor(cores int) int { return max(cores, min(2*cores, leastThreads)) }

// memoryPlan is how much memory the server means to use.
type memoryPlan struct {
	clientBytes, cacheBytes int64
	// node is set once the server is running as a cluster's.
	node atomic.Pointer[cluster.Node]
}

// bytes also returns a channel that is closed when the answer may change.
func (p *memoryPlan) bytes() (int64, <-chan struct{}) {
	serving := p.clientBytes + p.cacheBytes + runtimeAllowanceBytes
	node := p.node.Load()
	if node == nil {
		return serving, nil
	}
	leading, changed := node.Leading()
	if leading {
		return serving, changed
	}
	return p.cacheBytes + followerAllowanceBytes, changed
}

// steerCollector tells the garbage collector how much memory the server means
// to use, until the context ends. The limit is soft, and an operator's GOMEMLIMIT wins.
func steerCollector(ctx context.Context, plan *memoryPlan) {
	if os.Getenv("GOMEMLIMIT") != "" {
		return
	}
	var limit collectorLimit
	for ctx.Err() == nil {
		least, changed := plan.bytes()
		limit.least = least
		debug.SetMemoryLimit(limit.next(liveBytes()))
		select {
		case <-ctx.Done():
		case <-changed:
		case <-time.After(time.Second):
		}
	}
}

// collectorLimit stays clear of the memory that lasts. Very many connections or
// streams outgrow any fixed limit, under which the collector would never rest.
type collectorLimit struct {
	least  int64
	recent [lastingSeconds]int64
}

func (l *collectorLimit) next(live int64) int64 {
	copy(l.recent[1:], l.recent[:])
	l.recent[0] = live
	return max(l.least, slices.Min(l.recent[:])*3/2)
}

func liveBytes() (total int64) {
	samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"}}
	metrics.Read(samples)
	for _, sample := range samples {
		total += int64(sample.Value.Uint64())
	}
	return total
}
