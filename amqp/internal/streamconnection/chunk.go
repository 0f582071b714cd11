package streamconnection

import (
	"time"

	"github.com/runnel/runnel/amqp/internal/amqp10"
	"github.com/runnel/runnel/amqp/internal/broker"
	"github.com/runnel/runnel/amqp/internal/streamwire"
	"github.com/runnel/runnel/stream"
)

// RabbitMQ's chunks start small, and clients count on that. Credit counts chunks,
// so one that starts with hardly any means to take little at first.
const (
	// cautiousCredit is the most with which a subscription counts as cautious.
	cautiousCredit = 2
	// Each chunk of that first credit fits maxCautiousMessages. A longer frame is cut at cautiousCut.
	maxCautiousMessages = 256
	cautiousCut         = 64
	// firstChunkMessages is where any subscription's first chunk takes no further publish frame.
	firstChunkMessages = 64
)

// chunker turns stored messages into deliver frames, copying each once. A chunk
// is messages with consecutive offsets and one time. It ends once the round
// is full, but not inside a publish frame that fits.
type chunker struct {
	outgoing
	// visit and takeNext are the methods add and addNext, kept so that passing them does not allocate.
	visit    func(*stream.Message) bool
	takeNext func(head, body []byte) bool
	// encoder is for the messages that are not a prefix and a body as they are stored.
	encoder amqp10.Encoder

	// These describe the turn that is being served. Its chunks share the model's fields.
	feed   *broker.Feed
	model  streamwire.Chunk
	credit int64
	// cautious is how many more chunks must be small.
	cautious int
	// fresh is set until the subscription's first chunk is closed.
	fresh bool
	// maxMessages bounds the open chunk.
	maxMessages int
	// rewind is the offset to read again from, or -1.
	rewind int64

	// The open chunk, if it has any messages, begins at start, and has inserted bytes that the buffer does not hold.
	start, inserted int
	messages        int
	offset          int64
	arrived         time.Time
	// quickEnd is how far addNext may fill the buffer with no more than its own checks.
	quickEnd int
	// frameStart is where the chunk would end without the latest publish frame, and gapStart where fillers began, if they end the chunk.
	frameStart, gapStart mark
}

// mark is a place between two messages of the open chunk. The zero mark is none.
type mark struct{ messages, at, insertions, inserted int }

func (k *chunker) init(c *Connection) { k.connection, k.visit, k.takeNext = c, k.add, k.addNext }

// build adds a subscription's chunks, as far as its credit and the buffer go.
func (k *chunker) build(s *subscription, feed *broker.Feed) (progress stream.Progress, err error) {
	credit, firstChunk := s.credit.Load(), len(k.chunks)
	if credit <= 0 {
		return stream.CaughtUp, nil
	}
	k.feed, k.credit, k.rewind = feed, credit, -1
	k.cautious, k.fresh = s.cautious, s.consumed.Load() == 0
	k.model = streamwire.Chunk{Version: s.version, Subscription: s.request.ID}
	progress, err = feed.Read(k.visit, k.takeNext)
	for err == nil && progress == stream.Yielded && k.reaches(feed.Position()) { // a publish frame may go on
		progress, err = feed.Read(k.visit, k.takeNext)
	}
	k.closeChunk()
	if progress == stream.Yielded && k.credit == 0 {
		progress = stream.Stopped // it waits for credit, not for a turn to scan
	}
	k.feed, k.stopped = nil, k.stopped || progress == stream.Stopped
	if err == nil && k.rewind >= 0 {
		err = feed.MoveTo(k.rewind)
	}
	var newest, messages int64
	if err == nil && s.version == 2 && len(k.chunks) > firstChunk {
		newest, err = feed.Committed()
	}
	for index := firstChunk; index < len(k.chunks); index++ {
		chunk := &k.chunks[index]
		chunk.Committed, chunk.stream = max(newest, chunk.Offset), s.request.Stream
		messages += int64(chunk.Messages)
	}
	s.cautious = k.cautious
	s.credit.Add(k.credit - credit)
	s.consumed.Add(messages)
	s.position.Store(feed.Position())
	feed.CountDelivered(messages)
	return progress, err
}

// addNext takes a message that follows the open chunk's last in the same publish frame,
// if it needs no converting and there is room. This case decides the speed of a replay.
func (k *chunker) addNext(head, body []byte) bool {
	prefix, plain := amqp10.FollowingPrefix(head)
	size := len(prefix) + len(body)
	if !plain || len(k.bytes)+streamwire.SizeBytes+size > k.quickEnd || k.messages >= k.maxMessages {
		return false
	}
	k.messages++
	k.bytes = append(append(streamwire.AppendMessageSize(k.bytes, size), prefix...), body...)
	return true
}

