package stream

import "sync"

// jobLock is a mutex for work that waits for a commit while it holds it. In a
// cluster that wait can last until an election. The simulated clock of
// testing/synctest stands still while anyone waits for a sync.Mutex, so that
// election would never come. It is granted in order of asking, so a long job can
// let others in by unlocking. The zero value is unlocked.
type jobLock struct {
	mu    sync.Mutex
	freed sync.Cond
	// next is the turn that the next to ask gets, and serving the holder's.
	next, serving uint64
}

func (l *jobLock) Lock() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.freed.L == nil {
		l.freed.L = &l.mu
	}
	turn := l.next
	l.next++
	for l.serving != turn {
		l.freed.Wait()
	}
}

func (l *jobLock) Unlock() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.serving++
	l.freed.Broadcast()
}
