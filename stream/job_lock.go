package stream

import "sync"

// jobLock is a mutex for work that waits for a commit while it holds it. In a
// cluster that wait can last until an election. The simulated clock of
// testing/synctest stands still while anyone waits for a sync.Mutex, so that
// election would never come. The zero value is unlocked.
type jobLock struct {
	mu    sync.Mutex
	freed sync.Cond
	held  bool
}

func (l *jobLock) Lock() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.freed.L == nil {
		l.freed.L = &l.mu
	}
	for l.held {
		l.freed.Wait()
	}
	l.held = true
}

func (l *jobLock) Unlock() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.held = false
	l.freed.Signal()
}
