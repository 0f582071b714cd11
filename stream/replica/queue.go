package replica

import (
	"context"
	"sync"
)

// queue passes work to one goroutine, which takes all that has gathered. Adding never waits.
type queue[Item any] struct {
	mu    sync.Mutex
	items []Item
	// taken is the last batch, whose memory is used for the one after the next.
	taken []Item
	ready signal
}

func newQueue[Item any]() *queue[Item] { return &queue[Item]{ready: newSignal()} }

func (q *queue[Item]) add(item Item) {
	q.mu.Lock()
	q.items = append(q.items, item)
	q.mu.Unlock()
	q.ready.raise()
}

func (q *queue[Item]) len() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.items)
}

// take waits for items, which are valid until the next call. It returns none once the context has ended.
func (q *queue[Item]) take(ctx context.Context) []Item {
	for ctx.Err() == nil {
		if items := q.takeNow(); len(items) > 0 {
			return items
		}
		q.ready.await(ctx)
	}
	return nil
}

func (q *queue[Item]) takeNow() []Item {
	clear(q.taken)
	q.mu.Lock()
	defer q.mu.Unlock()
	q.items, q.taken = q.taken[:0], q.items
	return q.taken
}

// signal wakes one goroutine, now or when it next waits.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// await reports whether the context has lasted.
func (s signal) await(ctx context.Context) bool {
	select {
	case <-s:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
