package stream

import (
	"fmt"
	"sync"

	"github.com/cockroachdb/pebble/v2"
)

// tailCache keeps the tails that logs hold in memory under one byte limit.
// Sealed chunks need no such cache: readers use Pebble's memory in place.
type tailCache struct {
	mu      sync.Mutex
	limit   int
	total   int
	charges map[*Log]int
}

// charge records the size of a log's tail, and drops other tails to make room.
func (c *tailCache) charge(log *Log, bytes int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.charges == nil {
		c.charges = map[*Log]int{}
	}
	c.total += bytes - c.charges[log]
	if c.charges[log] = bytes; bytes == 0 {
		delete(c.charges, log)
	}
	if c.total <= c.limit {
		return
	}
	// Map order is random, which, unlike least recent use, does not thrash when
	// writers go round more logs than fit.
	for victim, charged := range c.charges {
		victim.mu.Lock()
		victim.tail = nil
		victim.mu.Unlock()
		delete(c.charges, victim)
		if c.total -= charged; c.total <= c.limit {
			return
		}
	}
}

func (l *Log) cachedTail() []byte {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.tail
}

// cacheTail keeps a tail that was read from storage, if the log has not moved on from that head.
func (l *Log) cacheTail(tail []byte, readAt head) {
	l.mu.Lock()
	current := l.applied == readAt && l.tail == nil
	if current {
		l.tail = tail
	}
	l.mu.Unlock()
	if current {
		l.store.tails.charge(l, cap(tail))
	}
}

// tailBounds starts at the sealed offset, to stay clear of the deleted bursts below it.
func (l *Log) tailBounds(h head) *pebble.IterOptions {
	return &pebble.IterOptions{LowerBound: kindTail.key(l.id, uint64(h.sealed)), UpperBound: kindTail.key(l.id, uint64(h.next))}
}

// readTail joins the bursts that the iterator yields, and closes it.
func readTail(iterator *pebble.Iterator, h head) ([]byte, error) {
	tail := make([]byte, 0, h.tailBytes)
	err := scanAndClose(iterator, func(_, value []byte) error {
		tail = append(tail, value...)
		return nil
	})
	return tail, err
}

// currentTail returns a log's tail, reading it if it is not cached.
func (w *write) currentTail(log *Log) ([]byte, error) {
	h, tail := log.applied, log.cachedTail()
	if tail == nil && h.tailBytes > 0 {
		iterator, err := w.store.db.NewIter(log.tailBounds(h))
		if err != nil {
			return nil, err
		}
		if tail, err = readTail(iterator, h); err != nil {
			return nil, err
		}
	}
	if int64(len(tail)) != h.tailBytes {
		return nil, fmt.Errorf("%w: log %d has %d bytes of its tail, not %d", ErrDamaged, log.id, len(tail), h.tailBytes)
	}
	return tail, nil
}

// removeTail deletes the key of each burst in a log's tail.
func (w *write) removeTail(log *Log, tail []byte) {
	for bursts := (decoder{data: tail}); len(bursts.data) > 0; {
		b, records := bursts.nextBurst()
		w.remove(w.keyOf(kindTail, log.id, uint64(b.first)), len(records))
	}
}

// replaceTail replaces a log's tail with one that has holes.
func (w *write) replaceTail(log *Log, old, tail []byte) {
	w.removeTail(log, old)
	for bursts := (decoder{data: tail}); len(bursts.data) > 0; {
		rest := bursts.data
		b, _ := bursts.nextBurst()
		w.set(w.keyOf(kindTail, log.id, uint64(b.first)), rest[:len(rest)-len(bursts.data)])
	}
	change := logChange{log: log, head: log.applied, tail: tail}
	change.head.tailBytes = int64(len(tail))
	w.changeLog(change)
}
