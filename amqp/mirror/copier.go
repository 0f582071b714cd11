package mirror

import (
	"errors"
	"fmt"
	"time"
)

const (
	// batchBytes is what is gathered for one write while the copy is behind.
	batchBytes = 256 << 10
	// maxUnconfirmedBatches is enough that sending seldom waits for an fsync.
	maxUnconfirmedBatches = 16
	// lookInterval is how often the source is asked where it ends, while it is followed or is silent.
	lookInterval = time.Second
)

// copier moves messages over one set of connections. It holds none for
// sending again: the next attempt reads what was lost from the source.
type copier struct {
	*mirror
	source source
	target *target

	// seen and stored are the source's end and its stored offsets, as they were at lookedAt.
	seen     extent
	stored   map[string]int64
	lookedAt time.Time

	// next is the lowest offset that the target has not been given, or -1 if it has never had any.
	next int64
	// read is the offset after the last that came from the source, and readAt when that was.
	read   int64
	readAt time.Time
	// newest is the target's last message, until it has been compared with its original.
	newest  *message
	differs bool
	// gap is the first in the batch, if it has one.
	gap *gap

	// unconfirmed are the batches on their way, and counted is how many of the target's messages progress has counted.
	unconfirmed []batchEnd
	counted     uint64
}

// batchEnd is the state after a batch.
type batchEnd struct {
	published uint64
	next      int64
}

// gap is offsets that the source has passed over. They may be holes, which are
// copied as such, or messages that its retention dropped before they were read.
type gap struct {
	before batchEnd
	// bytes is how much of the batch precedes it, and end is the offset that follows it.
	bytes int
	end   int64
}

func (c *copier) lookAtSource() (err error) {
	// Offsets come first, so that none is beyond the end.
	c.stored = map[string]int64{}
	for _, name := range c.StoredOffsets {
		c.stored[name], err = c.source.storedOffset(name)
		if err != nil {
			return err
		}
	}
	c.seen, err = c.source.extent()
	c.lookedAt = time.Now()
	return err
}

// resume checks that the target is a copy of the source, and starts reading at its last message.
func (c *copier) resume() error {
	newest, next, err := c.target.begin(!c.started)
	if err != nil {
		return err
	}
	if next > 0 {
		if err := c.checkTargetEnd(next); err != nil {
			return err
		}
	}
	c.newest, c.next, c.read, c.counted = newest, next, next, c.target.published
	if newest != nil {
		c.read = newest.offset
	}
	if next == 0 {
		c.next = -1
	}
	if !c.started {
		c.started, c.goal = true, c.seen
		c.progress = Progress{Start: next, ArrivalTimes: c.source.givesArrivalTimes()}
	}
	c.progress.Next, c.readAt = next, time.Now()
	return c.source.start(c.read)
}

func (c *copier) checkTargetEnd(next int64) error {
	copied, err := c.target.wasCopied(next - 1)
	if err != nil {
		return err
	}
	if !copied {
		return fmt.Errorf("%w: offset %d of %q was published there, and not copied", ErrOtherMessages, next-1, c.Stream)
	}
	if next <= c.seen.next {
		return nil
	}
	// Another mirror may have copied more since the source was asked.
	if err := c.lookAtSource(); err != nil {
		return err
	}
	if next > c.seen.next {
		return fmt.Errorf("%w: %q has reached offset %d there, which the source has not", ErrOtherMessages, c.Stream, next-1)
	}
	return nil
}

func (c *copier) run() error {
	take := c.take
	// Messages that the goal counted on may be erased or trimmed meanwhile.
	for c.Follow || c.read < min(c.goal.held, c.seen.held) {
		before := c.read
		if err := c.source.read(take); err != nil {
			return err
		}
		if c.differs {
			return fmt.Errorf("%w: offset %d of %q is not the same there as at the source", ErrOtherMessages, c.newest.offset, c.Stream)
		}
		if err := c.step(c.read == before); err != nil {
			return err
		}
	}
	return c.finish()
}

func (c *copier) take(m *message) {
	c.read = max(c.read, m.offset+1)
	if c.newest != nil && m.offset == c.newest.offset {
		c.differs = !m.sameAs(c.newest, c.Stream)
	}
	if m.offset < c.next || c.differs {
		return
	}
	if c.next < 0 {
		c.progress.Start = m.offset
		c.warnOfOmission(0, m.offset)
	}
	c.skipTo(m.offset)
	c.next++
	if !m.bookkeeping {
		c.target.publish(m)
	}
}

