package transport

import "sync/atomic"

// Duty is the right to do a connection's writing. The writer goroutine has it
// except while it rests, and then the reader may borrow it: waking another thread
// for each ack or credit costs more than sending the deliveries that it frees.
// The zero Duty is the writer's.
type Duty struct {
	// A writer that is woken while the duty is not free leaves turnedAway set.
	free, turnedAway atomic.Bool
}

// Rest is the writer's wait for a wake. It returns with the duty.
func (d *Duty) Rest(woken <-chan struct{}) {
	d.free.Store(true)
	for taken := false; !taken; {
		<-woken
		// This comes first, so that a reader that is at work is sure to see it.
		d.turnedAway.Store(true)
		taken = d.free.CompareAndSwap(true, false)
	}
	d.turnedAway.Store(false)
}

// Borrow takes the duty until Return, if the writer is resting.
func (d *Duty) Borrow() bool { return d.free.CompareAndSwap(true, false) }

// Return reports whether the writer was woken meanwhile, and so must be woken again.
func (d *Duty) Return() (wake bool) {
	d.free.Store(true)
	return d.turnedAway.Load()
}
