package repair

import (
	"errors"
	"slices"

	"github.com/runnel/runnel/stream/internal/engine"
	"github.com/runnel/runnel/stream/internal/format"
)

// fullBatchBytes is the size at which the records gathered so far are applied.
const fullBatchBytes = 1 << 20

// target fills the database of a repaired copy. Its batches need not be
// consistent, since a directory that is not finished never opens.
type target struct {
	engine      *engine.Engine
	batch       *engine.Batch
	nextAddress uint64
	segments    map[uint64]format.Segment
	summarizer  format.Summarizer
}

func newTarget(e *engine.Engine) *target {
	return &target{engine: e, batch: e.NewBatch(), segments: map[uint64]format.Segment{}}
}

func (t *target) applyIfFull() error {
	if t.batch.Len() < fullBatchBytes {
		return nil
	}
	defer t.batch.Reset()
	return t.engine.Apply(t.batch)
}

func (t *target) putPayload(payload []byte) format.Extent {
	stored := format.Extent{Address: t.nextAddress, Length: int64(len(payload))}
	t.batch.Set(format.KindPayload.Key(stored.Address), payload)
	t.nextAddress += uint64(stored.Length)
	number := format.SegmentOf(stored.Address)
	t.segments[number] = t.segments[number].Plus(format.Segment{Live: stored.Length})
	return stored
}

// putLargeBody stores a body in parts, and returns the address of the first.
func (t *target) putLargeBody(body []byte) uint64 {
	address := t.nextAddress
	for part := range slices.Chunk(body, format.PartBytes) {
		t.putPayload(part)
	}
	return address
}

// putChunk stores a chunk that format.FilterChunk made, with its summary.
func (t *target) putChunk(log *storedLog, offsets format.Range, chunk []byte) {
	t.putSummary(log, format.Summary{First: offsets.First, End: offsets.End, Payload: t.putPayload(chunk)}, chunk)
}

// putHole covers offsets that have no message. It bears the arrival of the
// message before, so that arrivals still never decrease.
func (t *target) putHole(log *storedLog, offsets format.Range, arrival int64) {
	t.putSummary(log, format.Summary{First: offsets.First, End: offsets.End, Oldest: arrival, Newest: arrival}, nil)
}

func (t *target) putSummary(log *storedLog, summary format.Summary, chunk []byte) {
	_ = t.summarizer.Summarize(&summary, chunk, log.head.Options.MinFilterBytes) // the chunk is empty, or newly encoded
	t.batch.Set(format.KindSummary.Key(log.id, uint64(summary.End)), summary.Append(nil))
}

// finish stores the accounts and the counters, and puts everything in tables.
func (t *target) finish(counters format.Counters) error {
	for number, segment := range t.segments {
		t.batch.Set(format.KindSegment.Key(number), segment.Append(nil))
	}
	counters.Commit, counters.NextAddress = 1, t.nextAddress
	counters.ErasedAt, counters.ScrubCommit = 0, 0 // The copy has only what is live.
	t.batch.Set(format.KindCounters.Key(), counters.Append(nil))
	if err := errors.Join(t.engine.Apply(t.batch), t.engine.Flush()); err != nil {
		return err
	}
	return t.engine.MarkSynced(counters.Commit)
}
