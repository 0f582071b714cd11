package amqp

import "sync/atomic"

const (
	// readShareBytes is what a fast publisher holds: a large read buffer, and the batch made from it.
	readShareBytes = 2 << 20
	// quotaShare is the fraction of the limit for fast reading, and again for fast writing.
	quotaShare = 8
)

// memory divides the memory limit. Large socket buffers only make a connection
// faster, so one that finds none left goes on with small ones. Bodies and
// transactions cannot do without, so they wait.
type memory struct {
	reading, writing quota
	bodies           budget
	// state is for channels, consumers and unacked deliveries. Waiting would not
	// free those, so they have a limit of their own, past which they are refused.
	state quota
}

func newMemory(options Options) *memory {
	share := options.MemoryLimit / quotaShare
	m := &memory{}
	m.reading.limit, m.writing.limit = max(1, share/readShareBytes), max(1, share/writeBufferBytes)
	m.state.limit = options.MemoryLimit / leaseBytes
	b := &m.bodies
	b.lightLimit, b.overdraft = share/2, maxTransactionBytes+options.MaxMessageBytes
	// The overdraft is part of the limit, unless that is too small to hold it.
	b.limit = max(share, options.MemoryLimit-2*share-b.lightLimit-b.overdraft)
	b.holders = map[*account]struct{}{}
	return m
}

// inUse is the bytes of buffers that count against the limit.
func (m *memory) inUse() int64 {
	return m.bodies.inUse() + m.reading.used.Load()*readShareBytes + m.writing.used.Load()*writeBufferBytes
}

// quota counts things of one size.
type quota struct {
	limit int64
	used  atomic.Int64
}

func (q *quota) take() bool {
	if q.used.Add(1) > q.limit {
		q.give()
		return false
	}
	return true
}

func (q *quota) give() { q.used.Add(-1) }
