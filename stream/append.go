package stream

import "github.com/runnel/runnel/stream/internal/format"

// plainChunkFactor enlarges chunks that have no terms, as a replay pays for each chunk that it opens.
const plainChunkFactor = 3

// append gives offsets to a log's pending records and stores them. A few go to
// the tail as one burst; once there is half a chunk, the tail and the new
// records are sealed together. So a log written a message at a time ends up
// stored much like one written in bulk.
func (w *write) append(p *pendingAppend, now int64) error {
	log := p.log
	// What is dropped is urgent too: its original, or the log's deletion, may still await the fsync.
	w.urgent = w.urgent || !log.options.Async
	if log.deleting {
		return nil
	}
	if p.hasPlacements {
		return w.appendPlaced(p, now)
	}
	change := log.latest()
	hasLargeBody, err := w.resolveSpecial(p, &change.head, now)
	if err != nil || p.count == 0 {
		return err
	}
	change.keys = p.keys()
	b := format.Burst{First: change.head.Next, Arrival: max(now, change.head.Newest), Count: p.count, Length: int64(len(p.records))}
	// Only summaries lead to large bodies, so a tail holds none.
	if hasLargeBody || change.head.TailBytes+b.Length >= int64(w.store.options.ChunkBytes/2) {
		err = w.seal(&change, b, p)
	} else {
		w.extendTail(&change, b, p.records)
	}
	if b.First == 0 {
		change.head.Began = b.Arrival
	}
	change.head.Next, change.head.Bytes, change.head.Newest = b.First+b.Count, change.head.Bytes+p.size, b.Arrival
	w.changeLog(change)
	return err
}

// resolveSpecial drops duplicates from the pending records, and stores large bodies.
func (w *write) resolveSpecial(p *pendingAppend, h *format.Head, now int64) (hasLargeBody bool, err error) {
	if len(p.special) == 0 {
		return false, nil
	}
	sequences := sequenceUpdate{write: w, log: p.log, head: h}
	kept, from := p.records[:0], 0
	for index := range p.special {
		special := &p.special[index]
		fresh, err := sequences.admit(special)
		if fresh {
			fresh, err = w.admitID(p.log, &special.id, now)
		}
		if err != nil {
			return false, err
		}
		if !fresh {
			kept, from = append(kept, p.records[from:special.start]...), special.end
			p.count, p.size = p.count-1, p.size-special.size
		} else if special.largeBody != nil {
			hasLargeBody = true
			format.SetBodyAddress(p.records[:special.end], w.putLargeBody(special.largeBody))
		}
	}
	p.records = append(kept, p.records[from:]...)
	sequences.save()
	return hasLargeBody, nil
}

func (w *write) extendTail(change *logChange, b format.Burst, records []byte) {
	var headBuffer [format.MaxBurstHeadBytes]byte
	stored := w.batch.SetJoined(w.keyOf(format.KindTail, change.log.id, uint64(b.First)), b.AppendHead(headBuffer[:0]), records)
	// A tail that has left the cache stays out until a reader or a seal needs it.
	// But a seal cannot read a burst that is in flight, so that is kept.
	if change.hasWholeTail() || w.store.replicated() {
		change.tail = append(change.tail, stored...)
	}
	change.head.TailBytes += int64(len(stored))
}

// seal stores the tail and the burst as chunks of about equal size.
func (w *write) seal(change *logChange, b format.Burst, p *pendingAppend) error {
	tail, err := w.wholeTail(change)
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
	for ; len(records) > 0; tail = nil {
		var taken []byte
		taken, records, b.Count = format.CutRecords(records, target-len(tail))
		b.Length = int64(len(taken))
		var headBuffer [format.MaxBurstHeadBytes]byte
		if err := w.sealChunk(change.log, h.Sealed, b.First+b.Count, tail, b.AppendHead(headBuffer[:0]), taken); err != nil {
			return err
		}
		b.First += b.Count
		h.Sealed = b.First
	}
	h.TailBytes, change.tail = 0, nil
	return nil
}
