package format

import (
	"encoding/binary"
	"slices"

	"github.com/runnel/runnel/filter"
)

const (
	termBytes      = 4
	addressBytes   = 8
	referenceBytes = 8 + addressBytes
)

// Record is a stored message:
//
//	+--------+------+----------------+-----------+-------------+------+------+
//	| length | size | terms×2 +large | terms...  | head length | head | body |
//	|        |      |                | 4 each,LE |             |      |      |
//	+--------+------+----------------+-----------+-------------+------+------+
//
// All unsized numbers are varints. A large body is stored apart, and its record
// has in its place the body's length and address, 8 bytes each, big-endian.
type Record struct {
	// Offset and Arrival, in microseconds, come from the record's burst.
	Offset, Arrival int64
	// Size is what the message counts for against limits on bytes.
	Size int64
	// Body is nil if the body is large, and LargeBody is zero if it is not.
	Head, Body []byte
	LargeBody  Extent
	// Encoded is the whole record, but for its length.
	Encoded []byte

	terms []byte
}

// Large reports whether the body is stored apart.
func (r *Record) Large() bool { return r.LargeBody.Length > 0 }

// AppendTerms appends the record's terms.
func (r *Record) AppendTerms(terms []filter.Term) []filter.Term {
	for encoded := r.terms; len(encoded) >= termBytes; encoded = encoded[termBytes:] {
		terms = append(terms, filter.Term(binary.LittleEndian.Uint32(encoded)))
	}
	return terms
}

// AppendRecord encodes a message. If the body is over PartBytes it is left out,
// and its address is left zero for SetBodyAddress to fill in.
func AppendRecord(out []byte, size int64, terms []filter.Term, head, body []byte) []byte {
	large := len(body) > PartBytes
	shape, bodyBytes := int64(len(terms))<<1|flagBits(large), len(body)
	if large {
		bodyBytes = referenceBytes
	}
	length := varintBytes(size) + varintBytes(shape) + termBytes*len(terms) +
		varintBytes(int64(len(head))) + len(head) + bodyBytes
	out = appendNumbers(slices.Grow(out, binary.MaxVarintLen32+length), int64(length), size, shape)
	for _, term := range terms {
		out = binary.LittleEndian.AppendUint32(out, uint32(term))
	}
	out = appendBytes(out, head)
	if large {
		return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(out, uint64(len(body))), 0)
	}
	return append(out, body...)
}

// SetBodyAddress points an encoded record at its large body.
func SetBodyAddress(record []byte, address uint64) {
	binary.BigEndian.PutUint64(record[len(record)-addressBytes:], address)
}

// CutRecords splits encoded records after the one that brings them to the
// wanted bytes, or after the last. It takes at least one, and counts them.
func CutRecords(records []byte, wantedBytes int) (taken, rest []byte, count int64) {
	d := decoder{data: records}
	for len(d.data) > 0 && (count == 0 || len(records)-len(d.data) < wantedBytes) {
		d.bytes()
		count++
	}
	return records[:len(records)-len(d.data)], d.data, count
}

// OpenRecord returns the Encoded and the Size of a record that AppendRecord made.
func OpenRecord(record []byte) (encoded []byte, size int64) {
	d := decoder{data: record}
	encoded = d.bytes()
	d.data = encoded
	return encoded, d.number()
}

// CutTerms appends the terms of the first of some records that AppendRecord made, and returns the others.
func CutTerms(terms []filter.Term, records []byte) (_ []filter.Term, rest []byte) {
	length, rest := cutNumber(records)
	_, fields := cutNumber(rest)
	shape, fields := cutNumber(fields)
	r := Record{terms: fields[:shape>>1*termBytes]}
	return r.AppendTerms(terms), rest[length:]
}
