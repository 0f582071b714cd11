package memory

import (
	"fmt"
	"sync"
	"time"
)

const (
	// lightBytes is how much an account may hold without queueing behind large bodies.
	lightBytes = 512 << 10

	// ProgressBytes is how much a client that holds more must send or read while others
	// wait: within stallTime, or within idleTransactionTime if it holds only transactions.
	ProgressBytes       = 128 << 10
	stallTime           = 10 * time.Second
	idleTransactionTime = 30 * time.Second
	reviewInterval      = time.Second
)

// StallError is why a Holder is interrupted: its client sat on memory that others waited for.
type StallError struct{ reason string }

func (e *StallError) Error() string { return e.reason }

func stalled(format string, patience time.Duration) error {
	return &StallError{fmt.Sprintf(format, patience)}
}

// bodies grants the bytes of unfinished messages and transactions in order of
// asking. Accounts that each hold some and want more would wait for each other
// in a ring, so one at a time may overdraw. That one never waits, and a client
// that sits on its bytes is closed, so the line always moves.
type bodies struct {
	limit, overdraft int64
	// lightLimit is apart from the limit, for the first lightBytes of each account.
	lightLimit int64

	mu              sync.Mutex
	used, lightUsed int64
	holders         map[*Account]struct{}
	overdrawn       *Account
	waiting         []*request
}

type request struct {
	account *Account
	bytes   int64
	granted chan struct{}
}

// grant gives an account the bytes, if they are there or it can overdraw.
func (b *bodies) grant(a *Account, bytes int64) bool {
	if b.used+bytes > b.limit && b.overdrawn != a {
		if b.overdrawn != nil || b.used > b.limit {
			return false
		}
		b.overdrawn = a
	}
	b.add(a, bytes)
	return true
}

func (b *bodies) add(a *Account, bytes int64) {
	if a.held == 0 {
		b.holders[a] = struct{}{}
		a.stalledFor = 0
	}
	b.used += bytes
	a.held += bytes
}

func (b *bodies) release(a *Account, bytes int64) {
	heavy := min(bytes, a.held)
	b.used -= heavy
	a.held -= heavy
	b.lightUsed -= bytes - heavy
	a.light -= bytes - heavy
	if a.held == 0 {
		delete(b.holders, a)
	}
	if b.used <= b.limit || b.overdrawn == a && a.held == 0 {
		b.overdrawn = nil
	}
	b.grantWaiting()
}

func (b *bodies) grantWaiting() {
	for len(b.waiting) > 0 {
		first := b.waiting[0]
		granted := b.grant(first.account, first.bytes)
		if !granted {
			return
		}
		close(first.granted)
		b.waiting[0] = nil
		b.waiting = b.waiting[1:]
	}
}

// review closes the connections whose clients keep the line from moving. It
// counts reviews and reads no clock, so a pause of the server is held against nobody.
func (b *bodies) review() {
	for a := range b.holders {
		traffic, clientsTurn := a.holder.Traffic()
		if !clientsTurn && a.unsent == 0 || traffic-a.trafficMark >= ProgressBytes {
			a.stalledFor, a.trafficMark = 0, traffic
			continue
		}
		a.stalledFor += reviewInterval
		switch {
		case a.stalledFor < stallTime:
		case a.unsent > 0:
			a.holder.Interrupt(stalled("returns or replies were left unread for %v while publishers waited for their memory", stallTime))
		case a.held+a.light > a.uncommitted:
			a.holder.Interrupt(stalled("a message was left half sent for %v while other publishers waited for its memory", stallTime))
		case a.stalledFor >= idleTransactionTime:
			a.holder.Interrupt(stalled("a transaction was left open for %v while other publishers waited for its memory: commit sooner", idleTransactionTime))
		}
	}
}
