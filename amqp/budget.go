package amqp

import (
	"context"
	"slices"
	"sync"
	"time"
)

const (
	// lightBytes is how much a connection may hold without queueing behind large bodies.
	lightBytes = 512 << 10

	// While others wait, a client that holds more must send or read progressBytes
	// within stallTime, or within idleTransactionTime if it holds only transactions.
	progressBytes       = 128 << 10
	stallTime           = 10 * time.Second
	idleTransactionTime = 30 * time.Second
	reviewInterval      = time.Second
)

// budget grants bytes in order of asking. Connections that each hold some and
// want more would wait for each other in a ring, so one at a time may overdraw.
// That one never waits, and a client that sits on its bytes is closed, so the line always moves.
type budget struct {
	limit, overdraft int64
	// lightLimit is apart from the limit, for the first lightBytes of each account.
	lightLimit int64

	mu              sync.Mutex
	used, lightUsed int64
	holders         map[*account]struct{}
	overdrawn       *account
	waiting         []*request
}

type request struct {
	account *account
	bytes   int64
	granted chan struct{}
}

// holder is the connection behind an account. The budget calls it under its lock.
type holder interface {
	// traffic returns the bytes that have moved either way, and whether it is the client's turn to move more.
	traffic() (bytes int64, clientsTurn bool)
	interrupt(cause error)
}

// account is one connection's part of a budget, guarded by the budget's lock.
type account struct {
	budget      *budget
	holder      holder
	held, light int64
	// Of all that it holds, uncommitted is in transactions and unsent awaits the socket.
	uncommitted, unsent int64
	// stalledFor is how long others have waited since its traffic was trafficMark.
	stalledFor  time.Duration
	trafficMark int64
}

func (b *budget) inUse() int64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.used + b.lightUsed
}

// tryTake takes the bytes if that needs no waiting and no overdraft.
func (a *account) tryTake(bytes int64) bool {
	b := a.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	if a.light+bytes <= lightBytes && b.lightUsed+bytes <= b.lightLimit {
		a.light, b.lightUsed = a.light+bytes, b.lightUsed+bytes
		return true
	}
	return len(b.waiting) == 0 && b.used+bytes <= b.limit && b.grant(a, bytes)
}

// take waits for the bytes.
func (a *account) take(ctx context.Context, bytes int64) error {
	b := a.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.overdrawn == a && b.used+bytes > b.limit+b.overdraft && a.held-a.unsent+bytes > b.overdraft {
		return preconditionFailed.errorf("this connection's unfinished messages and transactions exceed the memory limit: finish some first")
	}
	if (len(b.waiting) == 0 || b.overdrawn == a) && b.grant(a, bytes) {
		return nil
	}
	r := &request{a, bytes, make(chan struct{})}
	b.waiting = append(b.waiting, r)
	reviews := time.NewTicker(reviewInterval)
	defer reviews.Stop()
	for {
		b.mu.Unlock()
		select {
		case <-r.granted:
		case <-ctx.Done():
		case <-reviews.C:
		}
		b.mu.Lock()
		switch index := slices.Index(b.waiting, r); {
		case index < 0:
			return nil
		case ctx.Err() != nil:
			b.waiting = slices.Delete(b.waiting, index, index+1)
			b.grantWaiting()
			return context.Cause(ctx)
		case index == 0:
			b.review()
		}
	}
}

func (b *budget) grant(a *account, bytes int64) bool {
	if b.used+bytes > b.limit && b.overdrawn != a {
		if b.overdrawn != nil || b.used > b.limit {
			return false
		}
		b.overdrawn = a
	}
	b.add(a, bytes)
	return true
}

func (b *budget) add(a *account, bytes int64) {
	if a.held == 0 {
		b.holders[a], a.stalledFor = struct{}{}, 0
	}
	b.used, a.held = b.used+bytes, a.held+bytes
}

func (b *budget) grantWaiting() {
	for len(b.waiting) > 0 && b.grant(b.waiting[0].account, b.waiting[0].bytes) {
		close(b.waiting[0].granted)
		b.waiting[0], b.waiting = nil, b.waiting[1:]
	}
}

// review closes the connections whose clients keep the line from moving.
func (b *budget) review() {
	for a := range b.holders {
		traffic, clientsTurn := a.holder.traffic()
		if !clientsTurn && a.unsent == 0 || traffic-a.trafficMark >= progressBytes {
			a.stalledFor, a.trafficMark = 0, traffic
			continue
		}
		a.stalledFor += reviewInterval
		switch {
		case a.stalledFor < stallTime:
		case a.unsent > 0:
			a.holder.interrupt(resourceError.errorf("returns or replies were left unread for %v while publishers waited for their memory", stallTime))
		case a.held+a.light > a.uncommitted:
			a.holder.interrupt(resourceError.errorf("a message was left half sent for %v while other publishers waited for its memory", stallTime))
		case a.stalledFor >= idleTransactionTime:
			a.holder.interrupt(resourceError.errorf("a transaction was left open for %v while other publishers waited for its memory: commit sooner", idleTransactionTime))
		}
	}
}

// give returns bytes that were taken.
func (a *account) give(bytes int64) { a.change(bytes, func() { a.release(bytes) }) }

// keepForCommit notes that bytes which were taken now belong to a transaction, until giveUncommitted.
func (a *account) keepForCommit(bytes int64) { a.change(bytes, func() { a.uncommitted += bytes }) }

func (a *account) giveUncommitted(bytes int64) {
	a.change(bytes, func() {
		a.uncommitted -= bytes
		a.release(bytes)
	})
}

// takeUnsent counts a copy of a message for the socket, until giveUnsent. It
// need not wait, since the original is about to go.
func (a *account) takeUnsent(bytes int64) {
	a.change(bytes, func() {
		a.unsent += bytes
		a.budget.add(a, bytes)
	})
}

func (a *account) giveUnsent(bytes int64) {
	a.change(bytes, func() {
		a.unsent -= bytes
		a.release(bytes)
	})
}

// giveAll is for a connection that has lost track of what it holds.
func (a *account) giveAll() {
	a.budget.mu.Lock()
	defer a.budget.mu.Unlock()
	a.uncommitted, a.unsent = 0, 0
	a.release(a.held + a.light)
}

// change keeps the lock off the path of messages that hold nothing.
func (a *account) change(bytes int64, apply func()) {
	if bytes != 0 {
		a.budget.mu.Lock()
		defer a.budget.mu.Unlock()
		apply()
	}
}

func (a *account) release(bytes int64) {
	b, heavy := a.budget, min(bytes, a.held)
	b.used, a.held = b.used-heavy, a.held-heavy
	b.lightUsed, a.light = b.lightUsed-(bytes-heavy), a.light-(bytes-heavy)
	if a.held == 0 {
		delete(b.holders, a)
	}
	if b.used <= b.limit || b.overdrawn == a && a.held == 0 {
		b.overdrawn = nil
	}
	b.grantWaiting()
}
