package stream

import (
	"maps"
	"slices"
	"sync"
)

// workSet is a set of things that await some work. The zero value is empty.
type workSet[T comparable] struct {
	mu    sync.Mutex
	items map[T]struct{}
}

func (s *workSet[T]) add(item T) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.items == nil {
		s.items = map[T]struct{}{}
	}
	s.items[item] = struct{}{}
}

// drain empties the set and returns what it held.
func (s *workSet[T]) drain() []T {
	s.mu.Lock()
	defer s.mu.Unlock()
	items := slices.Collect(maps.Keys(s.items))
	s.items = nil
	return items
}

// watchers are functions to call when something changes. They are called with
// locks held, so they must only signal: never block, and never call the store.
type watchers struct {
	mu    sync.Mutex
	wakes map[*func()]struct{}
}

func (w *watchers) add(wake func()) (stop func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.wakes == nil {
		w.wakes = map[*func()]struct{}{}
	}
	w.wakes[&wake] = struct{}{}
	return func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		delete(w.wakes, &wake)
	}
}

func (w *watchers) wake() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for wake := range w.wakes {
		(*wake)()
	}
}
