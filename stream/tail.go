package stream

import (
	"fmt"
	"sync"

	"github.com/runnel/runnel/stream/internal/engine"
	"github.com/runnel/runnel/stream/internal/format"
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
	c.charges[log] = bytes
	if bytes == 0 {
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
		c.total -= charged
		if c.total <= c.limit {
			return
		}
	}
}

// cacheTail keeps a tail that was read from storage, if the log has not moved on from that head.
func (l *Log) cacheTail(tail []byte, readAt format.Head) {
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

// readTail joins the bursts that the iterator yields, and closes it.
func readTail(iterator *engine.Iterator, h format.Head) ([]byte, error) {
	tail := make([]byte, 0, h.TailBytes)
	err := engine.ScanAndClose(iterator, func(_, value []byte) error {
		tail = append(tail, value...)
		return nil
	})
	return tail, err
}

// wholeTail returns the tail of a log's latest change, reading from the engine
// the bursts that memory does not have.
func (w *write) wholeTail(latest *logChange) ([]byte, error) {
	if latest.hasWholeTail() {
		return latest.tail, nil
	}
	stored := latest.head
	for first := range format.Bursts(latest.tail) {
		stored.Next = first.First
		break
	}
	iterator, err := w.store.engine.NewIterator(stored.TailKeys(latest.log.id))
	if err != nil {
		return nil, err
	}
	tail, err := readTail(iterator, stored)
	if err != nil {
		return nil, err
	}
	tail = append(tail, latest.tail...)
	if int64(len(tail)) != latest.head.TailBytes {
		return nil, fmt.Errorf("%w: log %d has %d bytes of its tail, not %d", ErrDamaged, latest.log.id, len(tail), latest.head.TailBytes)
	}
	return tail, nil
}

// removeTail deletes the key of each burst in a log's tail.
func (w *write) removeTail(log *Log, tail []byte) {
	for b := range format.Bursts(tail) {
		w.remove(w.keyOf(format.KindTail, log.id, uint64(b.First)), int(b.Length))
	}
}

// replaceTail replaces a log's tail with one that has holes.
func (w *write) replaceTail(log *Log, old, tail []byte) {
	w.removeTail(log, old)
	for b, encoded := range format.Bursts(tail) {
		w.set(w.keyOf(format.KindTail, log.id, uint64(b.First)), encoded)
	}
	change := logChange{log: log, head: log.latest().head, tail: tail}
	change.head.TailBytes = int64(len(tail))
	w.changeLog(change)
}
