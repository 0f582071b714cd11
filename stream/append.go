package stream

import "encoding/binary"

const (
	// maxBurstHeadBytes is the most that a burst's four varints take.
	maxBurstHeadBytes = 4 * binary.MaxVarintLen64
	// plainChunkFactor enlarges chunks that have no terms, as a replay pays for each chunk that it opens.
	plainChunkFactor = 3
)

// append gives offsets to a log's pending records and stores them. A few go to
// the tail as one burst; once there is half a chunk, the tail and the new
// records are sealed together. So a log written a message at a time ends up
// stored much like one written in bulk.
func (w *write) append(p *pendingAppend, now int64) error {
	log := p.log
	// What is dropped is urgent too: its original, or the log's deletion, may still await the fsync.
	w.urgent = w.urgent || !log.options.Async
	if log.deleted.Load() {
		return nil
	}
	change := logChange{log: log, head: log.applied}
	hasLargeBody, err := w.resolveSpecial(p, &change.head)
	if err != nil || p.count == 0 {
		return err
	}
	b := burst{first: change.head.next, arrival: max(now, change.head.newest), count: p.count, length: int64(len(p.records))}
	change.head.tally = tally{next: b.first + b.count, bytes: change.head.bytes + p.size, newest: b.arrival}
	// Only summaries lead to large bodies, so a tail holds none.
	if hasLargeBody || change.head.tailBytes+b.length >= int64(w.store.options.ChunkBytes/2) {
		err = w.seal(&change, b, p)
	} else {
		w.extendTail(&change, b, p.records)
	}
	w.changeLog(change)
	return err
}

// resolveSpecial drops duplicates from the pending records, and stores large bodies.
func (w *write) resolveSpecial(p *pendingAppend, h *head) (hasLargeBody bool, err error) {
	if len(p.special) == 0 {
		return false, nil
	}
	sequences := sequenceUpdate{write: w, log: p.log, head: h}
	kept, from := p.records[:0], 0
	for _, special := range p.special {
		fresh, err := sequences.advance(special.producer, special.sequence)
		if err != nil {
			return false, err
		}
		if !fresh {
			kept, from = append(kept, p.records[from:special.start]...), special.end
			p.count, p.size = p.count-1, p.size-special.size
		} else if special.largeBody != nil {
			hasLargeBody = true
			binary.BigEndian.PutUint64(p.records[special.end-8:], w.putLargeBody(special.largeBody))
		}
	}
	p.records = append(kept, p.records[from:]...)
	sequences.save()
	return hasLargeBody, nil
}

func (w *write) extendTail(change *logChange, b burst, records []byte) {
	var headBuffer [maxBurstHeadBytes]byte
	stored := w.setJoined(w.keyOf(kindTail, change.log.id, uint64(b.first)), b.appendHead(headBuffer[:0]), records)
	// A tail that has left the cache stays out until a reader or a seal needs it.
	if tail := change.log.cachedTail(); tail != nil || change.head.tailBytes == 0 {
		tail = append(tail, stored...)
		change.tail = tail
	}
	change.head.tailBytes += int64(len(stored))
}

// seal stores the tail and the burst as chunks of about equal size.
func (w *write) seal(change *logChange, b burst, p *pendingAppend) error {
	tail, err := w.currentTail(change.log)
	if err != nil {
		return err
	}
	w.removeTail(change.log, tail)
	records, chunkBytes := p.records, w.store.options.ChunkBytes
	if !p.hasTerms {
		chunkBytes *= plainChunkFactor
	}
	total := len(tail) + len(records)
	target := total / ((total + chunkBytes - 1) / chunkBytes)
	h := &change.head
	for rest := (decoder{data: records}); len(rest.data) > 0; tail = nil {
		records = rest.data
		for b.count = 0; len(rest.data) > 0 && (b.count == 0 || len(tail)+len(records)-len(rest.data) < target); b.count++ {
			rest.bytes()
		}
		b.length = int64(len(records) - len(rest.data))
		var headBuffer [maxBurstHeadBytes]byte
		if err := w.sealChunk(change.log, h.sealed, b.first+b.count, tail, b.appendHead(headBuffer[:0]), records[:b.length]); err != nil {
			return err
		}
		b.first += b.count
		h.sealed = b.first
	}
	h.tailBytes = 0
	return nil
}
