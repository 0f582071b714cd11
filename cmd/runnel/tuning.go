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
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	collected := nextCollection()
	var floor int64
	for {
		least, changed := plan.bytes()
		limit.least = least
		debug.SetMemoryLimit(max(limit.current(), floor))
		select {
		case <-ctx.Done():
			return
		case <-changed:
		case <-ticker.C:
			limit.next(liveBytes())
		case <-collected:
			collected = nextCollection()
			floor = roomToGrow(liveBytes(), sumMetrics("/gc/scan/heap:bytes"))
		}
	}
}

// nextCollection returns a channel that is closed soon after the next collection.
func nextCollection() <-chan struct{} {
	collected := make(chan struct{})
	// An object with a pointer is never packed together with others that may live on.
	runtime.AddCleanup(new(*byte), func(c chan struct{}) { close(c) }, collected)
	return collected
}

// roomToGrow is the least limit under which collecting costs no more than a fixed
// share of allocating, however fast the heap grows, as it does at start-up and in imports.
// A collection's cost follows the memory that has pointers, so a burst of bodies earns no room.
func roomToGrow(live, withPointers int64) int64 { return live + min(live, withPointers) }

// collectorLimit stays clear of the memory that lasts. Very many connections or
// streams outgrow any fixed limit, under which the collector would never rest.
type collectorLimit struct {
	least  int64
	recent [lastingSeconds]int64
}

func (l *collectorLimit) next(live int64) int64 {
	copy(l.recent[1:], l.recent[:])
	l.recent[0] = live
	return l.current()
}

func (l *collectorLimit) current() int64 { return max(l.least, slices.Min(l.recent[:])*3/2) }

func liveBytes() int64 { return sumMetrics("/gc/heap/live:bytes", "/memory/classes/heap/stacks:bytes") }

func sumMetrics(names ...string) (total int64) {
	samples := make([]metrics.Sample, len(names))
	for index, name := range names {
		samples[index].Name = name
	}
	metrics.Read(samples)
	for _, sample := range samples {
		total += int64(sample.Value.Uint64())
	}
	return total
}
