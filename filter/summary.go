package filter

import (
	"encoding/binary"
	"slices"

	"github.com/bits-and-blooms/bloom/v3"
	"github.com/cespare/xxhash/v2"
)

// Term stands for one term in storage: its Kind in the top two bits, and the
// low 30 bits of the XXH64 of its text. Equal terms have equal Terms; the
// reverse is only likely, so a Filter always has the last word.
type Term uint32

const kindShift = 30

// NewTerm hashes a term.
func NewTerm(kind Kind, text []byte) Term {
	return Term(kind)<<kindShift | Term(xxhash.Sum64(text))&(1<<kindShift-1)
}

// Kind returns the kind of the term.
func (t Term) Kind() Kind { return Kind(t >> kindShift) }

func (t Term) bytes() (encoded [4]byte) {
	binary.LittleEndian.PutUint32(encoded[:], uint32(t))
	return encoded
}

// AppendTerms appends all of a message's terms.
func AppendTerms(terms []Term, message Fields) []Term {
	for kind := range Kind(Kinds) {
		for _, text := range message.Terms(kind) {
			terms = append(terms, NewTerm(kind, text))
		}
	}
	return terms
}

// A summary describes the terms of one kind in a set of messages:
//
//	+------------------------------+----------------------------------+
//	| 1 if a message has none      | Bloom filter, little-endian bits |
//	|              1               |   0 if no message has any        |
//	+------------------------------+----------------------------------+
//
// The filter grows with the distinct terms, so it never saturates. These two
// constants give about one false positive in 300; the first is stored format.
const (
	bloomHashes      = 8
	bloomBitsPerTerm = 12
)

// Summarizer builds the summaries of a set of messages. The zero value is
// ready, and Reset makes it so again without giving up its memory.
type Summarizer struct {
	terms [Kinds][]Term
	// lacking has a bit for each kind that some message has no term of.
	lacking uint8
}

// Add records one message's terms.
func (s *Summarizer) Add(terms []Term) {
	var present uint8
	for _, term := range terms {
		kind := term.Kind()
		s.terms[kind] = append(s.terms[kind], term)
		present |= 1 << kind
	}
	s.lacking |= ^present
}

// AppendSummary appends the summary for one kind. If there are terms, its
// Bloom filter takes at least minBytes.
func (s *Summarizer) AppendSummary(out []byte, kind Kind, minBytes int) []byte {
	out = append(out, s.lacking>>kind&1)
	slices.Sort(s.terms[kind])
	s.terms[kind] = slices.Compact(s.terms[kind])
	if len(s.terms[kind]) == 0 {
		return out
	}
	words := (max(len(s.terms[kind])*bloomBitsPerTerm, minBytes*8) + 63) / 64
	bits := make([]uint64, words)
	set := bloom.From(bits, bloomHashes)
	for _, term := range s.terms[kind] {
		encoded := term.bytes()
		set.Add(encoded[:])
	}
	for _, word := range set.BitSet().Words() {
		out = binary.LittleEndian.AppendUint64(out, word)
	}
	return out
}

// Reset forgets every message.
func (s *Summarizer) Reset() {
	for kind := range s.terms {
		s.terms[kind] = s.terms[kind][:0]
	}
	s.lacking = 0
}

// HasTerms reports whether a summary describes any term.
func HasTerms(summary []byte) bool { return len(summary) > 1 }
