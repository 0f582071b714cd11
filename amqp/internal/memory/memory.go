// Package memory is the server's one accounting of the memory that clients make
// it hold, whatever protocol they speak. A [Budget] divides the memory limit,
// and each connection has an [Account] with it. What happens when a part runs
// out depends on what it is for:
//
//   - Large socket buffers only make a connection faster, so one that finds none
//     left goes on with small ones.
//   - Unfinished messages and transactions cannot do without memory, so they wait
//     for it, in order of asking and never for each other in a ring.
//   - Waiting would not free channels, consumers and unacked deliveries, so their
//     [State] has a limit of its own, past which they are refused.
//   - [Definitions] outlive connections, so each vhost has a fixed limit for them.
//   - Direct [Replies] wait on a client other than their sender, so past a fixed limit they are refused.
//
// The budget's lock is the last in any order: it calls nothing but a [Holder].
package memory

import (
	"sync"
	"sync/atomic"
)

const (
	// ReadShareBytes is what a fast publisher holds: a large read buffer, and the batch made from it.
	ReadShareBytes = 3 << 20
	// WriteBufferBytes carries hundreds of small deliveries in one system call.
	WriteBufferBytes = 128 << 10
	// MaxTransactionBytes is the most that one uncommitted transaction may hold.
	MaxTransactionBytes = 64 << 20
	// bufferShare is the fraction of the limit for fast reading, and again for fast writing.
	bufferShare = 8
)

// Limits size a Budget.
type Limits struct {
	// TotalBytes bounds all buffers together. State may take as much again.
	TotalBytes int64
	// MessageBytes is the largest body, for which there is room however small the total is.
	MessageBytes int64
}

// Budget divides the memory limit among connections. It is safe for concurrent use.
type Budget struct {
	readShares, writeBuffers, stateLeases quota
	bodies                                bodies
}

// NewBudget returns a budget of which nothing is in use.
func NewBudget(limits Limits) *Budget {
	share := limits.TotalBytes / bufferShare
	b := &Budget{}
	b.readShares.limit = max(1, share/ReadShareBytes)
	b.writeBuffers.limit = max(1, share/WriteBufferBytes)
	b.stateLeases.limit = limits.TotalBytes / leaseBytes
	b.bodies.lightLimit = share / 2
	b.bodies.overdraft = MaxTransactionBytes + limits.MessageBytes
	// The overdraft is part of the limit, unless that is too small to hold it.
	b.bodies.limit = max(share, limits.TotalBytes-2*share-b.bodies.lightLimit-b.bodies.overdraft)
	b.bodies.holders = map[*Account]struct{}{}
	return b
}

// Use is what a budget counts at one moment.
type Use struct {
	// Buffers is all the bytes that count against the limit, and Bodies the part that publishers wait for.
	Buffers, Bodies int64
	// State is the bytes of every State beyond what each has for free.
	State int64
	// Waiting is the number of accounts that wait for memory.
	Waiting int
}

// Use returns what is in use.
func (b *Budget) Use() Use {
	b.bodies.mu.Lock()
	defer b.bodies.mu.Unlock()
	bodies := b.bodies.used + b.bodies.lightUsed
	return Use{
		Buffers: bodies + b.readShares.used.Load()*ReadShareBytes + b.writeBuffers.used.Load()*WriteBufferBytes,
		Bodies:  bodies,
		State:   b.stateLeases.used.Load() * leaseBytes,
		Waiting: len(b.bodies.waiting),
	}
}

// TakeReadShare reports whether the caller may hold ReadShareBytes. GiveReadShare must follow true.
func (b *Budget) TakeReadShare() bool { return b.readShares.take() }

// GiveReadShare undoes TakeReadShare.
func (b *Budget) GiveReadShare() { b.readShares.give() }

// WriteBuffer is a large buffer in which to gather deliveries.
type WriteBuffer [WriteBufferBytes]byte

var writeBuffers = sync.Pool{New: func() any { return new(WriteBuffer) }}

// TakeWriteBuffer lends a buffer until GiveWriteBuffer, or returns nil if all are lent.
func (b *Budget) TakeWriteBuffer() *WriteBuffer {
	if !b.writeBuffers.take() {
		return nil
	}
	return writeBuffers.Get().(*WriteBuffer)
}

// GiveWriteBuffer ends a loan. The caller must keep no part of the buffer.
func (b *Budget) GiveWriteBuffer(buffer *WriteBuffer) {
	writeBuffers.Put(buffer)
	b.writeBuffers.give()
}

// quota counts things of one size.
type quota struct {
	limit int64
	used  atomic.Int64
}

func (q *quota) take() bool {
	used := q.used.Add(1)
	if used > q.limit {
		q.give()
		return false
	}
	return true
}

func (q *quota) give() { q.used.Add(-1) }