// add takes a message into the open chunk or a new one, or declines it.
func (k *chunker) add(m *stream.Message) bool {
	var stored amqp10.Stored
	var prefix []byte
	plain, sameFrame := false, false
	if stored.Read(m.Head) {
		prefix, plain = stored.Prefix()
		plain, sameFrame = plain && !m.Large(), stored.SameFrame()
	}
	if !plain {
		k.encoder.Encode(m.Head, m.Body, m.BodySize())
		prefix = k.encoder.Skeleton
	}
	held := streamwire.SizeBytes + len(prefix) + len(m.Body)
	size := len(prefix) + m.BodySize()
	if !k.joins(m, sameFrame) || !k.fits(streamwire.SizeBytes+size, sameFrame) || !k.ensure(held, true) {
		if k.rewind >= 0 {
			return false
		}
		k.closeChunk()
		if k.feed.Filler {
			return true
		}
		opened := k.openChunk(m, held)
		if !opened {
			return false
		}
	} else if !sameFrame || k.maxMessages == maxCautiousMessages && k.messages == cautiousCut && k.frameStart.messages == 0 {
		k.frameStart = k.afterLastMatch()
	}
	if !k.feed.Filler {
		k.gapStart.messages = 0
	} else if k.gapStart.messages == 0 {
		k.gapStart = k.here()
	}
	k.messages++
	k.bytes = streamwire.AppendMessageSize(k.bytes, size)
	if plain {
		k.bytes = append(append(k.bytes, prefix...), m.Body...)
	} else {
		k.appendEncoded(m)
	}
	k.quickEnd = 0
	if !k.feed.Filtered() && k.maxMessages != maxCautiousMessages {
		k.quickEnd = min(cap(k.bytes), k.start+k.connection.terms.frameMax-k.inserted)
	}
	return true
}

// joins reports whether a message belongs in the open chunk.
func (k *chunker) joins(m *stream.Message, sameFrame bool) bool {
	// Each chunk costs a credit and so a round. A replay therefore joins the commits of one millisecond, which is all that a chunk's time says.
	sameTime := m.Time().Equal(k.arrived) || k.behind && m.Time().UnixMilli() == k.arrived.UnixMilli()
	enough := k.full() || k.fresh && k.messages >= firstChunkMessages
	return k.reaches(m.Offset) && sameTime && (sameFrame || !enough)
}

// reaches reports whether there is an open chunk that ends just before the offset.
func (k *chunker) reaches(offset int64) bool {
	return k.messages > 0 && offset == k.offset+int64(k.messages)
}

// fits reports whether the open chunk can take an entry of that size. If not, and
// the entry's publish frame began within the chunk, that frame is taken back to start the next.
func (k *chunker) fits(size int, sameFrame bool) bool {
	if k.messages < k.maxMessages && len(k.bytes)-k.start+k.inserted+size <= k.connection.terms.frameMax {
		return true
	}
	if sameFrame && k.frameStart.messages > 0 {
		k.rewind = k.offset + int64(k.frameStart.messages)
		k.cutAt(k.frameStart)
		k.gapStart = mark{}
	}
	return false
}

func (k *chunker) here() mark { return mark{k.messages, len(k.bytes), len(k.insertions), k.inserted} }

// afterLastMatch is where the open chunk would end if it were closed now.
func (k *chunker) afterLastMatch() mark {
	if k.gapStart.messages > 0 {
		return k.gapStart
	}
	return k.here()
}

func (k *chunker) cutAt(place mark) {
	k.dropInsertions(place.insertions)
	k.messages, k.bytes, k.inserted = place.messages, k.bytes[:place.at], place.inserted
}

// openChunk starts a chunk for a message of which the buffer must hold that much. There is always room for the first.
func (k *chunker) openChunk(m *stream.Message, held int) bool {
	headBytes := k.model.HeadBytes()
	if k.credit == 0 || k.full() || !k.ensure(headBytes+held, !k.empty()) {
		return false
	}
	k.credit--
	if k.credit == 0 {
		k.feed.Yield()
	}
	k.maxMessages = streamwire.MaxChunkMessages
	if k.cautious > 0 {
		k.cautious--
		k.maxMessages = maxCautiousMessages
	}
	k.start, k.offset, k.arrived = len(k.bytes), m.Offset, m.Time()
	k.frameStart, k.gapStart = mark{}, mark{}
	k.bytes = k.bytes[:k.start+headBytes]
	return true
}

// closeChunk ends the open chunk, if there is one, with its last match.
func (k *chunker) closeChunk() {
	if k.messages == 0 {
		return
	}
	k.cutAt(k.afterLastMatch())
	chunk := builtChunk{Chunk: k.model, start: k.start, end: len(k.bytes)}
	chunk.Offset, chunk.Milliseconds, chunk.Messages = k.offset, k.arrived.UnixMilli(), k.messages
	chunk.Bytes = chunk.end - chunk.start - chunk.HeadBytes() + k.inserted
	k.chunks, k.fresh = append(k.chunks, chunk), false
	k.messages, k.inserted, k.quickEnd = 0, 0, 0
}

// appendEncoded appends the encoder's skeleton with the body in its gaps. A large body is left to be inserted as it is sent.
func (k *chunker) appendEncoded(m *stream.Message) {
	var large *broker.Content
	if m.Large() {
		large = broker.Keep(m)
	}
	skeleton, body, at := k.encoder.Skeleton, m.Body, 0
	for _, gap := range k.encoder.Gaps {
		k.bytes = append(k.bytes, skeleton[at:gap.At]...)
		at = gap.At
		if large != nil {
			k.insertions = append(k.insertions, insertion{len(k.bytes), gap.Size, large})
			k.inserted += gap.Size
		} else {
			k.bytes, body = append(k.bytes, body[:gap.Size]...), body[gap.Size:]
		}
	}
	k.bytes = append(k.bytes, skeleton[at:]...)
}

// release ends a round.
func (k *chunker) release() {
	k.outgoing.release()
	k.messages, k.inserted, k.quickEnd = 0, 0, 0
	if cap(k.encoder.Skeleton) > keptSkeletonBytes {
		k.encoder = amqp10.Encoder{}
	}
}

// keptSkeletonBytes is the most that a connection keeps for converting its next message.
const keptSkeletonBytes = 2 << 10
