package stream

import (
	"encoding/binary"
	"math"
	"slices"
	"time"

	"github.com/runnel/runnel/filter"
)

// A chunk is a series of bursts, in offset order. A burst is messages with
// consecutive offsets that arrived together:
//
//	+--------------+--------------+-------+--------+------------+
//	| first offset | arrival (µs) | count | length | records... |
//	+--------------+--------------+-------+--------+------------+
//
// A burst depends on nothing around it, so chunks merge by concatenation, and
// a gap between two bursts is a hole. A record is
//
//	+--------+------+----------------+-----------+-------------+------+------+
//	| length | size | terms×2 +large | terms...  | head length | head | body |
//	|        |      |                | 4 each,LE |             |      |      |
//	+--------+------+----------------+-----------+-------------+------+------+
//
// All unsized numbers are varints. A large body is stored apart, and its record
// has in its place the body's length and address, 8 bytes each, big-endian.

const (
	termBytes      = 4
	referenceBytes = 16
)

// Message is a stored message as a reader sees it. It, and the bytes that it
// points to, are valid only during the call that shows it.
type Message struct {
	Offset int64
	Head   []byte
	// Body is nil if the message is Large.
	Body []byte
	// Size is what the message counts for against limits on bytes.
	Size int64

	store   *Store
	arrival int64
	terms   []byte
	large   extent
	record  []byte
}

// extent is where a payload or a large body is stored.
type extent struct {
	address uint64
	length  int64
}

// Time is when the message arrived. It never decreases within a log.
func (m *Message) Time() time.Time { return time.UnixMicro(m.arrival) }

// Large reports whether the body is stored apart, to be read with OpenBody.
func (m *Message) Large() bool { return m.large.length > 0 }

// BodySize is the length of the body, large or not.
func (m *Message) BodySize() int { return len(m.Body) + int(m.large.length) }

func (m *Message) appendTerms(terms []filter.Term) []filter.Term {
	for encoded := m.terms; len(encoded) >= termBytes; encoded = encoded[termBytes:] {
		terms = append(terms, filter.Term(binary.LittleEndian.Uint32(encoded)))
	}
	return terms
}

func varintBytes(number int64) int {
	size := 1
	for rest := uint64(number); rest >= 0x80; rest >>= 7 {
		size++
	}
	return size
}

// appendRecord encodes an entry. A large body's address is left zero, as the
// last eight bytes, for the write that places it to fill in.
func appendRecord(out []byte, entry *Entry) []byte {
	large := entry.large()
	shape, bodyBytes := int64(len(entry.Terms))<<1|flagBits(large), len(entry.Body)
	if large {
		bodyBytes = referenceBytes
	}
	headBytes := int64(len(entry.Head))
	length := varintBytes(entry.Size) + varintBytes(shape) + termBytes*len(entry.Terms) +
		varintBytes(headBytes) + len(entry.Head) + bodyBytes
	out = appendNumbers(slices.Grow(out, binary.MaxVarintLen32+length), int64(length), entry.Size, shape)
	for _, term := range entry.Terms {
		out = binary.LittleEndian.AppendUint32(out, uint32(term))
	}
	out = appendBytes(out, entry.Head)
	if large {
		return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(out, uint64(len(entry.Body))), 0)
	}
	return append(out, entry.Body...)
}

// burst is the head of a burst.
type burst struct {
	first, arrival, count, length int64
}

func (b burst) appendHead(out []byte) []byte {
	return appendNumbers(out, b.first, b.arrival, b.count, b.length)
}

// nextBurst splits a burst off the front of a chunk.
func (d *decoder) nextBurst() (b burst, records []byte) {
	b = burst{first: d.number(), arrival: d.number(), count: d.number(), length: d.number()}
	return b, d.take(b.length)
}

// chunkReader steps through the messages of a chunk.
type chunkReader struct {
	bursts  decoder
	records decoder
	offset  int64
	arrival int64
}

// readChunk starts at the first message whose offset is at least from.
func readChunk(chunk []byte, from int64) chunkReader {
	r := chunkReader{bursts: decoder{data: chunk}}
	for len(r.bursts.data) > 0 {
		if end := r.enterBurst(); end > from {
			for ; r.offset < from; r.offset++ {
				r.records.bytes()
			}
			return r
		}
	}
	r.records.data = nil
	return r
}

func (r *chunkReader) enterBurst() (end int64) {
	b, records := r.bursts.nextBurst()
	r.records.data, r.offset, r.arrival = records, b.first, b.arrival
	return b.first + b.count
}

// next decodes the next message into m. After false, ask err.
func (r *chunkReader) next(m *Message) bool {
	for len(r.records.data) == 0 {
		if len(r.bursts.data) == 0 || r.records.failed {
			return false
		}
		r.enterBurst()
	}
	// Every message that is read passes here, so this does without a decoder.
	length, rest := cutNumber(r.records.data)
	if length > uint64(len(rest)) {
		return r.fail()
	}
	m.record, r.records.data = rest[:length:length], rest[length:]
	size, rest := cutNumber(m.record)
	shape, rest := cutNumber(rest)
	if shape>>1 > uint64(len(rest)/termBytes) {
		return r.fail()
	}
	m.terms = rest[:shape>>1*termBytes]
	if length, rest = cutNumber(rest[len(m.terms):]); length > uint64(len(rest)) {
		return r.fail()
	}
	m.Offset, m.arrival, m.Size = r.offset, r.arrival, int64(size)
	m.Head, m.Body, m.large = rest[:length:length], rest[length:], extent{}
	if shape&1 != 0 {
		if len(m.Body) < referenceBytes {
			return r.fail()
		}
		m.Body, m.large = nil, extent{length: int64(binary.BigEndian.Uint64(m.Body)), address: binary.BigEndian.Uint64(m.Body[8:])}
	}
	r.offset++
	return true
}

func (r *chunkReader) fail() bool {
	r.records = decoder{failed: true}
	return false
}

// cutNumber splits a varint off the front, and is small enough to be inlined.
// For a malformed one it returns a number that no length can be.
func cutNumber(data []byte) (number uint64, rest []byte) {
	for index, digit := range data {
		if number |= uint64(digit&0x7F) << (7 * index); digit < 0x80 {
			return number, data[index+1:]
		}
	}
	return math.MaxUint64, nil
}

func (r *chunkReader) err() error {
	if r.records.failed {
		return errMalformed
	}
	return r.bursts.err()
}

// filterChunk returns the chunk with holes where keep is false.
func filterChunk(chunk []byte, keep func(*Message) bool) ([]byte, error) {
	var out, records []byte
	var open burst
	closeBurst := func() {
		if open.count > 0 {
			open.length = int64(len(records))
			out = append(open.appendHead(out), records...)
		}
	}
	var m Message
	reader := readChunk(chunk, 0)
	for reader.next(&m) {
		if !keep(&m) {
			continue
		}
		if m.Offset != open.first+open.count || m.arrival != open.arrival {
			closeBurst()
			open, records = burst{first: m.Offset, arrival: m.arrival}, records[:0]
		}
		records = appendBytes(records, m.record)
		open.count++
	}
	closeBurst()
	return out, reader.err()
}
