package streamconnection

import (
	"fmt"
	"hash/crc32"
	"io"
	"slices"

	"github.com/runnel/runnel/amqp/internal/broker"
	"github.com/runnel/runnel/amqp/internal/memory"
	"github.com/runnel/runnel/amqp/internal/streamwire"
)

const (
	// modestWriteBytes is the buffer of a connection that could not borrow one.
	modestWriteBytes = 16 << 10
	// targetBytes is where gathering stops. It leaves room for the rest of an ordinary publish frame.
	targetBytes = memory.WriteBufferBytes / 2
	// wideTargetBytes is that for a wide buffer. Each round pays for finding its
	// place in the store, but what it gathers should stay in the processor's cache.
	wideTargetBytes = 320 << 10
)

// outgoing is what one round sends. It holds a buffer only until then.
type outgoing struct {
	connection *Connection
	// frames are the answers and confirms, which go first, and bytes the deliver frames.
	frames, bytes []byte
	// framesSent and bytesSent are how much of each the reader has sent.
	framesSent, bytesSent int
	// The bytes lie in one of these, if it could be borrowed.
	borrowed *memory.WriteBuffer
	wide     *memory.WideBuffer
	// stuck is set once the buffer has been found too small.
	stuck bool
	// stopped is set if this round has left messages unread. Behind is set if the
	// round before did, as in a replay, so that this one asks for a wide buffer.
	stopped, behind bool

	chunks []builtChunk
	// insertions are the large bodies. Each is read from the store twice, a part
	// at a time: for the CRC that precedes it, and then as the socket takes it.
	insertions []insertion
}

// builtChunk lies from start to end in the bytes. Its head is written last.
type builtChunk struct {
	streamwire.Chunk
	start, end int
	stream     string
}

// insertion is the next size bytes of a body, which go after the first at bytes.
type insertion struct {
	at, size int
	content  *broker.Content
}

func (o *outgoing) empty() bool { return len(o.bytes) == 0 }

// full reports whether no more should be started.
func (o *outgoing) full() bool {
	return o.stuck || len(o.bytes) >= wideTargetBytes || o.wide == nil && len(o.bytes) >= targetBytes || len(o.insertions) > 0
}

// ensure makes room for more bytes. If the budget has none to lend, it fails if it may.
func (o *outgoing) ensure(bytes int, mayFail bool) bool {
	return len(o.bytes)+bytes <= cap(o.bytes) || o.grow(len(o.bytes)+bytes, mayFail)
}

func (o *outgoing) grow(needed int, mayFail bool) bool {
	budget := o.connection.options.Memory
	if o.bytes == nil && o.behind {
		o.wide = budget.TakeWideBuffer(false)
		if o.wide != nil {
			o.bytes = o.wide[:0] // which is more than any one message needs
			return true
		}
	}
	if o.bytes == nil && needed <= memory.WriteBufferBytes {
		o.borrowed = budget.TakeWriteBuffer()
		if o.borrowed != nil {
			o.bytes = o.borrowed[:0]
			return true
		}
	}
	if o.bytes != nil && o.wide == nil && needed <= len(memory.WideBuffer{}) {
		o.wide = budget.TakeWideBuffer(true)
		if o.wide != nil {
			o.bytes = append(o.wide[:0], o.bytes...)
			return true
		}
	}
	o.stuck = mayFail
	if !mayFail {
		o.bytes = make([]byte, 0, max(needed, modestWriteBytes))
	}
	return !mayFail
}

func (o *outgoing) dropInsertions(from int) {
	for _, each := range o.insertions[from:] {
		each.content.Close()
	}
	clear(o.insertions[from:])
	o.insertions = o.insertions[:from]
}

// keptChunks bounds the list that a connection keeps for its next round.
const keptChunks = 16

func (o *outgoing) release() {
	budget := o.connection.options.Memory
	if o.borrowed != nil {
		budget.GiveWriteBuffer(o.borrowed)
	}
	if o.wide != nil {
		budget.GiveWideBuffer(o.wide)
	}
	behind := o.stopped && len(o.bytes) >= modestWriteBytes
	o.dropInsertions(0)
	chunks := o.chunks[:0]
	if cap(chunks) > keptChunks {
		chunks = nil
	}
	*o = outgoing{connection: o.connection, chunks: chunks, behind: behind}
}

// send writes the frames and then the chunks. If a body cannot be read, it sends none of the chunks.
func (o *outgoing) send() error {
	if err := o.write(o.frames[o.framesSent:]); err != nil {
		return err
	}
	if err := o.finishChunks(); err != nil {
		return err
	}
	start := o.bytesSent
	for _, each := range o.insertions {
		if err := o.write(o.bytes[start:each.at]); err != nil {
			return err
		}
		start = each.at
		// No close could follow half a frame, whichever end failed.
		if _, err := io.CopyN(o.connection.socket, each.content.Body, int64(each.size)); err != nil {
			return brokenError{err}
		}
	}
	return o.write(o.bytes[start:])
}

// sendAtOnce sends what the socket takes without waiting, and reports whether that was all. If not, send does the rest.
func (o *outgoing) sendAtOnce() bool {
	socket := o.connection.socket
	if len(o.frames) > 0 {
		o.framesSent = socket.TryWrite(o.frames)
	}
	if o.framesSent < len(o.frames) || len(o.insertions) > 0 {
		return false
	}
	if len(o.bytes) > 0 {
		_ = o.finishChunks() // only a large body can fail
		o.bytesSent = socket.TryWrite(o.bytes)
	}
	return o.bytesSent == len(o.bytes)
}

// write sends more than an ordinary round in pieces, so that a slow client's progress shows.
func (o *outgoing) write(bytes []byte) error {
	for piece := range slices.Chunk(bytes, 4*memory.WriteBufferBytes) {
		if _, err := o.connection.socket.Write(piece); err != nil {
			return brokenError{err}
		}
	}
	return nil
}

// finishChunks writes the head of each that has none yet.
func (o *outgoing) finishChunks() error {
	insertions := o.insertions
	for index := range o.chunks {
		chunk := &o.chunks[index]
		var sum checksum
		start := chunk.start + chunk.HeadBytes()
		for ; len(insertions) > 0 && insertions[0].at <= chunk.end; insertions = insertions[1:] {
			each := insertions[0]
			partial := sum.with(o.bytes[start:each.at])
			if _, err := io.CopyN(&partial, each.content.Preview, int64(each.size)); err != nil {
				return fmt.Errorf("reading a body of '%s': %w", chunk.stream, err)
			}
			sum, start = partial, each.at
		}
		chunk.CRC = uint32(sum.with(o.bytes[start:chunk.end]))
		chunk.PutHead(o.bytes[chunk.start:])
	}
	o.chunks = o.chunks[:0]
	return nil
}

// checksum is the CRC of a chunk's entries so far.
type checksum uint32

func (c checksum) with(bytes []byte) checksum {
	return checksum(crc32.Update(uint32(c), crc32.IEEETable, bytes))
}

func (c *checksum) Write(bytes []byte) (int, error) {
	*c = c.with(bytes)
	return len(bytes), nil
}
