package cluster

import "sync"

// workers is a WaitGroup that others may try to join while it is being waited for.
type workers struct {
	mu      sync.Mutex
	closed  bool
	running sync.WaitGroup
}

// enter reports whether the caller may work. If so, it must call leave.
func (w *workers) enter() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.closed {
		w.running.Add(1)
	}
	return !w.closed
}

func (w *workers) leave() { w.running.Done() }

// start runs the work on a goroutine of its own, unless it is too late.
func (w *workers) start(work func()) bool {
	if !w.enter() {
		return false
	}
	go func() {
		defer w.leave()
		work()
	}()
	return true
}

// wait admits no more workers, and returns when the last has left.
func (w *workers) wait() {
	w.mu.Lock()
	w.closed = true
	w.mu.Unlock()
	w.running.Wait()
}
