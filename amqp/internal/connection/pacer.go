package connection

import (
	"sync/atomic"
	"time"

	"github.com/runnel/runnel/stream"
)

const (
	// paceInterval is how often a connection's traffic is judged.
	paceInterval = 4 * time.Millisecond
	// Pacing starts only if messages come less than maxPacedGap apart on average,
	// and ends once the mean read has fewer than leastPacedMessages.
	maxPacedGap        = 50 * time.Microsecond
	leastPacedMessages = 4
	// It starts only if the mean read is under smallReadBytes, and ends if it is over
	// largeReadBytes, where reading during an fsync is worth more than a system call.
	smallReadBytes = 8 << 10
	largeReadBytes = 128 << 10
	// maxHold is the longest that a slow disk can keep the reader from its socket.
	maxHold = 5 * time.Millisecond
	// A round of reading, committing and confirming is stretched to leastRound, in steps
	// of gatherStep. On a disk that syncs in less, an fsync's own cost would otherwise lead.
	leastRound = 700 * time.Microsecond
	gatherStep = 250 * time.Microsecond
	// maxUnstretched is the most rounds between two tries, for a client that stops to wait for its confirms.
	maxUnstretched = 256
)

// pacer keeps the reader of a client that writes each message by itself, as most
// libraries do, from reading and committing each by itself. Nothing that arrives
// during an fsync can be confirmed before the next, so the reader leaves it in the
// socket until this one ends, and then commits it all together (BenchmarkLibraryPublish).
//
// It acts only on a connection that does nothing but publish, fast, without waiting for each confirm.
type pacer struct {
	// ticket is that of the connection's latest commit, and watched that of the latest whose end it will hear of.
	ticket, watched stream.Ticket
	active          bool

	// These describe the traffic since the last judgement, when the socket had received that many bytes.
	since           time.Time
	received        int64
	messages, reads int64
	// overlapped is set by a commit that did not wait for the last, and mixed by anything that needed an answer.
	overlapped, mixed bool

	// alone is set if nobody else committed between the connection's last two commits.
	alone bool
	// unstretched counts down the rounds before the next is stretched, from backOff.
	unstretched, backOff int

	// holding is set while the reader waits for synced, and will itself send the confirms that are due.
	holding atomic.Bool
	synced  chan struct{}
	limit   *time.Timer
}

// judge is called before each read, with the bytes received so far.
func (p *pacer) judge(now time.Time, received int64) {
	p.reads++
	elapsed := now.Sub(p.since)
	if elapsed < paceInterval {
		return
	}
	meanRead := (received - p.received) / p.reads
	fast := p.messages*int64(maxPacedGap) >= int64(elapsed)
	starts := fast && p.overlapped && meanRead < smallReadBytes
	continues := p.active && p.messages >= leastPacedMessages*p.reads && meanRead < largeReadBytes
	p.active = !p.mixed && (starts || continues)
	p.since, p.received, p.messages, p.reads, p.overlapped, p.mixed = now, received, 0, 0, false, false
}

// noteCommit is told each of the publisher's tickets.
func (c *Connection) noteCommit(ticket stream.Ticket) {
	p := &c.pacer
	if ticket != p.ticket {
		p.overlapped = p.overlapped || !c.commits.Synced(p.ticket)
		p.alone, p.ticket = ticket == p.ticket+1, ticket
	}
}

// pace delays a read, if that is due, until the connection's commits are on disk.
// Only plain TCP is paced: over TLS one read does not take all that has arrived.
func (c *Connection) pace(now time.Time) {
	p := &c.pacer
	p.judge(now, c.socket.Received())
	if !p.active || p.mixed || !c.socket.CanTryWrite() || c.input.frames.Filled() {
		return
	}
	c.socket.IgnoreArrivals(true)
	defer c.socket.IgnoreArrivals(false)
	if !c.commits.Synced(p.ticket) {
		c.holdUntilSynced()
	}
	c.stretchRound(now)
}

func (c *Connection) holdUntilSynced() {
	p := &c.pacer
	if p.limit == nil {
		p.synced, p.limit = make(chan struct{}, 1), time.NewTimer(maxHold)
	}
	p.limit.Reset(maxHold)
	defer p.limit.Stop()
	p.holding.Store(true)
	if p.watched != p.ticket { // as without confirms
		c.watchCommit(p.ticket)
	}
	for expired := false; !expired && !c.commits.Synced(p.ticket); {
		select {
		case <-p.synced:
			if !c.commits.Synced(p.ticket) {
				c.writer.wake() // for an earlier commit
			}
		case <-p.limit.C:
			expired = true
		}
	}
	p.holding.Store(false)
	c.writer.writeInline()
}

// stretchRound lets more messages gather, for as long as they keep coming. Beside
// other publishers that would save nothing, since the fsyncs are theirs too.
func (c *Connection) stretchRound(began time.Time) {
	p := &c.pacer
	if p.unstretched > 0 {
		p.unstretched--
		return
	}
	for p.alone && time.Since(began) < leastRound {
		more := c.socket.Gather(gatherStep)
		if !more {
			p.backOff = min(2*p.backOff+1, maxUnstretched)
			p.unstretched = p.backOff
			return
		}
	}
	p.alone, p.backOff = false, p.backOff/2
}
