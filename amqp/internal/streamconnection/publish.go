package streamconnection

import (
	"cmp"
	"context"
	"math"
	"sync/atomic"

	"github.com/runnel/runnel/amqp/internal/amqp10"
	"github.com/runnel/runnel/amqp/internal/broker"
	"github.com/runnel/runnel/amqp/internal/streamwire"
	"github.com/runnel/runnel/stream"
)

const (
	// maxFrameBatchBytes is where even one frame is split over commits. Only one
	// that is compressed, or beyond the size that is offered, comes to that much.
	maxFrameBatchBytes = 4 << 20
	// maxFrameEntries is likewise, so that one frame's confirms take no more than a client may leave unread.
	maxFrameEntries = maxOutputBytes / 8
	// maxReservedBytes is likewise, for sub-entries that were unpacked, stored or not. A
	// frame starts with less than half of it taken, and an ordinary one needs no more than the rest.
	maxReservedBytes = 2 * maxFrameBatchBytes
	// maxScratchBytes is the largest sub-entry that is unpacked in memory that is
	// reused. It can hold no body that a batch would still refer to.
	maxScratchBytes = stream.LargeBody
	// recordBytes is the most that a message takes in a batch beyond its own bytes and its publisher's reference.
	recordBytes = 192
	// publisherBytes is what a publisher counts for in the connection's state.
	publisherBytes = 1 << 10
)

// publisher is one of a connection's publishers.
type publisher struct {
	*broker.Producer
	stream                        string
	published, confirmed, errored atomic.Int64
}

// intake is the reader's state for publishing.
type intake struct {
	publisher *broker.Publisher
	// confirms are the frames that confirm the open batch, and ticket is the latest commit's.
	confirms []byte
	ticket   stream.Ticket
	// reserved is what the open batch has of the memory budget.
	reserved int64
	// busy is set by each publish, for the input to notice.
	busy bool

	// inFrame is set while a publish frame is being handled. The confirms then end with one that is not finished.
	inFrame bool
	// These describe that frame, and its current message. The producer is nil if the frame is refused.
	producer          *broker.Producer
	id                streamwire.ID
	confirmed, failed streamwire.List
	errors            []byte
	origin            amqp10.Origin
	parts             amqp10.Parts
	record            stream.Entry
	scratch           []byte
}

// shrink gives up buffers. All must have been committed.
func (in *intake) shrink() {
	if in.publisher != nil {
		in.publisher.Shrink()
		*in = intake{publisher: in.publisher, ticket: in.ticket}
	}
}

func (c *Connection) declarePublisher(request streamwire.DeclarePublisher) error {
	producer, err := c.session.NewProducer(request.Stream, request.Name, c.noteStreamGone)
	if err != nil {
		return err
	}
	c.dropGone() // a client that has heard of a deletion may use the ID again
	c.locked(func() { err = c.addPublisher(request.ID, &publisher{Producer: producer, stream: request.Stream}) })
	if err != nil {
		producer.Close()
	} else if producer.Gone() {
		c.noteStreamGone() // it was not yet listed when that was first noted
	}
	return err
}

func (c *Connection) addPublisher(id streamwire.ID, p *publisher) error {
	for otherID, other := range c.publishers {
		if otherID == id || len(p.Name) > 0 && other.stream == p.stream && string(other.Name) == string(p.Name) {
			return mistakef(streamwire.PreconditionFailed, "publisher %d has that ID, or that reference on that stream", otherID)
		}
	}
	counted := c.account.State.Take(publisherBytes)
	if !counted {
		return errStateFull
	}
	c.publishers[id] = p
	return nil
}

var (
	errNoPublisher = mistakef(streamwire.PublisherDoesNotExist, "no publisher has that ID")
	errStateFull   = mistakef(streamwire.PreconditionFailed, "publishers and consumers have reached the memory limit (--memory-limit): close some")
)

func (c *Connection) deletePublisher(id streamwire.ID) error {
	var p *publisher
	c.locked(func() { p = c.removePublisher(id) })
	if p == nil {
		return errNoPublisher
	}
	p.Close()
	c.pauseIfUnused()
	return nil
}

// removePublisher returns the publisher, if there is one, for the caller to close once it has let go of the lock.
func (c *Connection) removePublisher(id streamwire.ID) *publisher {
	p := c.publishers[id]
	if p != nil {
		delete(c.publishers, id)
		c.account.State.Give(publisherBytes)
	}
	return p
}

// handlePublish adds a frame's messages to the open batch, so they get
// consecutive offsets and one time. Each entry gets a confirm or an error.
func (c *Connection) handlePublish(frame streamwire.Frame) error {
	entries, err := streamwire.ParsePublish(frame)
	if err != nil {
		return err
	}
	if !c.store.Health().Writable() {
		if err := c.awaitWritable(); err != nil {
			return err
		}
	}
	c.mu.Lock()
	p := c.publishers[entries.Publisher]
	c.mu.Unlock()
	refused := errNoPublisher
	if p != nil {
		refused = p.Check()
	}
	if codeOf(refused) == streamwire.StreamDoesNotExist {
		refused = errNoPublisher // as it is about to be
	}
	in := &c.intake
	in.busy, in.inFrame, in.id = true, true, entries.Publisher
	in.confirms = in.confirmed.Start(in.confirms, streamwire.KeyConfirm, 1, in.id)
	if refused == nil {
		in.producer, in.origin = p.Producer, amqp10.Origin{Producer: p.Name}
	}
	count, failed, err := c.takeEntries(&entries, refused)
	in.confirms, in.inFrame, in.producer = in.confirmed.Finish(in.confirms), false, nil
	if p != nil {
		p.published.Add(count)
		p.errored.Add(failed)
	}
	if err == nil && (in.publisher.Full() || in.reserved >= maxReservedBytes/2 || len(in.confirms) > maxOutputBytes) {
		err = c.commit()
	}
	return err
}

