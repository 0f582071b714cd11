package streamconnection

import (
	"slices"

	"github.com/runnel/runnel/amqp/internal/streamwire"
	"github.com/runnel/runnel/stream"
)

// confirms are frames that wait for their fsyncs, in the order of their commits.
type confirms struct {
	frames  []byte
	commits []commit
}

// commit covers that many bytes of the frames.
type commit struct {
	ticket stream.Ticket
	bytes  int
}

// commit writes the open batch, and makes its confirms wait for the fsync. It
// precedes every wait of the reader's, and so may come in the middle of a frame.
func (c *Connection) commit() error {
	in := &c.intake
	if in.inFrame {
		in.confirms = in.confirmed.Finish(in.confirms)
		defer func() { in.confirms = in.confirmed.Start(in.confirms, streamwire.KeyConfirm, 1, in.id) }()
	}
	staged := in.confirms
	if len(staged) == 0 && in.reserved == 0 {
		return nil
	}
	c.writer.handOver() // a commit may wait for room on the disk
	ticket, err := in.publisher.Commit()
	c.account.Give(in.reserved)
	in.confirms, in.reserved, in.ticket = staged[:0], 0, ticket
	if err != nil {
		return err
	}
	c.mu.Lock()
	c.confirms.frames = append(c.confirms.frames, staged...)
	c.confirms.commits = append(c.confirms.commits, commit{ticket, len(staged)})
	c.mu.Unlock()
	c.store.Notify(ticket, c.writer.synced)
	return nil
}

// settle returns once all that has been published is on disk, and its confirms are in the output.
func (c *Connection) settle() error {
	if err := c.commit(); err != nil {
		return err
	}
	if err := c.store.Await(c.intake.ticket); err != nil {
		return err
	}
	c.locked(c.releaseConfirms)
	return nil
}

// releaseConfirms moves those whose fsync is done to the output. The caller holds the lock.
func (c *Connection) releaseConfirms() {
	waiting := &c.confirms
	due, bytes := 0, 0
	for ; due < len(waiting.commits) && c.store.Synced(waiting.commits[due].ticket); due++ {
		bytes += waiting.commits[due].bytes
	}
	if due == 0 {
		return
	}
	var total int64
	for frames := waiting.frames[:bytes]; len(frames) > 0; frames = frames[streamwire.FrameBytes(frames):] {
		id, count := streamwire.PeekList(frames)
		total += count
		if p := c.publishers[id]; p != nil {
			p.confirmed.Add(count)
		}
	}
	c.options.Broker.Counters.Confirmed.Add(total)
	c.output = append(c.output, waiting.frames[:bytes]...)
	waiting.commits = slices.Delete(waiting.commits, 0, due)
	waiting.frames = waiting.frames[:copy(waiting.frames, waiting.frames[bytes:])]
	if len(waiting.frames) == 0 && cap(waiting.frames) > keptOutputBytes {
		*waiting = confirms{}
	}
}
