package stream

import (
	"maps"

	"github.com/runnel/runnel/stream/internal/format"
)

// putPayload stores the parts, joined, at the next address. The value that it
// returns is valid until the write next stores something.
func (w *write) putPayload(parts ...[]byte) (format.Extent, []byte) {
	address := w.counters.NextAddress
	value := w.batch.SetJoined(w.keyOf(format.KindPayload, address), parts...)
	w.counters.NextAddress += uint64(len(value))
	w.account(address, format.Segment{Live: int64(len(value))})
	return format.Extent{Address: address, Length: int64(len(value))}, value
}

// putLargeBody stores a body in parts at consecutive addresses, and returns the first.
func (w *write) putLargeBody(body []byte) uint64 {
	address := w.counters.NextAddress
	for ; len(body) > 0; body = body[min(len(body), LargeBody):] {
		w.putPayload(body[:min(len(body), LargeBody)])
	}
	return address
}

// discardPayload leaves a payload for the reclaimer. Deleting it now would have
// its table rewritten for the sake of one key.
func (w *write) discardPayload(payload format.Extent) {
	if payload.Length == 0 {
		return // its address is some other payload's
	}
	w.value = format.AppendNumber(w.value[:0], payload.Length)
	w.set(w.keyOf(format.KindGarbage, payload.Address), w.value)
	w.account(payload.Address, format.Segment{Live: -payload.Length, Garbage: payload.Length})
}

func (w *write) discardLargeBody(body format.Extent) {
	for part := range body.Parts() {
		w.discardPayload(part)
	}
}

func (w *write) account(address uint64, change format.Segment) {
	number := format.SegmentOf(address)
	current, changed := w.segments[number]
	if !changed {
		current = w.store.segments[number]
	}
	w.segments[number] = current.Plus(change)
}

func (w *write) saveSegments() {
	for number, current := range w.segments {
		if current == (format.Segment{}) {
			w.remove(w.keyOf(format.KindSegment, number), 0)
		} else {
			w.value = current.Append(w.value[:0])
			w.set(w.keyOf(format.KindSegment, number), w.value)
		}
	}
}

func (w *write) installSegments() {
	maps.Copy(w.store.segments, w.segments)
	for number, current := range w.segments {
		if current == (format.Segment{}) {
			delete(w.store.segments, number)
		}
	}
}

func (s *Store) loadSegment(key, value []byte) error {
	var stored format.Segment
	err := stored.Decode(value)
	s.segments[format.FirstNumber(key)] = stored
	return err
}
