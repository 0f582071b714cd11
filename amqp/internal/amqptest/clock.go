package amqptest

import (
	"sync/atomic"
	"time"
)

// Clock runs with time.Now, and can be stepped as an operator might step the
// system's. Give its Now to the store.
type Clock struct{ offset atomic.Int64 }

// Now reads the clock.
func (c *Clock) Now() time.Time { return time.Now().Add(time.Duration(c.offset.Load())).Round(0) }

// Step moves the clock forwards or backwards, and no timer with it.
func (c *Clock) Step(by time.Duration) { c.offset.Add(int64(by)) }
