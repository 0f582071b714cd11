package format

import "iter"

const (
	// PartBytes is the size above which a body is stored apart from its chunk, in
	// parts of this size, so that no reader has to hold it whole.
	PartBytes = 128 << 10
	// SegmentBytes is the span of payload addresses that is reclaimed as a unit.
	SegmentBytes = 64 << 20
)

// Extent is where a payload or a large body is stored.
type Extent struct {
	Address uint64
	Length  int64
}

func (d *decoder) extent() Extent { return Extent{Address: uint64(d.number()), Length: d.number()} }

// Parts yields the payloads that a large body is stored in.
func (e Extent) Parts() iter.Seq[Extent] {
	return func(yield func(Extent) bool) {
		for start := int64(0); start < e.Length; start += PartBytes {
			if !yield(Extent{e.Address + uint64(start), min(e.Length-start, PartBytes)}) {
				return
			}
		}
	}
}

// DecodeGarbage reads the record of a payload that is garbage. Its key holds
// the address, and its value is the length, as AppendNumber writes it.
func DecodeGarbage(key, value []byte) (Extent, error) {
	length, err := DecodeNumber(value)
	return Extent{FirstNumber(key), length}, err
}

// Segment counts the payload bytes stored in a span of addresses. Its value is
//
//	live bytes, garbage bytes.
type Segment struct {
	Live int64
	// Garbage is stored but no longer wanted.
	Garbage int64
}

// SegmentOf returns the number of the segment that holds an address.
func SegmentOf(address uint64) uint64 { return address / SegmentBytes }

// Plus returns the sum of two counts.
func (s Segment) Plus(other Segment) Segment {
	return Segment{s.Live + other.Live, s.Garbage + other.Garbage}
}

// Append encodes the segment's value.
func (s Segment) Append(out []byte) []byte { return appendNumbers(out, s.Live, s.Garbage) }

// Decode reads a segment's value.
func (s *Segment) Decode(value []byte) error {
	d := decoder{data: value}
	d.numbers(&s.Live, &s.Garbage)
	return d.err()
}
