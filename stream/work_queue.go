package stream

import "sync"

// workQueue is things that await some work, in the order in which they came.
// Each has a flag of its own that keeps it from being added twice. The zero value is empty.
type workQueue[T any] struct {
	mu sync.Mutex
	// items are only ever appended and sliced off, so callers may read them without the lock.
	items []T
	// finished counts those that have been sliced off.
	finished int64
}

func (q *workQueue[T]) add(item T) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.items = append(q.items, item)
}

// waiting returns what is in the queue, and leaves it there. The caller must not change it.
func (q *workQueue[T]) waiting() []T {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.items
}

// added counts all that has ever been added.
func (q *workQueue[T]) added() int64 {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.finished + int64(len(q.items))
}

// waitingBefore is waiting for those that were there when added returned that count.
func (q *workQueue[T]) waitingBefore(added int64) []T {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.items[:max(0, added-q.finished)]
}

// finish removes that many from the front.
func (q *workQueue[T]) finish(count int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.items = q.items[count:]
	q.finished += int64(count)
	if len(q.items) == 0 {
		q.items = nil
	}
}

// drain empties the queue and returns what it held.
func (q *workQueue[T]) drain() []T {
	q.mu.Lock()
	defer q.mu.Unlock()
	items := q.items
	q.items = nil
	q.finished += int64(len(items))
	return items
}
