package stream

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/runnel/runnel/retention"
)

// LogOptions are fixed when a log is created.
type LogOptions struct {
	// Async makes messages readable, and commits complete, before their fsync.
	Async bool
	// Transient deletes the log when the store is next opened. It implies Async.
	Transient bool
	// Consumed makes the log a queue: it has one group, and whatever that group
	// settles is deleted.
	Consumed bool
	// MinFilterBytes is the least size of a chunk's Bloom filter.
	MinFilterBytes int
}

// Log is a sequence of messages at offsets that start from 0, have no gaps
// when they are given out, and are never reused. It is safe for concurrent
// use, and costs no goroutine and no file.
type Log struct {
	store    *Store
	id       uint64
	options  LogOptions
	deleted  atomic.Bool
	watchers watchers
	// lost are the offsets that a repair could not recover. They never change.
	lost []Range

	// trimming is held to move front, and guards frontUnsaved.
	trimming     sync.Mutex
	frontUnsaved bool
	// destroyed is set, under Store.writing, once the head has been removed.
	destroyed bool
	// tidy belongs to whoever holds Store.tidying.
	tidy tidyState
	// queuedToTidy saves adding the log to Store.untidy at every append.
	queuedToTidy atomic.Bool

	mu sync.Mutex
	// applied changes only under Store.writing too, so writes read it freely.
	applied head
	// visible is the part of applied that readers may see.
	visible tally
	front   front
	policy  retention.Policy
	groups  map[string]*Group
	// tail caches the bursts from applied.sealed on, or is nil. Its bytes never
	// change, so readers share it.
	tail []byte
}

// tally totals all that has been appended to a log.
type tally struct {
	next   int64 // the next offset, and so the number of messages
	bytes  int64
	newest int64 // the last arrival time, in microseconds
}

// head is the end of a log that appends change.
type head struct {
	tally
	// sealed is the offset below which messages are in chunks. The rest, of
	// tailBytes, are in one key for each burst.
	sealed    int64
	tailBytes int64
	producers int64
}

// front is the end of a log that removal changes.
type front struct {
	// floor is the lowest offset that may be read. It moves at once; storage follows.
	floor int64
	// messages and bytes total what has been removed, holes included.
	messages, bytes int64
	// oldest is the arrival time at floor, or any earlier time.
	oldest int64
	// pruned is the offset below which no chunk is stored.
	pruned int64
	// runsEnd is the offset below which runs of chunks are summarised.
	runsEnd int64
}

// Range is the offsets from First up to, but not including, End.
type Range struct{ First, End int64 }

// messagesBetween counts the offsets from first up to end, but for lost ones.
func (l *Log) messagesBetween(first, end int64) int64 {
	count := max(0, end-first)
	for _, lost := range l.lost {
		count -= max(0, min(end, lost.End)-max(first, lost.First))
	}
	return count
}

// ID identifies the log in its store. It is never reused.
func (l *Log) ID() uint64 { return l.id }

// Options are those that the log was created with.
func (l *Log) Options() LogOptions { return l.options }

// Watch calls wake whenever more of the log can be read, and when it is
// deleted, until stop is called. Wake must not block or call the store.
func (l *Log) Watch(wake func()) (stop func()) { return l.watchers.add(wake) }

// Deleted reports whether the log has been deleted. A watcher may call it.
func (l *Log) Deleted() bool { return l.deleted.Load() }

// End returns the offset that the next message will get. Unlike Stats, it
// counts messages that await their fsync.
func (l *Log) End() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.applied.next
}

// Stats describe what a log holds.
type Stats struct {
	// First is the oldest offset that is retained, and Next the one after the newest.
	First, Next     int64
	Messages, Bytes int64
}

// Stats returns exact figures, after applying retention.
func (l *Log) Stats() (Stats, error) {
	v, err := l.retainedView()
	return v.stats(), err
}

// Newest returns the offset of the last message that may be read, passing over
// any that a repair lost. If there is none, the offset is below the oldest.
func (l *Log) Newest() (int64, error) {
	held, err := l.Stats()
	newest := held.Next - 1
	for _, lost := range slices.Backward(l.lost) {
		if lost.compare(newest) == 0 {
			newest = lost.First - 1
		}
	}
	return newest, err
}

// view is a log's state at one moment.
type view struct {
	front   front
	visible tally
	applied head
	tail    []byte
	policy  retention.Policy
}

func (l *Log) view() view {
	l.mu.Lock()
	defer l.mu.Unlock()
	return view{l.front, l.visible, l.applied, l.tail, l.policy}
}

func (v *view) stats() Stats {
	return Stats{
		First: v.front.floor, Next: v.visible.next,
		Messages: v.visible.next - v.front.messages, Bytes: v.visible.bytes - v.front.bytes,
	}
}

// reveal lets readers see the log up to the tally.
func (l *Log) reveal(upTo tally) {
	l.mu.Lock()
	advanced := upTo.next > l.visible.next
	if advanced {
		l.visible = upTo
	}
	l.mu.Unlock()
	if advanced {
		l.watchers.wake()
		l.markUntidy()
	}
}

func (l *Log) markUntidy() {
	if !l.queuedToTidy.Load() && !l.queuedToTidy.Swap(true) {
		l.store.untidy.add(l)
	}
}

// logChange is a log's new head, and its new tail if that is known.
type logChange struct {
	log  *Log
	head head
	tail []byte
}

// changeLog stores a log's new head. A write changes each log at most once.
func (w *write) changeLog(change logChange) {
	w.saveHead(change.log, change.head, false)
	w.changes = append(w.changes, change)
}

func (c logChange) install() {
	l := c.log
	l.mu.Lock()
	resized := cap(l.tail) != cap(c.tail)
	l.applied, l.tail = c.head, c.tail
	l.mu.Unlock()
	if resized {
		l.store.tails.charge(l, cap(c.tail))
	}
	if l.options.Async {
		l.reveal(c.head.tally)
	}
}

func (w *write) saveHead(l *Log, h head, deleted bool) {
	o := l.options
	w.value = appendNumbers(w.value[:0], flagBits(o.Async, o.Transient, o.Consumed, deleted), int64(o.MinFilterBytes),
		h.next, h.bytes, h.newest, h.sealed, h.tailBytes, h.producers)
	w.set(w.keyOf(kindHead, l.id), w.value)
}

func (l *Log) decodeHead(value []byte) (deleted bool, err error) {
	d, o, h := decoder{data: value}, &l.options, &l.applied
	d.flags(&o.Async, &o.Transient, &o.Consumed, &deleted)
	o.MinFilterBytes = int(d.number())
	d.numbers(&h.next, &h.bytes, &h.newest, &h.sealed, &h.tailBytes, &h.producers)
	return deleted, d.err()
}

func (w *write) saveFront(l *Log, f front) {
	w.value = appendNumbers(w.value[:0], f.floor, f.messages, f.bytes, f.oldest, f.pruned, f.runsEnd)
	for _, lost := range l.lost {
		w.value = appendNumbers(w.value, lost.First, lost.End)
	}
	w.set(w.keyOf(kindFront, l.id), w.value)
}

func (l *Log) decodeFront(value []byte) error {
	d, f := decoder{data: value}, &l.front
	d.numbers(&f.floor, &f.messages, &f.bytes, &f.oldest, &f.pruned, &f.runsEnd)
	for len(d.data) > 0 {
		l.lost = append(l.lost, Range{First: d.number(), End: d.number()})
	}
	return d.err()
}
