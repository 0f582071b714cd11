package stream

import (
	"github.com/runnel/runnel/filter"
)

// summary describes a sealed chunk, so that seeks, retention and filters can
// pass over it without reading it. Its key holds its end, and its value is
//
//	first, messages, bytes, oldest, newest, address, length,
//	the large bodies' addresses and lengths, after their total length,
//	a filter summary for each kind of term, each after its length.
//
// One with no messages has no payload: it stands for offsets that a repair gave up.
type summary struct {
	// first and end bound the chunk's offsets. They do not change when holes are made.
	first, end      int64
	messages, bytes int64
	oldest, newest  int64 // arrival times, in microseconds
	payload         extent
	largeBodies     []byte
	terms           [filter.Kinds][]byte
}

func (s *summary) decode(key, value []byte) error {
	d := decoder{data: value}
	s.end = int64(lastNumber(key))
	s.first, s.messages, s.bytes, s.oldest, s.newest = d.number(), d.number(), d.number(), d.number(), d.number()
	s.payload = d.extent()
	s.largeBodies = d.bytes()
	for kind := range s.terms {
		s.terms[kind] = d.bytes()
	}
	return d.err()
}

func (d *decoder) extent() extent { return extent{address: uint64(d.number()), length: d.number()} }

// admits reports whether the chunk may hold a message that the probe wants.
func (s *summary) admits(probe *filter.Probe) bool {
	for kind, terms := range s.terms {
		if !probe.AdmitsSummary(filter.Kind(kind), terms) {
			return false
		}
	}
	return true
}

func (s *summary) hasTerms() bool {
	for _, terms := range s.terms {
		if filter.HasTerms(terms) {
			return true
		}
	}
	return false
}

// sealChunk stores the parts as a chunk covering the offsets from first up to
// end, with its summary.
func (w *write) sealChunk(log *Log, first, end int64, parts ...[]byte) error {
	payload, chunk := w.putPayload(parts...)
	s := summary{first: first, end: end, payload: payload}
	w.summarizer.Reset()
	var m Message
	reader := readChunk(chunk, 0)
	for reader.next(&m) {
		if s.messages == 0 {
			s.oldest = m.arrival
		}
		s.messages, s.bytes, s.newest = s.messages+1, s.bytes+m.Size, m.arrival
		if m.Large() {
			s.largeBodies = appendNumbers(s.largeBodies, int64(m.large.address), m.large.length)
		}
		w.terms = m.appendTerms(w.terms[:0])
		w.summarizer.Add(w.terms)
	}
	w.saveSummary(log, &s)
	return reader.err()
}

// sealHole covers offsets that have no message. It bears the arrival time of
// the message before, so that times still never decrease.
func (w *write) sealHole(log *Log, hole Range, arrival int64) {
	w.summarizer.Reset()
	w.saveSummary(log, &summary{first: hole.First, end: hole.End, oldest: arrival, newest: arrival})
}

// saveSummary stores a summary, with the terms that the write's summarizer holds.
func (w *write) saveSummary(log *Log, s *summary) {
	w.value = appendNumbers(w.value[:0], s.first, s.messages, s.bytes, s.oldest, s.newest, int64(s.payload.address), s.payload.length)
	w.value = appendBytes(w.value, s.largeBodies)
	for kind := range filter.Kind(filter.Kinds) {
		w.key = w.summarizer.AppendSummary(w.key[:0], kind, log.options.MinFilterBytes)
		w.value = appendBytes(w.value, w.key)
	}
	w.set(w.keyOf(kindSummary, log.id, uint64(s.end)), w.value)
}