func (c *copier) skipTo(offset int64) {
	if c.next >= 0 && offset > c.next && c.gap == nil {
		c.gap = &gap{before: batchEnd{c.target.published, c.next}, bytes: len(c.target.out), end: offset}
	}
	c.next = max(c.next, offset)
}

// step does all that is due after a read.
func (c *copier) step(idle bool) error {
	if !idle {
		c.readAt = time.Now()
	}
	if !idle && c.read < c.seen.held && len(c.target.out) < batchBytes {
		return nil
	}
	keep := maxUnconfirmedBatches
	lookDue := (c.Follow || idle) && time.Since(c.lookedAt) >= lookInterval
	if idle || lookDue {
		keep = 0
	}
	if err := c.send(keep); err != nil {
		return err
	}
	if idle && c.read >= c.seen.held {
		c.advanced = true
	} else if idle && time.Since(c.readAt) > answerTimeout {
		return lostError{errors.New("the source has messages that it does not deliver")}
	}
	if !lookDue {
		return nil
	}
	if err := c.copyOffsets(); err != nil {
		return err
	}
	if c.read >= c.seen.held {
		c.readAt = time.Now() // nothing was owed until now
	}
	return c.lookAtSource()
}

// send sends the batch, and returns once no more than keep batches are unconfirmed.
func (c *copier) send(keep int) error {
	trimmed := c.checkGap()
	if errors.Is(trimmed, ErrTrimmed) {
		c.target.out, c.target.published, c.next, keep = c.target.out[:c.gap.bytes], c.gap.before.published, c.gap.before.next, 0
	} else if trimmed != nil {
		return trimmed
	}
	c.gap, c.unconfirmed = nil, append(c.unconfirmed, batchEnd{c.target.published, c.next})
	if err := c.target.flush(); err != nil {
		return err
	}
	for len(c.unconfirmed) > keep {
		oldest := c.unconfirmed[0]
		if err := c.target.awaitConfirms(oldest.published); err != nil {
			return err
		}
		c.advanced = c.advanced || oldest.published > c.counted
		c.progress.Copied += int64(oldest.published - c.counted)
		c.progress.Next = max(c.progress.Next, oldest.next)
		c.unconfirmed, c.counted = c.unconfirmed[1:], oldest.published
	}
	c.progress.End = max(c.seen.held, c.read)
	if c.Progress != nil {
		c.Progress(c.progress)
	}
	return trimmed
}

// checkGap fails if the batch's first gap may have held messages. Retention drops only from
// the front, so if the source still has anything before that gap, all of them are holes.
func (c *copier) checkGap() error {
	if c.gap == nil {
		return nil
	}
	first := c.gap.before.next
	hole, err := c.source.holdsBefore(first)
	if err != nil {
		return err
	}
	if hole {
		c.warnOfOmission(first, c.gap.end)
		return nil
	}
	err = fmt.Errorf("%w: it no longer has offsets %d to %d of %q", ErrTrimmed, first, c.gap.end-1, c.Stream)
	if !c.AcceptGaps {
		return err
	}
	c.note(err.Error())
	return nil
}

// warnOfOmission names the first offsets that were passed over by a source that may have messages there.
func (c *copier) warnOfOmission(first, end int64) {
	if first == end || c.warnedOfOmission || !c.source.mayOmitMessages() {
		return
	}
	c.warnedOfOmission = true
	c.note(fmt.Sprintf("warning: the source delivered nothing for offsets %d to %d of %q. If a publisher compresses its messages, "+
		"this copy lacks them, there or in later holes: delete it, and mirror from rabbitmq-stream://", first, end-1, c.Stream))
}

func (c *copier) finish() error {
	// A source that has been emptied delivers nothing that would show the gap.
	c.skipTo(max(c.goal.held, c.goal.next))
	if err := c.send(0); err != nil {
		return err
	}
	if err := c.copyOffsets(); err != nil {
		return err
	}
	// A hole at the source's end is not copied, so the target's next publish takes its first offset.
	c.progress.Next = c.target.last + 1
	return nil
}

// copyOffsets copies the stored offsets that have changed, once the messages before them are confirmed.
func (c *copier) copyOffsets() error {
	for name, offset := range c.stored {
		last, copied := c.cursors[name]
		if copied && last == offset || c.progress.Next < min(offset+1, c.seen.held) {
			continue
		}
		// A cursor cannot be past the target's last message, and the source has none in between.
		err := c.SetCursor(name, min(offset, c.target.last))
		if err != nil && (!c.Follow || !copied) {
			return err
		}
		if err != nil { // the target may be changing its leader
			c.note(err.Error())
			continue
		}
		c.cursors[name] = offset
	}
	return nil
}
