package main

import (
	"context"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"slices"
	"time"
)

const (
	// runtimeAllowanceBytes covers what neither budget counts: stacks, topology and garbage.
	runtimeAllowanceBytes = 128 << 20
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

// steerCollector tells the garbage collector how much memory the server means
// to use, until the context ends. The limit is soft, and an operator's GOMEMLIMIT wins.
func steerCollector(ctx context.Context, budgetBytes int64) {
	if os.Getenv("GOMEMLIMIT") != "" {
		return
	}
	limit := collectorLimit{least: budgetBytes + runtimeAllowanceBytes}
	for ctx.Err() == nil {
		debug.SetMemoryLimit(limit.next(liveBytes()))
		select {
		case <-ctx.Done():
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
