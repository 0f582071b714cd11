package stream

import "github.com/runnel/runnel/stream/internal/format"

// sealChunk stores the parts as a chunk covering the offsets from first up to
// end, with its summary.
func (w *write) sealChunk(log *Log, first, end int64, parts ...[]byte) error {
	payload, chunk := w.putPayload(parts...)
	return w.saveSummary(log, format.Summary{First: first, End: end, Payload: payload}, chunk)
}

// saveSummary completes a summary from its chunk, and stores it.
func (w *write) saveSummary(log *Log, s format.Summary, chunk []byte) error {
	err := w.summarizer.Summarize(&s, chunk, log.options.MinFilterBytes)
	w.value = s.Append(w.value[:0])
	w.set(w.keyOf(format.KindSummary, log.id, uint64(s.End)), w.value)
	return err
}

// sealTail stores a log's tail, and the bursts that follow it, as one chunk that reaches to end.
func (w *write) sealTail(change *logChange, end int64, bursts []byte) error {
	tail, err := w.wholeTail(change)
	if err != nil {
		return err
	}
	w.removeTail(change.log, tail)
	first := change.head.Sealed
	change.head.Sealed, change.head.TailBytes, change.tail = end, 0, nil
	return w.sealChunk(change.log, first, end, tail, bursts)
}
