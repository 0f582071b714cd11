package stream

import (
	"fmt"
	"iter"
	"maps"
)

// segmentBytes is the span of payload addresses that is reclaimed as a unit.
const segmentBytes = 64 << 20

// segment counts the payload bytes stored in a span of addresses.
type segment struct {
	live int64
	// garbage is stored but no longer wanted.
	garbage int64
}

func segmentOf(address uint64) uint64 { return address / segmentBytes }

// segmentKeys covers a segment's keys of a kind that is keyed by address.
func segmentKeys(kind keyKind, number uint64) keyRange {
	return keyRange{kind.key(number * segmentBytes), kind.key((number + 1) * segmentBytes)}
}

// putPayload stores the parts, joined, at the next address. The value that it
// returns is valid until the write next stores something.
func (w *write) putPayload(parts ...[]byte) (extent, []byte) {
	address := w.counters.nextAddress
	value := w.setJoined(w.keyOf(kindPayload, address), parts...)
	w.counters.nextAddress += uint64(len(value))
	w.account(address, segment{live: int64(len(value))})
	return extent{address, int64(len(value))}, value
}

// putLargeBody stores a body in parts at consecutive addresses, and returns the first.
func (w *write) putLargeBody(body []byte) uint64 {
	address := w.counters.nextAddress
	for ; len(body) > 0; body = body[min(len(body), LargeBody):] {
		w.putPayload(body[:min(len(body), LargeBody)])
	}
	return address
}

// discardPayload leaves a payload for the reclaimer. Deleting it now would have
// its table rewritten for the sake of one key.
func (w *write) discardPayload(payload extent) {
	if payload.length == 0 {
		return // its address is some other payload's
	}
	w.value = appendNumbers(w.value[:0], payload.length)
	w.set(w.keyOf(kindGarbage, payload.address), w.value)
	w.account(payload.address, segment{live: -payload.length, garbage: payload.length})
}

func (w *write) discardLargeBody(body extent) {
	for part := range body.parts() {
		w.discardPayload(part)
	}
}

// parts yields the payloads that a large body is stored in.
func (e extent) parts() iter.Seq[extent] {
	return func(yield func(extent) bool) {
		for start := int64(0); start < e.length; start += LargeBody {
			if !yield(extent{e.address + uint64(start), min(e.length-start, LargeBody)}) {
				return
			}
		}
	}
}

func (w *write) account(address uint64, change segment) {
	number := segmentOf(address)
	current, changed := w.segments[number]
	if !changed {
		current = w.store.segments[number]
	}
	w.segments[number] = segment{current.live + change.live, current.garbage + change.garbage}
}

func (w *write) saveSegments() {
	for number, current := range w.segments {
		if current == (segment{}) {
			w.remove(w.keyOf(kindSegment, number), 0)
		} else {
			w.value = appendNumbers(w.value[:0], current.live, current.garbage)
			w.set(w.keyOf(kindSegment, number), w.value)
		}
	}
}

func (w *write) installSegments() {
	maps.Copy(w.store.segments, w.segments)
	for number, current := range w.segments {
		if current == (segment{}) {
			delete(w.store.segments, number)
		}
	}
}

func (s *Store) loadSegment(key, value []byte) error {
	d := decoder{data: value}
	s.segments[firstNumber(key)] = segment{live: d.number(), garbage: d.number()}
	return d.err()
}

// readPayload shows a payload to use, in place. The caller holds reading.
func (s *Store) readPayload(payload extent, use func([]byte) error) error {
	if payload.length == 0 {
		return use(nil)
	}
	found, err := s.get(kindPayload.key(payload.address), func(value []byte) error {
		if int64(len(value)) != payload.length {
			return fmt.Errorf("%w: the payload at %d has %d bytes, not %d", ErrDamaged, payload.address, len(value), payload.length)
		}
		return use(value)
	})
	if err == nil && !found {
		err = s.inspect(fmt.Errorf("%w: the payload at %d is missing", ErrDamaged, payload.address))
	}
	return err
}
