package streamwire

import (
	"fmt"
	"hash/crc32"
	"math"
)

// A deliver frame's payload is a subscription's ID, in version 2 the newest
// committed offset in 8 bytes, and a chunk: messages with consecutive offsets and one time.
//
//	+-------+------+---------+----------+------+-------+--------+-----+------+---------+-------+------------+
//	| magic | type | entries | messages | time | epoch | offset | CRC | size | trailer | Bloom | entries... |
//	|   1   |  1   |    2    |    4     |  8   |   8   |   8    |  4  |  4   |    4    | 1 + 3 |            |
//	+-------+------+---------+----------+------+-------+--------+-----+------+---------+-------+------------+
//
// The CRC and the size are of the entries. No trailer or Bloom filter is ever sent.
const (
	chunkHeadBytes = 48
	chunkMagic     = 0x50
	chunkEpoch     = 1
	// MaxChunkMessages is the most entries that a chunk can count.
	MaxChunkMessages = math.MaxUint16
)

// Chunk describes a delivered chunk.
type Chunk struct {
	// Version is that of the deliver frame.
	Version      uint16
	Subscription ID
	// Committed is the stream's newest offset. Only version 2 carries it.
	Committed int64
	// Offset is the first message's, and Milliseconds when they all arrived.
	Offset, Milliseconds int64
	Messages             int
	// Bytes and CRC are of the entries.
	Bytes int
	CRC   uint32
}

// HeadBytes is the length of all of the frame that precedes the entries.
func (c *Chunk) HeadBytes() int {
	if c.Version == 2 {
		return headBytes + 1 + 8 + chunkHeadBytes
	}
	return headBytes + 1 + chunkHeadBytes
}

// PutHead writes those bytes.
func (c *Chunk) PutHead(into []byte) {
	out := append(startFrame(into[:0], KeyDeliver, c.Version), byte(c.Subscription))
	if c.Version == 2 {
		out = bigEndian.AppendUint64(out, uint64(c.Committed))
	}
	out = bigEndian.AppendUint16(append(out, chunkMagic, 0), uint16(c.Messages))
	out = bigEndian.AppendUint32(out, uint32(c.Messages))
	out = bigEndian.AppendUint64(out, uint64(c.Milliseconds))
	out = bigEndian.AppendUint64(out, chunkEpoch)
	out = bigEndian.AppendUint64(out, uint64(c.Offset))
	out = bigEndian.AppendUint32(out, c.CRC)
	out = bigEndian.AppendUint32(out, uint32(c.Bytes))
	out = bigEndian.AppendUint64(out, 0)
	bigEndian.PutUint32(out, uint32(len(out)-SizeBytes+c.Bytes))
}

// AppendMessageSize starts an entry that is one message.
func AppendMessageSize(out []byte, size int) []byte { return bigEndian.AppendUint32(out, uint32(size)) }

// maxUnpackedBytes is the most that a client takes for one sub-entry: the largest message of any server.
const maxUnpackedBytes = 512 << 20

// ParseDeliver checks a deliver frame, and shows its messages to visit, with the chunk already filled in.
func (c *Chunk) ParseDeliver(frame Frame, visit func(offset int64, message []byte)) error {
	*c = Chunk{Version: frame.Version}
	size := c.HeadBytes() - headBytes
	if len(frame.Payload) < size {
		return errTruncated
	}
	head, entries := frame.Payload[size-chunkHeadBytes:], frame.Payload[size:]
	if c.Version == 2 {
		c.Committed = int64(bigEndian.Uint64(frame.Payload[1:]))
	}
	c.Subscription, c.Messages = ID(frame.Payload[0]), int(bigEndian.Uint32(head[4:]))
	c.Milliseconds, c.Offset = int64(bigEndian.Uint64(head[8:])), int64(bigEndian.Uint64(head[24:]))
	c.CRC, c.Bytes = bigEndian.Uint32(head[32:]), int(bigEndian.Uint32(head[36:]))
	if c.Bytes < 0 || c.Bytes > len(entries) || crc32.ChecksumIEEE(entries[:c.Bytes]) != c.CRC {
		return fmt.Errorf("%w: the chunk at offset %d has the wrong size or CRC", ErrSyntax, c.Offset)
	}
	if head[1] != 0 { // RabbitMQ's own bookkeeping
		return nil
	}
	return c.visitEntries(entries[:c.Bytes], visit)
}

func (c *Chunk) visitEntries(entries []byte, visit func(offset int64, message []byte)) error {
	var entry Entry
	offset := c.Offset
	for len(entries) > 0 {
		var ok bool
		entries, ok = entry.cut(entries)
		if !ok || entry.SubEntry && entry.UnpackedBytes > maxUnpackedBytes {
			return errTruncated
		}
		if !entry.SubEntry {
			visit(offset, entry.Data)
			offset++
			continue
		}
		var buffer []byte
		if entry.Compression != None {
			buffer = make([]byte, entry.UnpackedBytes)
		}
		messages, err := entry.Unpack(buffer)
		if err != nil {
			return err
		}
		for ; len(messages) > 0; offset++ {
			var message []byte
			message, messages = CutMessage(messages)
			visit(offset, message)
		}
	}
	if offset != c.Offset+int64(c.Messages) {
		return fmt.Errorf("%w: the chunk at offset %d has %d messages, not %d", ErrSyntax, c.Offset, offset-c.Offset, c.Messages)
	}
	return nil
}
