package connection

import "sync"

// consumers lets one goroutine at a time use a connection's consumers, and with
// them its subscriptions, unacked deliveries and the State of its account.
//
// Delivering and acking never commit, and are done under the lock. Any other
// call of a consumer may commit: a nack stores a dead letter, and a cancel deletes
// an auto-delete queue. For those a goroutine pauses deliveries instead, and holds
// no lock. The writer goes on with answers, confirms and heartbeats meanwhile.
type consumers struct {
	wakeWriter func()

	mu      sync.Mutex
	resumed sync.Cond
	paused  bool
	// skipped is set if the pause has cost the writer a round.
	skipped bool

	// count is the number of active subscriptions.
	count int
	// answering is set while the client awaits an answer that must precede any
	// basic.cancel, and ended are the subscriptions that wait to send one.
	answering bool
	ended     []*subscription
}

func (g *consumers) init(wakeWriter func()) {
	g.wakeWriter = wakeWriter
	g.resumed.L = &g.mu
}

// lock is for the reader. It waits for the end of any pause of the writer's.
func (g *consumers) lock() {
	g.mu.Lock()
	for g.paused {
		g.resumed.Wait()
	}
}

// lockUnlessPaused is for the writer, which is woken later if it fails.
func (g *consumers) lockUnlessPaused() bool {
	g.mu.Lock()
	if g.paused {
		g.skipped = true
		g.mu.Unlock()
		return false
	}
	return true
}

func (g *consumers) unlock() { g.mu.Unlock() }

// locked does work under the lock, which a panic does not leave held.
func (g *consumers) locked(work func()) {
	g.lock()
	defer g.unlock()
	work()
}

// whilePaused does work that may commit.
func (g *consumers) whilePaused(work func()) {
	g.lock()
	defer g.unlock()
	g.unlockFor(work)
}

// unlockFor is whilePaused for a caller that holds the lock, and has it again afterwards.
func (g *consumers) unlockFor(work func()) {
	g.paused = true
	g.mu.Unlock()
	defer func() {
		g.mu.Lock()
		g.paused = false
		g.resumed.Signal()
		if g.skipped {
			g.skipped = false
			g.wakeWriter()
		}
	}()
	work()
}

// answerFirst handles a method that can end consumers, so that its answer comes
// before their basic.cancel. Deliveries go on meanwhile.
func (g *consumers) answerFirst(handle func() error) error {
	g.locked(func() { g.answering = true })
	defer g.locked(func() {
		for _, s := range g.ended {
			s.scheduled.Store(false)
			s.wake()
		}
		g.answering, g.ended = false, nil
	})
	return handle()
}
