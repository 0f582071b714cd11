// Package watch keeps functions to call when something changes.
package watch

import "sync"

// List is a set of watchers. They are called with locks held, so they must only
// signal: never block, and never call what they watch. The zero value is empty.
type List struct {
	mu    sync.Mutex
	wakes map[*func()]struct{}
}

// Add makes Wake call wake, until stop returns.
func (l *List) Add(wake func()) (stop func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.wakes == nil {
		l.wakes = map[*func()]struct{}{}
	}
	l.wakes[&wake] = struct{}{}
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.wakes, &wake)
	}
}

// Wake calls every watcher.
func (l *List) Wake() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.wakeLocked()
}

func (l *List) wakeLocked() {
	for wake := range l.wakes {
		(*wake)()
	}
}
