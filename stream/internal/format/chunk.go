package format

import (
	"encoding/binary"
	"iter"
)

// MaxBurstHeadBytes is the most that a burst's four varints take.
const MaxBurstHeadBytes = 4 * binary.MaxVarintLen64

// Burst is the head of a series of records with consecutive offsets that
// arrived together. A chunk, like a log's tail, is bursts in offset order.
//
//	+--------------+--------------+-------+--------+------------+
//	| first offset | arrival (µs) | count | length | records... |
//	+--------------+--------------+-------+--------+------------+
//
// A burst depends on nothing around it, so chunks merge by concatenation, and
// a gap between two bursts is a hole.
type Burst struct {
	First, Arrival, Count, Length int64
}

// AppendHead encodes all of the burst but its records.
func (b Burst) AppendHead(out []byte) []byte {
	return appendNumbers(out, b.First, b.Arrival, b.Count, b.Length)
}

// nextBurst splits a burst off the front of a chunk.
func (d *decoder) nextBurst() (b Burst, records []byte) {
	b = Burst{First: d.number(), Arrival: d.number(), Count: d.number(), Length: d.number()}
	return b, d.take(b.Length)
}

// Bursts yields each burst of a chunk with its whole encoding, head included.
// It stops before one that is malformed.
func Bursts(chunk []byte) iter.Seq2[Burst, []byte] {
	return func(yield func(Burst, []byte) bool) {
		for d := (decoder{data: chunk}); len(d.data) > 0; {
			start := d.data
			b, _ := d.nextBurst()
			if d.failed || !yield(b, start[:len(start)-len(d.data)]) {
				return
			}
		}
	}
}

// ChunkReader steps through the records of a chunk.
type ChunkReader struct {
	bursts  decoder
	records decoder
	offset  int64
	arrival int64
}

// ReadChunk starts at the first record whose offset is at least from.
func ReadChunk(chunk []byte, from int64) ChunkReader {
	r := ChunkReader{bursts: decoder{data: chunk}}
	for len(r.bursts.data) > 0 {
		end := r.enterBurst()
		if end > from {
			for ; r.offset < from && !r.records.failed; r.offset++ {
				r.records.bytes()
			}
			return r
		}
	}
	r.records.data = nil
	return r
}

func (r *ChunkReader) enterBurst() (end int64) {
	b, records := r.bursts.nextBurst()
	r.records.data, r.offset, r.arrival = records, b.First, b.Arrival
	return b.First + b.Count
}

// Next decodes the next record into m. After false, ask Err.
func (r *ChunkReader) Next(m *Record) bool {
	for len(r.records.data) == 0 {
		if len(r.bursts.data) == 0 || r.records.failed {
			return false
		}
		r.enterBurst()
	}
	// Every message that is read passes here, so this does without a decoder.
	length, rest := cutNumber(r.records.data)
	if length > uint64(len(rest)) {
		return r.malformed()
	}
	m.Encoded, r.records.data = rest[:length:length], rest[length:]
	size, rest := cutNumber(m.Encoded)
	shape, rest := cutNumber(rest)
	if shape>>1 > uint64(len(rest)/termBytes) {
		return r.malformed()
	}
	m.terms = rest[:shape>>1*termBytes]
	length, rest = cutNumber(rest[len(m.terms):])
	if length > uint64(len(rest)) {
		return r.malformed()
	}
	m.Offset, m.Arrival, m.Size = r.offset, r.arrival, int64(size)
	m.Head, m.Body, m.LargeBody = rest[:length:length], rest[length:], Extent{}
	if shape&1 != 0 {
		if len(m.Body) < referenceBytes {
			return r.malformed()
		}
		m.LargeBody = Extent{Length: int64(binary.BigEndian.Uint64(m.Body)), Address: binary.BigEndian.Uint64(m.Body[8:])}
		m.Body = nil
	}
	r.offset++
	return true
}

func (r *ChunkReader) malformed() bool {
	r.records = decoder{failed: true}
	return false
}

// Err reports whether the reader met something malformed.
func (r *ChunkReader) Err() error {
	if r.records.failed {
		return errMalformed
	}
	return r.bursts.err()
}

// FilterChunk returns a copy of the chunk with holes where keep is false.
func FilterChunk(chunk []byte, keep func(*Record) bool) ([]byte, error) {
	kept := ChunkWriter{closed: make([]byte, 0, len(chunk)), records: make([]byte, 0, len(chunk))}
	var m Record
	reader := ReadChunk(chunk, 0)
	for reader.Next(&m) {
		if keep(&m) {
			kept.Add(m.Offset, m.Arrival, m.Encoded)
		}
	}
	return kept.Take(), reader.Err()
}

// ChunkWriter joins records into as few bursts as can be. The zero value is empty.
type ChunkWriter struct {
	closed []byte
	// open is the last burst, and records are its own.
	open    Burst
	records []byte
}

// Add adds a record, encoded as in Record.Encoded, at a higher offset than the last.
func (w *ChunkWriter) Add(offset, arrival int64, encoded []byte) {
	if offset != w.open.First+w.open.Count || arrival != w.open.Arrival {
		w.closeBurst()
		w.open = Burst{First: offset, Arrival: arrival}
	}
	w.records = appendBytes(w.records, encoded)
	w.open.Count++
}

func (w *ChunkWriter) closeBurst() {
	if w.open.Count > 0 {
		w.open.Length = int64(len(w.records))
		w.closed = append(w.open.AppendHead(w.closed), w.records...)
	}
	w.open, w.records = Burst{}, w.records[:0]
}

// Len is the size of the chunk so far, but for the head of its last burst.
func (w *ChunkWriter) Len() int { return len(w.closed) + len(w.records) }

// Take returns the chunk, and empties the writer.
func (w *ChunkWriter) Take() []byte {
	w.closeBurst()
	chunk := w.closed
	w.closed = nil
	return chunk
}
