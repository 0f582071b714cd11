package format

// Counters are the store's own state, saved with every write. The value is
//
//	flags (clean), commit, last ID, next address, dead bytes, scheduled,
//	and from format 2 on, the highest stamp,
//	and once something has been erased or scrubbed: erased at, scrub commit.
type Counters struct {
	// Commit numbers the writes, from 1.
	Commit uint64
	// LastID is the highest ID given to a log, a group or a scheduled entry.
	LastID uint64
	// NextAddress is where the next payload goes: the payload bytes ever written.
	NextAddress uint64
	// DeadBytes is the size of the small keys deleted since they were last compacted.
	DeadBytes int64
	// Scheduled counts the scheduled entries.
	Scheduled int64
	// HighestStamp is how far the clock has got, which shows a later start whether it has gone back.
	HighestStamp int64
	// ErasedAt is the stamp of the oldest erasure that is not scrubbed, or 0.
	ErasedAt int64
	// ScrubCommit is the last commit that asked a cluster's nodes to scrub their files, or 0.
	ScrubCommit uint64
	// Clean is set by the last write before an orderly stop.
	Clean bool
}

// Append encodes the counters.
func (c *Counters) Append(out []byte) []byte {
	out = appendNumbers(out, flagBits(c.Clean), int64(c.Commit), int64(c.LastID), int64(c.NextAddress), c.DeadBytes, c.Scheduled)
	if c.ErasedAt != 0 || c.ScrubCommit != 0 {
		return appendNumbers(out, c.HighestStamp, c.ErasedAt, int64(c.ScrubCommit))
	}
	if c.HighestStamp == 0 {
		return out
	}
	return appendNumbers(out, c.HighestStamp)
}

// Decode reads the counters.
func (c *Counters) Decode(value []byte) error {
	d := decoder{data: value}
	d.flags(&c.Clean)
	c.Commit, c.LastID, c.NextAddress = uint64(d.number()), uint64(d.number()), uint64(d.number())
	d.numbers(&c.DeadBytes, &c.Scheduled)
	c.HighestStamp, c.ErasedAt, c.ScrubCommit = 0, 0, 0
	if len(d.data) > 0 {
		c.HighestStamp = d.number()
	}
	if len(d.data) > 0 {
		c.ErasedAt, c.ScrubCommit = d.number(), uint64(d.number())
	}
	return d.err()
}
