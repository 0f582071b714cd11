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
