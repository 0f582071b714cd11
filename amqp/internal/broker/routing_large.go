package broker

import (
	"sync/atomic"
	"time"

	"github.com/runnel/runnel/stream"
)

const (
	// largeCommitBytes is well above any batch of small messages. A commit of that size keeps others waiting for milliseconds.
	largeCommitBytes = 4 * maxBatchBytes
	// maxLargeRest bounds the rest after a large commit that met a stalled disk.
	maxLargeRest = 500 * time.Millisecond
)

// largeCommits makes publishers of large bodies take turns. All commits share one
// write-ahead log, so a small one waits for every large one that is ahead of it.
// With turns that is one at most. And while there are small ones, each turn is
// followed by a rest as long as itself, so most of them wait for none.
type largeCommits struct {
	// turn holds, while it is free, the time at which the rest ends.
	turn chan time.Time
	// contended is set by a small commit, and cleared at the end of each turn.
	contended atomic.Bool
}

func (l *largeCommits) init() {
	l.turn = make(chan time.Time, 1)
	l.turn <- time.Time{}
}

// commitInTurn spares the server's own moves the wait, since they hold locks.
func (p *Publisher) commitInTurn() (stream.Ticket, error) {
	b := p.vhost.broker
	if p.session == nil {
		return b.store.Commit(&p.batch)
	}
	return b.large.commit(b.store, &p.batch)
}

// commit is Store.Commit. The turn of a large batch lasts until that is on disk, which the caller need not wait for.
func (l *largeCommits) commit(store *stream.Store, batch *stream.Batch) (stream.Ticket, error) {
	if batch.Bytes() < largeCommitBytes {
		if batch.Bytes() > 0 && !l.contended.Load() {
			l.contended.Store(true)
		}
		return store.Commit(batch)
	}
	time.Sleep(time.Until(<-l.turn))
	began := time.Now()
	var ticket stream.Ticket
	defer func() { store.Notify(ticket, func(error) { l.endTurn(began) }) }()
	ticket, err := store.Commit(batch)
	return ticket, err
}

func (l *largeCommits) endTurn(began time.Time) {
	restEnds := time.Now()
	contended := l.contended.Swap(false)
	if contended {
		restEnds = restEnds.Add(min(restEnds.Sub(began), maxLargeRest))
	}
	l.turn <- restEnds
}
