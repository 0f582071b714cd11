package amqp

import (
	"sync/atomic"
	"time"
)

const (
	// heavyBytes in one read or write mark a connection that may not wait again for a long time.
	heavyBytes = 16 << 10
	// reliefInterval bounds the cost of relief, and the delay that is left.
	reliefInterval = 2 * time.Millisecond
)

// pollerRelief keeps a busy connection from delaying all others. The thread
// that polls the network runs a goroutine that it wakes itself, and until that
// one waits, Go polls only every 10 ms, even with cores idle. Starting any
// goroutine wakes another thread, which then takes over the polling
// (BenchmarkTailBeside, BenchmarkAsyncBesideSync).
type pollerRelief struct {
	since time.Time
	// due is when the next may be, counted from since.
	due atomic.Int64
}

// moved is told the size of each read and write.
func (r *pollerRelief) moved(bytes int) {
	if bytes < heavyBytes {
		return
	}
	now := time.Since(r.since)
	if due := r.due.Load(); int64(now) >= due && r.due.CompareAndSwap(due, int64(now+reliefInterval)) {
		go func() {}()
	}
}
