package stream

import (
	"bytes"
	"errors"
	"math"
	"sync"

	"github.com/runnel/runnel/stream/internal/commit"
	"github.com/runnel/runnel/stream/internal/engine"
	"github.com/runnel/runnel/stream/internal/format"
)

// delayingJournal commits entries on a goroutine of its own, as a cluster does,
// and only as many as the test allows.
type delayingJournal struct {
	engine   *engine.Engine
	listener commit.Listener
	done     sync.WaitGroup

	mu      sync.Mutex
	changed sync.Cond
	queue   []queuedEntry
	// allowed is how many more entries may be committed.
	allowed int
	stopped bool
	// refusal, if set, is Append's answer.
	refusal   error
	compacted []format.KeyRange
}

type queuedEntry struct {
	number uint64
	repr   []byte
}

func newDelayingJournal(e *engine.Engine) *delayingJournal {
	j := &delayingJournal{engine: e, allowed: math.MaxInt}
	j.changed.L = &j.mu
	return j
}

func (j *delayingJournal) Start(listener commit.Listener) {
	j.listener = listener
	j.done.Go(j.commitAllowed)
}

func (j *delayingJournal) Append(entry commit.Entry) (err error) {
	j.change(func() {
		err = j.refusal
		if err == nil {
			j.queue = append(j.queue, queuedEntry{entry.Number, bytes.Clone(entry.Batch.Repr())})
			j.compacted = append(j.compacted, entry.Compact...)
		}
	})
	return err
}

func (j *delayingJournal) change(change func()) {
	j.mu.Lock()
	defer j.mu.Unlock()
	change()
	j.changed.Broadcast()
}

func (j *delayingJournal) waitUntil(condition func() bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for !condition() {
		j.changed.Wait()
	}
}

func (j *delayingJournal) commitAllowed() {
	for {
		var next queuedEntry
		j.waitUntil(func() bool {
			if !j.stopped && j.allowed > 0 && len(j.queue) > 0 {
				next = j.queue[0]
			}
			return j.stopped || next.repr != nil
		})
		if next.repr == nil {
			return
		}
		b := j.engine.NewBatch()
		b.Adopt(next.repr)
		if err := j.engine.Apply(b); err != nil {
			panic(err)
		}
		j.listener.Applied(next.number)
		j.listener.Durable(next.number)
		j.change(func() { j.queue, j.allowed = j.queue[1:], j.allowed-1 })
	}
}

// hold commits all that is queued, and nothing after that.
func (j *delayingJournal) hold() {
	j.waitUntil(func() bool {
		if len(j.queue) == 0 {
			j.allowed = 0
		}
		return len(j.queue) == 0
	})
}

// step commits up to that many of the entries that are held.
func (j *delayingJournal) step(count int) {
	j.change(func() { j.allowed = min(count, len(j.queue)) })
	j.waitUntil(func() bool { return j.allowed == 0 })
}

func (j *delayingJournal) resume() { j.change(func() { j.allowed = math.MaxInt }) }

func (j *delayingJournal) stop() {
	j.change(func() { j.stopped = true })
	j.done.Wait()
}

var errDeposed = errors.New("deposed")

// abandon drops the entries that are held.
func (j *delayingJournal) abandon() {
	j.stop()
	j.listener.Abandon(errDeposed)
}

// attach gives the fixture a new store on the engine.
func (f *fixture) attach(e *engine.Engine) {
	f.t.Helper()
	f.delays = newDelayingJournal(e)
	var err error
	f.Store, err = Attach(e, f.delays, f.options)
	check(f.t, err)
}

// submit commits the batch and does not wait.
func (f *fixture) submit(b *Batch) Ticket {
	f.t.Helper()
	ticket, err := f.Commit(b)
	check(f.t, err)
	return ticket
}

func (f *fixture) submitEntry(log *Log, entry *Entry) Ticket {
	f.t.Helper()
	var b Batch
	b.Append(log, entry)
	return f.submit(&b)
}
