package stream

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/runnel/runnel/stream/internal/format"
	"github.com/runnel/runnel/stream/internal/watch"
)

const (
	// maxInFlightBytes bounds the writes that are evaluated and not yet applied,
	// but for a larger one that is alone. It covers 100 ms at the rate of a fast disk.
	maxInFlightBytes = 64 << 20
	// inFlightOverheadBytes is what each write counts for beside its batch.
	inFlightOverheadBytes = 512
	// maxSpareWrites is how many applied writes are kept for their memory.
	maxSpareWrites = 16
)

// pipeline follows writes from their evaluation on. Its three watermarks are
// commit numbers, with synced ≤ applied ≤ evaluated. A local journal applies a
// write before the next is evaluated; with any other, many are in flight.
//
// The journal's calls take no lock that a write holds, so a write, a group or a
// job may wait for the pipeline under its own locks. A reader may not.
type pipeline struct {
	evaluated, applied, synced atomic.Uint64

	mu sync.Mutex
	// progress is signalled when applied moves, and when the pipeline ends.
	progress      sync.Cond
	inFlight      []*evaluatedWrite // in order
	inFlightBytes int
	spare         []*evaluatedWrite
	invisible     []pendingVisibility // in order
	waiters       []waiter
	// ended is why no more writes will be synced.
	ended error
}

// evaluatedWrite is what a write changes in memory once it is applied.
type evaluatedWrite struct {
	commit    uint64
	bytes     int
	scheduled int64
	changes   []logChange
	effects   []func()
}

// pendingVisibility is appended messages that readers may see once a commit is synced.
type pendingVisibility struct {
	commit uint64
	log    *Log
	tally  format.Tally
	keys   *watch.Keys
}

// waiter has one of its two functions. Only done is told of a failure.
type waiter struct {
	ticket Ticket
	wake   func()
	done   func(error)
}

func (w waiter) finish(err error) {
	if w.done != nil {
		w.done(err)
	} else if err == nil {
		w.wake()
	}
}

// admit puts a write in flight once there is room, and takes over its changes.
func (p *pipeline) admit(w *write) error {
	bytes := w.batch.Len() + inFlightOverheadBytes
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.ended == nil && len(p.inFlight) > 0 && p.inFlightBytes+bytes > maxInFlightBytes {
		p.progress.Wait()
	}
	if p.ended != nil {
		return p.ended
	}
	e := p.takeSpare()
	e.commit, e.bytes, e.scheduled = w.counters.Commit, bytes, w.counters.Scheduled
	e.changes, w.changes = w.changes, e.changes
	e.effects, w.appliedEffects = w.appliedEffects, e.effects
	if w.store.replicated() {
		for index := range e.changes {
			e.changes[index].pin()
		}
	}
	p.inFlight = append(p.inFlight, e)
	p.inFlightBytes += bytes
	p.evaluated.Store(e.commit)
	return nil
}

func (p *pipeline) takeSpare() *evaluatedWrite {
	last := len(p.spare) - 1
	if last < 0 {
		return new(evaluatedWrite)
	}
	e := p.spare[last]
	p.spare = p.spare[:last]
	return e
}

// retire forgets a write that has been applied.
func (p *pipeline) retire(e *evaluatedWrite) {
	p.inFlightBytes -= e.bytes
	clear(e.changes)
	clear(e.effects)
	e.changes, e.effects = e.changes[:0], e.effects[:0]
	if len(p.spare) < maxSpareWrites {
		p.spare = append(p.spare, e)
	}
}

// await adds a waiter, or finishes it if its outcome is known.
func (p *pipeline) await(w waiter) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case uint64(w.ticket) <= p.synced.Load():
		w.finish(nil)
	case p.ended != nil:
		w.finish(p.ended)
	default:
		p.waiters = append(p.waiters, w)
	}
}

// end gives up every write that is not synced, and returns the first reason for that.
func (p *pipeline) end(cause error) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ended != nil {
		return p.ended
	}
	p.ended = ErrClosed
	if cause != nil {
		p.ended = fmt.Errorf("%w: %w", ErrClosed, cause)
	}
	for _, w := range p.waiters {
		w.finish(p.ended)
	}
	p.inFlight, p.invisible, p.waiters = nil, nil, nil
	p.progress.Broadcast()
	return p.ended
}

func (p *pipeline) hasEnded() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.ended != nil
}

// awaitApplied returns once every write that was evaluated before the call is in
// the engine. Whoever reads the engine for the outcome of a write calls it first,
// and not between beginRead and endRead.
func (s *Store) awaitApplied() error {
	if !s.replicated() {
		return nil
	}
	p := &s.pipeline
	target := p.evaluated.Load()
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.applied.Load() < target {
		if p.ended != nil {
			return p.ended
		}
		p.progress.Wait()
	}
	return nil
}

// listener is a store as a commit.Listener, whose methods are not for embedders.
type listener struct{ store *Store }

// Applied makes memory agree with what is now in the engine.
func (l listener) Applied(number uint64) {
	s, p := l.store, &l.store.pipeline
	p.mu.Lock()
	defer p.mu.Unlock()
	count := 0
	for ; count < len(p.inFlight) && p.inFlight[count].commit <= number; count++ {
		e := p.inFlight[count]
		for index := range e.changes {
			change := &e.changes[index]
			change.install()
			if change.log.options.Async && !s.replicated() {
				change.log.makeVisible(change.head.Tally, change.keys)
			} else {
				p.invisible = append(p.invisible, pendingVisibility{e.commit, change.log, change.head.Tally, change.keys})
			}
		}
		s.activity.scheduled.Store(e.scheduled)
		for _, effect := range e.effects {
			effect()
		}
		p.applied.Store(e.commit)
		p.retire(e)
	}
	p.inFlight = slices.Delete(p.inFlight, 0, count)
	p.progress.Broadcast()
}

// Durable makes messages readable before anyone hears of the sync, so whatever
// is confirmed can be read.
func (l listener) Durable(number uint64) {
	p := &l.store.pipeline
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ended != nil || number <= p.synced.Load() {
		return
	}
	count := 0
	for ; count < len(p.invisible) && p.invisible[count].commit <= number; count++ {
		pending := &p.invisible[count]
		pending.log.makeVisible(pending.tally, pending.keys)
	}
	p.invisible = slices.Delete(p.invisible, 0, count)
	p.synced.Store(number)
	p.waiters = slices.DeleteFunc(p.waiters, func(w waiter) bool {
		due := uint64(w.ticket) <= number
		if due {
			w.finish(nil)
		}
		return due
	})
}

// Abandon ends the pipeline first, which frees whoever waits for it under a lock.
func (l listener) Abandon(cause error) {
	s := l.store
	_ = s.pipeline.end(cause)
	s.refuseWrites()
	s.stopBackground()
	s.refuseReads()
}
