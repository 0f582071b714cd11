package memory

import (
	"context"
	"slices"
	"time"

	"github.com/runnel/runnel/amqp/internal/refusal"
)

// Holder is the connection behind an Account. The budget calls it under its
// lock, so neither method may block or use an account.
type Holder interface {
	// Traffic returns the bytes that have moved either way, and whether it is the client's turn to move more.
	Traffic() (bytes int64, clientsTurn bool)
	// Interrupt asks the connection to close. The cause is a *StallError.
	Interrupt(cause error)
}

// Account is one connection's part of a budget. Its methods are safe for
// concurrent use, but only one goroutine at a time may be in Take.
type Account struct {
	State State

	bodies *bodies
	holder Holder

	// The rest is guarded by the lock of bodies.
	held, light int64
	// Of all that it holds, uncommitted is in transactions and unsent awaits the socket.
	uncommitted, unsent int64
	// stalledFor is how long others have waited since its traffic was trafficMark.
	stalledFor  time.Duration
	trafficMark int64
}

// NewAccount returns an account that holds nothing.
func (b *Budget) NewAccount(holder Holder) *Account {
	return &Account{State: State{quota: &b.stateLeases}, bodies: &b.bodies, holder: holder}
}

// TryTake takes the bytes if that needs no waiting and no overdraft.
func (a *Account) TryTake(bytes int64) bool {
	b := a.bodies
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case a.light+bytes <= lightBytes && b.lightUsed+bytes <= b.lightLimit:
		a.light += bytes
		b.lightUsed += bytes
	case len(b.waiting) == 0 && b.used+bytes <= b.limit:
		b.add(a, bytes)
	default:
		return false
	}
	return true
}

// Take waits for the bytes. It fails with the context's cause, or with a refusal
// if the account would hold more than it could ever be given. Call it when TryTake
// has failed, and after handing on all that others could be waiting for.
func (a *Account) Take(ctx context.Context, bytes int64) error {
	b := a.bodies
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.overdrawn == a && b.used+bytes > b.limit+b.overdraft && a.held-a.unsent+bytes > b.overdraft {
		return refusal.Invalid.Errorf("this connection's unfinished messages and transactions exceed the memory limit: finish some first")
	}
	granted := (len(b.waiting) == 0 || b.overdrawn == a) && b.grant(a, bytes)
	if granted {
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

// Give returns bytes that were taken.
func (a *Account) Give(bytes int64) {
	a.change(bytes, func() { a.bodies.release(a, bytes) })
}

// KeepForCommit notes that bytes which were taken now belong to a transaction, until GiveUncommitted.
func (a *Account) KeepForCommit(bytes int64) {
	a.change(bytes, func() { a.uncommitted += bytes })
}

// GiveUncommitted returns bytes that were kept for a commit.
func (a *Account) GiveUncommitted(bytes int64) {
	a.change(bytes, func() {
		a.uncommitted -= bytes
		a.bodies.release(a, bytes)
	})
}

// TakeUnsent counts a copy of a message for the socket, until GiveUnsent. It
// need not wait, since the original is about to go.
func (a *Account) TakeUnsent(bytes int64) {
	a.change(bytes, func() {
		a.unsent += bytes
		a.bodies.add(a, bytes)
	})
}

// GiveUnsent undoes TakeUnsent.
func (a *Account) GiveUnsent(bytes int64) {
	a.change(bytes, func() {
		a.unsent -= bytes
		a.bodies.release(a, bytes)
	})
}

// GiveAll returns whatever the account and its State still hold. It is for a
// connection that has ended without knowing what that is, as after a panic.
func (a *Account) GiveAll() {
	a.State.Give(a.State.bytes)
	a.bodies.mu.Lock()
	defer a.bodies.mu.Unlock()
	a.uncommitted, a.unsent = 0, 0
	a.bodies.release(a, a.held+a.light)
}

// change keeps the lock off the path of messages that hold nothing.
func (a *Account) change(bytes int64, apply func()) {
	if bytes != 0 {
		a.bodies.mu.Lock()
		defer a.bodies.mu.Unlock()
		apply()
	}
}
