package broker

import (
	"context"
	"runtime"
)

// Cores is how many the server can keep busy at once.
func Cores() int { return min(runtime.NumCPU(), runtime.GOMAXPROCS(0)) }

// MaxScans keeps long scans, however many there are, to half of the cores.
func MaxScans() int { return max(1, Cores()/2) }

// BeginScan waits for a turn, which a scan takes for each share of its work
// after the first. It gives up when the context ends. EndScan must follow true.
func (b *Broker) BeginScan(ctx context.Context) bool { return b.scans.Acquire(ctx, 1) == nil }

// BeginScanUnless is BeginScan for a caller whose wait ends when it can receive
// from interrupt. That may use up a value even if it returns true.
func (b *Broker) BeginScanUnless(interrupt <-chan struct{}) bool {
	free := b.scans.TryAcquire(1)
	if free {
		return true
	}
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		select {
		case <-interrupt:
			cancel()
		case <-ctx.Done():
		}
	}()
	begun := b.BeginScan(ctx)
	cancel()
	<-done
	return begun
}

// EndScan ends a turn, and lets others run.
func (b *Broker) EndScan() {
	b.scans.Release(1)
	runtime.Gosched()
}
