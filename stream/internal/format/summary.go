package format

import (
	"iter"

	"github.com/runnel/runnel/filter"
)

// Summary describes a sealed chunk, so that seeks, retention and filters can
// pass over it without reading it. Its key holds its end, and its value is
//
//	first, messages, bytes, oldest, newest, address, length,
//	the large bodies' addresses and lengths, after their total length,
//	a filter summary for each kind of term, each after its length.
//
// One with no messages has no payload: all its offsets are holes.
type Summary struct {
	// First and End bound the chunk's offsets. They do not change when holes are made.
	First, End      int64
	Messages, Bytes int64
	Oldest, Newest  int64 // arrival times, in microseconds
	Payload         Extent
	Terms           [filter.Kinds][]byte

	largeBodies []byte
}

// Append encodes the summary's value.
func (s *Summary) Append(out []byte) []byte {
	out = appendNumbers(out, s.First, s.Messages, s.Bytes, s.Oldest, s.Newest, int64(s.Payload.Address), s.Payload.Length)
	out = appendBytes(out, s.largeBodies)
	for _, terms := range s.Terms {
		out = appendBytes(out, terms)
	}
	return out
}

// Decode reads a summary from its key and value.
func (s *Summary) Decode(key, value []byte) error {
	d := decoder{data: value}
	s.End = int64(LastNumber(key))
	s.First, s.Messages, s.Bytes, s.Oldest, s.Newest = d.number(), d.number(), d.number(), d.number(), d.number()
	s.Payload = d.extent()
	s.largeBodies = d.bytes()
	for kind := range s.Terms {
		s.Terms[kind] = d.bytes()
	}
	return d.err()
}

// LargeBodies yields the large bodies of the chunk's messages.
func (s *Summary) LargeBodies() iter.Seq[Extent] {
	return func(yield func(Extent) bool) {
		for d := (decoder{data: s.largeBodies}); len(d.data) > 0; {
			if !yield(d.extent()) {
				return
			}
		}
	}
}

// Admits reports whether the chunk may hold a message that the probe wants.
func (s *Summary) Admits(probe *filter.Probe) bool {
	for kind, terms := range s.Terms {
		if !probe.AdmitsSummary(filter.Kind(kind), terms) {
			return false
		}
	}
	return true
}

// HasTerms reports whether any message of the chunk has a term.
func (s *Summary) HasTerms() bool {
	for _, terms := range s.Terms {
		if filter.HasTerms(terms) {
			return true
		}
	}
	return false
}

// Describes reports whether the chunk is well formed and is the one summarised.
func (s *Summary) Describes(chunk []byte) bool {
	var m Record
	messages, size, next, reader := int64(0), int64(0), s.First, ReadChunk(chunk, 0)
	for reader.Next(&m) {
		if m.Offset < next || m.Offset >= s.End || m.Arrival < s.Oldest || m.Arrival > s.Newest {
			return false
		}
		messages, size, next = messages+1, size+m.Size, m.Offset+1
	}
	return reader.Err() == nil && messages == s.Messages && size == s.Bytes
}

// Summarizer makes summaries, and keeps its memory from one to the next. The
// zero value is ready to use.
type Summarizer struct {
	filters filter.Summarizer
	terms   []filter.Term
	encoded [filter.Kinds][]byte
}

// Summarize adds what a chunk holds to a summary that has only its bounds and
// its payload. The summary's Terms are valid until the next call. An empty
// chunk gives the summary of a hole, and leaves its times as they are.
func (z *Summarizer) Summarize(s *Summary, chunk []byte, minFilterBytes int) error {
	z.filters.Reset()
	var m Record
	reader := ReadChunk(chunk, 0)
	for reader.Next(&m) {
		if s.Messages == 0 {
			s.Oldest = m.Arrival
		}
		s.Messages, s.Bytes, s.Newest = s.Messages+1, s.Bytes+m.Size, m.Arrival
		if m.Large() {
			s.largeBodies = appendNumbers(s.largeBodies, int64(m.LargeBody.Address), m.LargeBody.Length)
		}
		z.terms = m.AppendTerms(z.terms[:0])
		z.filters.Add(z.terms)
	}
	for kind := range z.encoded {
		z.encoded[kind] = z.filters.AppendSummary(z.encoded[kind][:0], filter.Kind(kind), minFilterBytes)
	}
	s.Terms = z.encoded
	return reader.Err()
}

// Run is consecutive chunks with one summary for each kind of term, so that a
// lookup passes over megabytes with one test. Its key holds its end, and its value is
//
//	first offset, number of chunks, filter summary.
type Run struct {
	First, End, Chunks int64
}

// Append encodes the run's value for one kind of term.
func (r Run) Append(out []byte, filters *filter.Summarizer, kind filter.Kind) []byte {
	return filters.AppendSummary(appendNumbers(out, r.First, r.Chunks), kind, 0)
}

// Decode reads a run from its key and value, and returns its filter summary.
func (r *Run) Decode(key, value []byte) (terms []byte, err error) {
	d := decoder{data: value}
	*r = Run{End: int64(LastNumber(key)), First: d.number(), Chunks: d.number()}
	return d.data, d.err()
}
