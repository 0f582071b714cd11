package stream

import (
	"sync"
	"sync/atomic"

	"github.com/runnel/runnel/retention"
	"github.com/runnel/runnel/stream/internal/format"
	"github.com/runnel/runnel/stream/internal/watch"
)

// LogOptions are fixed when a log is created.
type LogOptions struct {
	// Async makes messages readable, and commits complete, before their fsync.
	// In a cluster it does neither.
	Async bool
	// Transient deletes the log when the store is next opened. It implies Async.
	Transient bool
	// Consumed makes the log a queue: it has one group, and whatever that group
	// settles is deleted.
	Consumed bool
	// MinFilterBytes is the least size of a chunk's Bloom filter.
	MinFilterBytes int
}

// Log is a sequence of messages at offsets that start from 0 and are never
// reused. An offset whose message was removed, or that was skipped, is a hole,
// which readers pass over. A Log is safe for concurrent use, and costs no goroutine and no file.
type Log struct {
	store    *Store
	id       uint64
	options  LogOptions
	watchers watch.Index
	// dedupeWindow is a time.Duration, or zero for none.
	dedupeWindow atomic.Int64

	// trimming is held to move front, and guards frontUnsaved. A log with that set is in Store.untidy.
	trimming     sync.Mutex
	frontUnsaved bool
	// deleting is set, under Store.writing, once the deletion is evaluated. Deleted
	// follows when it is applied.
	deleting bool
	// uncommitted is cleared, under Store.writing, once the creation is evaluated.
	uncommitted bool
	// destroyed is set, under Store.writing, once the head has been removed.
	destroyed bool
	deleted   atomic.Bool
	// tidy belongs to whoever holds Store.tidying.
	tidy tidyState
	// queuedToTidy saves adding the log to Store.untidy at every append.
	queuedToTidy atomic.Bool
	// expiryPlace is the log's place in Store.expiries, from 1, or 0. That guards it.
	expiryPlace int32
	// placements counts the times that a group was made, moved or deleted.
	placements atomic.Int64

	mu sync.Mutex
	// inFlight is the last change that is evaluated and not yet applied, or nil.
	inFlight *logChange
	// applied is the head that the engine has.
	applied format.Head
	// visible is the part of applied that readers may see.
	visible format.Tally
	front   format.Front
	policy  retention.Policy
	groups  map[string]*Group
	share   share
	// settledBelow is an offset below which the policy UntilSettled removes everything.
	settledBelow int64
	// floorAtMessage is set if the floor is known not to be at a hole.
	floorAtMessage bool
	// removals counts the commits that have made holes since the store was opened.
	removals int64
	// tail caches the bursts from applied.Sealed on, or is nil. Its bytes never
	// change, so readers share it.
	tail []byte
}

// Range is the offsets from First up to, but not including, End.
type Range struct{ First, End int64 }

// ID identifies the log in its store. It is never reused.
func (l *Log) ID() uint64 { return l.id }

// Options are those that the log was created with.
func (l *Log) Options() LogOptions { return l.options }

// Watch calls wake whenever more of the log can be read, and when it is
// deleted, until stop is called. Wake must not block or call the store.
func (l *Log) Watch(wake func()) (stop func()) { return l.watchers.Add(wake) }

// Deleted reports whether the log has been deleted. A watcher may call it.
func (l *Log) Deleted() bool { return l.deleted.Load() }

// End returns the offset that the next message will get. Unlike Stats, it
// counts messages that await their fsync.
func (l *Log) End() int64 { return l.latest().head.Next }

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

// Appended totals the messages that the log has ever shown, as in GroupStats. It reads nothing, and so cannot fail.
func (l *Log) Appended() (messages, bytes int64) {
	visible := l.view().visible
	return visible.Messages(), visible.Bytes
}

// view is a log's state at one moment.
type view struct {
	front          format.Front
	visible        format.Tally
	applied        format.Head
	tail           []byte
	policy         retention.Policy
	settledBelow   int64
	floorAtMessage bool
	removals       int64
}

func (l *Log) view() view {
	l.mu.Lock()
	defer l.mu.Unlock()
	return view{l.front, l.visible, l.applied, l.tail, l.policy, l.settledBelow, l.floorAtMessage, l.removals}
}

func (v *view) stats() Stats {
	return Stats{
		First: v.front.Floor, Next: v.visible.Next,
		Messages: v.visible.Messages() - v.front.Messages, Bytes: v.visible.Bytes - v.front.Bytes,
	}
}

// latest returns the log's head and tail as the last write left them.
// They stay the latest for as long as the caller holds Store.writing.
func (l *Log) latest() logChange {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.inFlight != nil {
		return logChange{log: l, head: l.inFlight.head, tail: l.inFlight.tail}
	}
	return logChange{log: l, head: l.applied, tail: l.tail}
}

// makeVisible lets readers see the log up to the tally. Keys are those of all the new messages, or nil.
func (l *Log) makeVisible(upTo format.Tally, keys *watch.Keys) {
	l.mu.Lock()
	first := l.visible.Next
	advanced := upTo.Next > first
	if advanced {
		l.visible = upTo
	}
	l.mu.Unlock()
	if advanced {
		l.watchers.Announce(first, upTo.Next, keys)
		l.markUntidy()
	}
}

func (l *Log) markUntidy() {
	if !l.queuedToTidy.Load() && !l.queuedToTidy.Swap(true) {
		l.store.untidy.add(l)
	}
}

// logChange is a log's new head, and what memory has of its new tail.
type logChange struct {
	log  *Log
	head format.Head
	// tail is the last bursts of the tail. The engine has any that come before.
	tail []byte
	// keys, unless nil, cover every message that the change adds.
	keys *watch.Keys
}

func (c *logChange) hasWholeTail() bool { return int64(len(c.tail)) == c.head.TailBytes }

// changeLog stores a log's new head. A write changes each log at most once.
func (w *write) changeLog(change logChange) {
	w.saveHead(change.log, change.head, false)
	w.changes = append(w.changes, change)
}

// pin makes later writes build on a change that is not applied yet.
func (c *logChange) pin() {
	c.log.mu.Lock()
	defer c.log.mu.Unlock()
	c.log.inFlight = c
}

// install points readers at a change that has been applied.
func (c *logChange) install() {
	l := c.log
	var tail []byte
	if c.hasWholeTail() {
		tail = c.tail
	}
	l.mu.Lock()
	resized := cap(l.tail) != cap(tail)
	l.applied, l.tail = c.head, tail
	if l.inFlight == c {
		l.inFlight = nil
	}
	l.mu.Unlock()
	if resized {
		l.store.tails.charge(l, cap(tail))
	}
}

func (w *write) saveHead(l *Log, h format.Head, deleted bool) {
	record := format.HeadRecord{Head: h, Options: format.LogOptions(l.options), Deleted: deleted}
	w.value = record.Append(w.value[:0])
	w.set(w.keyOf(format.KindHead, l.id), w.value)
}

func (l *Log) decodeHead(value []byte) (deleted bool, err error) {
	var record format.HeadRecord
	err = record.Decode(value)
	l.options, l.applied = LogOptions(record.Options), record.Head
	return record.Deleted, err
}

func (w *write) saveFront(l *Log, f format.Front) {
	w.value = f.Append(w.value[:0])
	w.set(w.keyOf(format.KindFront, l.id), w.value)
}