// takeEntries refuses them all for that reason, unless it is nil. An error ends the connection.
func (c *Connection) takeEntries(entries *streamwire.Publish, refused error) (count, failed int64, err error) {
	in := &c.intake
	var entry streamwire.Entry
	for ; err == nil && entries.Next(&entry); count++ {
		outcome := refused
		if outcome == nil {
			outcome, err = c.takeEntry(&entry)
		}
		switch {
		case err != nil:
		case outcome == nil:
			in.confirms = in.confirmed.AppendConfirm(in.confirms, entry.ID)
		default:
			c.stageError(entry.ID, outcome)
			failed++
		}
		if err == nil && in.mustSplit() {
			c.sendErrors()
			// One compressed frame can be minutes of work, which must not hold up a close.
			err = cmp.Or(c.commit(), c.awaitRoom(), context.Cause(c.alive))
		}
	}
	c.sendErrors()
	return count, failed, err
}

// mustSplit reports whether the rest of the frame must go in another commit.
func (in *intake) mustSplit() bool {
	return in.publisher.Bytes() >= maxFrameBatchBytes || in.reserved >= maxReservedBytes || in.confirmed.Count+in.failed.Count >= maxFrameEntries
}

func (c *Connection) stageError(id uint64, cause error) {
	in := &c.intake
	if in.errors == nil {
		in.errors = in.failed.Start(nil, streamwire.KeyPublishError, 1, in.id)
		c.logRarely("refused a publish", cause)
	}
	in.errors = in.failed.AppendError(in.errors, id, codeOf(cause))
}

func (c *Connection) sendErrors() {
	if in := &c.intake; in.errors != nil {
		c.locked(func() { c.output = append(c.output, in.failed.Finish(in.errors)...) })
		c.writer.wake()
		in.errors, in.failed = nil, streamwire.List{}
	}
}

// takeEntry appends a message or all of a sub-entry, or else says why not.
func (c *Connection) takeEntry(entry *streamwire.Entry) (refused, err error) {
	in := &c.intake
	if entry.ID > math.MaxInt64 && len(in.origin.Producer) > 0 {
		return mistakef(streamwire.PreconditionFailed, "publishing ID %d is too high: with a reference, keep it below 2^63", entry.ID), nil
	}
	in.origin.FilterValue, in.origin.Sequence = entry.FilterValue, int64(entry.ID)
	if entry.SubEntry {
		return c.takeSubEntry(entry)
	}
	if refused := c.splitMessage(entry.Data); refused != nil {
		return refused, nil
	}
	in.appendMessage(len(entry.Data), false)
	return nil, nil
}

// splitMessage makes a message the current one, and checks it.
func (c *Connection) splitMessage(message []byte) error {
	in := &c.intake
	in.parts.Split(message, &in.origin)
	if size, limit := int64(len(in.parts.Body)), c.options.MaxMessageBytes; size > limit {
		return mistakef(streamwire.PreconditionFailed, "message size %d is larger than configured max size %d (--max-message-size)", size, limit)
	}
	return in.producer.CheckMessage(&in.parts)
}

func (in *intake) appendMessage(size int, withPrevious bool) {
	in.record.Size, in.record.Sequence, in.record.WithPrevious = int64(size), in.origin.Sequence, withPrevious
	in.publisher.Append(in.producer, &in.parts, &in.record)
	in.origin.SameFrame = true
}

func (c *Connection) takeSubEntry(entry *streamwire.Entry) (refused, err error) {
	in := &c.intake
	// Each message is stored with the filter value and the reference, so those count too.
	overhead := int64(entry.Count) * int64(len(entry.FilterValue)+len(in.origin.Producer))
	if limit := c.input.maxFrameBytes; entry.Compression != streamwire.None && entry.UnpackedBytes > limit || overhead > limit {
		return mistakef(streamwire.PreconditionFailed, "a sub-entry unpacks to over %d bytes (--max-message-size, and 1 MiB)", limit), nil
	}
	buffer, err := c.unpackingBuffer(entry, overhead+int64(entry.Count)*recordBytes)
	if err != nil {
		return nil, err
	}
	messages, err := entry.Unpack(buffer)
	if err != nil {
		return mistakef(streamwire.PreconditionFailed, "%v", err), nil
	}
	// All are checked before any is appended, since a sub-entry is stored whole or not at all.
	for _, appending := range [...]bool{false, true} {
		for rest := messages; len(rest) > 0; {
			first := len(rest) == len(messages)
			var message []byte
			message, rest = streamwire.CutMessage(rest)
			if refused := c.splitMessage(message); refused != nil {
				return refused, nil
			}
			if appending {
				in.appendMessage(len(message), !first)
			}
		}
	}
	return nil, nil
}

// unpackingBuffer returns the memory to decompress into. It first waits for that
// and the overhead, since the batch grows by as much. The next commit gives them back.
func (c *Connection) unpackingBuffer(entry *streamwire.Entry, overhead int64) ([]byte, error) {
	in := &c.intake
	var size int64
	if entry.Compression != streamwire.None {
		size = entry.UnpackedBytes
	}
	if err := c.reserve(size + overhead); err != nil {
		return nil, err
	}
	in.reserved += size + overhead
	if size > maxScratchBytes {
		return make([]byte, size), nil
	}
	if int64(cap(in.scratch)) < size {
		in.scratch = make([]byte, min(2*size, maxScratchBytes))
	}
	return in.scratch[:size], nil
}
