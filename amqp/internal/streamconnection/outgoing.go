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

// outgoing is the deliver frames of one round. It holds a buffer only until they are sent.
type outgoing struct {
	connection *Connection
	bytes      []byte
	// The bytes lie in one of these, if it could be borrowed.
	borrowed *memory.WriteBuffer
	wide     *memory.WideBuffer
	// stuck is set once the buffer has been found too small.
	stuck bool
	// behind is set if the round before reached the target, as in a replay, so that this one asks for a wide buffer.
	behind bool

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
	behind := len(o.bytes) >= targetBytes
	o.dropInsertions(0)
	chunks := o.chunks[:0]
	if cap(chunks) > keptChunks {
		chunks = nil
	}
	*o = outgoing{connection: o.connection, chunks: chunks, behind: behind}
}

// send writes the frames and then the chunks. If a body cannot be read, it sends none of the chunks.
func (o *outgoing) send(frames []byte) error {
	if err := o.write(frames); err != nil {
		return err
	}
	if err := o.finishChunks(); err != nil {
		return err
	}
	start := 0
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

// write sends more than an ordinary round in pieces, so that a slow client's progress shows.
func (o *outgoing) write(bytes []byte) error {
	for piece := range slices.Chunk(bytes, 4*memory.WriteBufferBytes) {
		if _, err := o.connection.socket.Write(piece); err != nil {
			return brokenError{err}
		}
	}
	return nil
}

// finishChunks writes the head of each.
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
