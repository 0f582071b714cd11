package stream

import "time"

const (
	// aheadStepBytes is how much a cursor reads between two requests to read
	// ahead. Each reaches two steps past the cursor.
	aheadStepBytes = 512 << 10
	// aheadStepTime is the most that a step may take. What was read for a slower
	// cursor could leave the cache unused, and too few can be this fast to fill it.
	aheadStepTime = 20 * time.Millisecond
	// aheadCacheBytes is the smallest cache that is worth reading ahead into.
	aheadCacheBytes = 32 * aheadStepBytes
	// aheadRequests may wait. Any more are dropped: the cores are then busy anyway.
	aheadRequests = 2
)

// aheadRequest asks for a log's chunks between two offsets to be brought into the cache.
type aheadRequest struct {
	log       *Log
	from, end int64
}

// readAhead follows one cursor's pace. During a replay it has the next chunks read,
// checked and decompressed on another core, while the cursor's owner sends these.
type readAhead struct {
	// bytes and offsets are what the cursor has passed since the step began.
	bytes, offsets int64
	began          time.Time
	// requested is the end of the last request.
	requested int64
}

// passed notes that the cursor has finished the walker's chunk.
func (a *readAhead) passed(w *walker) {
	store := w.log.store
	if w.atTail || store.options.CacheBytes < aheadCacheBytes {
		return
	}
	a.bytes += w.chunk.Payload.Length
	a.offsets += w.chunk.Messages
	if a.bytes < aheadStepBytes {
		return
	}
	request := aheadRequest{log: w.log, from: max(a.requested, w.chunk.End), end: w.chunk.End + 2*a.offsets}
	now := time.Now()
	fast := now.Sub(a.began) < aheadStepTime
	a.bytes, a.offsets, a.began = 0, 0, now
	if !fast || request.from >= min(request.end, w.view.applied.Sealed) {
		return
	}
	select {
	case store.ahead <- request:
		a.requested = request.end
	default:
	}
}

// readAheadUntilDone serves requests until the store stops.
func (s *Store) readAheadUntilDone() {
	for {
		select {
		case <-s.running.Done():
			return
		case request := <-s.ahead:
			_ = request.serve() // the cursor meets any failure itself
		}
	}
}

func (r aheadRequest) serve() error {
	v := r.log.view()
	return r.log.walk(v, func(w *walker) error {
		left := int64(4 * aheadStepBytes) // the next messages may be far larger than the last
		for offset := max(r.from, v.front.Floor); offset < min(r.end, v.applied.Sealed) && left > 0; offset = w.chunk.End {
			if !w.seek(offset) || !w.load(func([]byte) error { return nil }) {
				break
			}
			left -= w.chunk.Payload.Length
		}
		w.chunksRead = 0 // the cursor counts them
		return nil
	})
}
