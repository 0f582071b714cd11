package transport

import (
	"sync/atomic"
	"time"
)

const (
	// heavyBytes in one read or write mark a connection that may not wait again for a long time.
	heavyBytes = 16 << 10
	// handOverInterval bounds the cost of waking threads, and the delay that is left.
	handOverInterval = 2 * time.Millisecond
)

// Poller keeps a busy connection from delaying all others. The thread that
// polls the network runs a goroutine that it wakes itself, and until that one
// waits, Go polls only every 10 ms, even with cores idle. Starting any goroutine
// wakes another thread, which then takes over the polling
// (BenchmarkTailBeside, BenchmarkAsyncBesideSync).
type Poller struct {
	since time.Time
	// due is when the next thread may be woken, counted from since.
	due atomic.Int64
}

// NewPoller returns a poller for any number of sockets.
func NewPoller() *Poller { return &Poller{since: time.Now()} }

// moved is told the size of each read and write.
func (p *Poller) moved(bytes int) {
	if bytes < heavyBytes {
		return
	}
	now, due := time.Since(p.since), p.due.Load()
	won := int64(now) >= due && p.due.CompareAndSwap(due, int64(now+handOverInterval))
	if won {
		go func() {}()
	}
}
