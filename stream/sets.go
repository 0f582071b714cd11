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
