package broker

import "runtime"

// Turnstile keeps long scans, however many there are, to half of the cores.
// A scan takes a turn for each share of its work after the first.
type Turnstile chan struct{}

func newTurnstile() Turnstile { return make(Turnstile, max(1, Cores()/2)) }

// Cores is how many the server can keep busy at once.
func Cores() int { return min(runtime.NumCPU(), runtime.GOMAXPROCS(0)) }

// Enter waits for a turn, unless it can first receive from interrupt. Leave must follow true.
func (t Turnstile) Enter(interrupt <-chan struct{}) bool {
	select {
	case t <- struct{}{}:
		return true
	case <-interrupt:
		return false
	}
}

// Leave ends a turn, and lets others run.
func (t Turnstile) Leave() {
	<-t
	runtime.Gosched()
}
