package broker

import (
	"context"
	"math"
	"sync"

	"golang.org/x/sync/semaphore"
)

// jobLock is a sync.RWMutex for work that may wait for a commit while it holds it, as an
// erasure does. In a cluster that wait can last until an election, which in a simulation would
// never come: the clock of testing/synctest stands still while anyone waits for a mutex.
type jobLock struct {
	made   sync.Once
	shares *semaphore.Weighted
}

// allShares is more than there can be readers.
const allShares = math.MaxInt64

func (l *jobLock) take(shares int64) {
	l.made.Do(func() { l.shares = semaphore.NewWeighted(allShares) })
	_ = l.shares.Acquire(context.Background(), shares) // only its context could fail it
}

func (l *jobLock) Lock()    { l.take(allShares) }
func (l *jobLock) Unlock()  { l.shares.Release(allShares) }
func (l *jobLock) RLock()   { l.take(1) }
func (l *jobLock) RUnlock() { l.shares.Release(1) }
