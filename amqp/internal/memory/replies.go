package memory

import "sync/atomic"

const (
	// A reply is refused while this much already waits for its receiver, or for all receivers together.
	maxOwnReplyBytes = 16 << 20
	maxAllReplyBytes = 64 << 20
	// freeReplyBytes may wait for a receiver whatever waits for the others.
	freeReplyBytes = 4 << 10
	// replyOverheadBytes is what a waiting reply costs beyond its bytes.
	replyOverheadBytes = 256
)

// Replies counts the direct replies that wait for their receivers, and are never
// stored. It is safe for concurrent use, and its zero value counts nothing.
type Replies struct{ bytes atomic.Int64 }

// ReplyShare is one receiver's part of Replies. Whatever guards the waiting replies guards it.
type ReplyShare struct {
	all   *Replies
	bytes int64
}

// NewShare returns a share that holds nothing.
func (r *Replies) NewShare() ReplyShare { return ReplyShare{all: r} }

// Take counts a reply of that size, unless too much waits already.
func (s *ReplyShare) Take(size int64) bool {
	cost := size + replyOverheadBytes
	if s.bytes >= maxOwnReplyBytes || s.all.bytes.Load() >= maxAllReplyBytes && s.bytes+cost > freeReplyBytes {
		return false
	}
	s.add(cost)
	return true
}

// Give undoes a Take of that size.
func (s *ReplyShare) Give(size int64) { s.add(-size - replyOverheadBytes) }

// GiveAll undoes every Take.
func (s *ReplyShare) GiveAll() { s.add(-s.bytes) }

func (s *ReplyShare) add(cost int64) {
	s.bytes += cost
	s.all.bytes.Add(cost)
}
