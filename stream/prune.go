package stream

import (
	"context"
	"slices"

	"github.com/runnel/runnel/stream/internal/engine"
	"github.com/runnel/runnel/stream/internal/format"
)

// maxRewriteBytes bounds the chunks that one write of pruning rewrites.
const maxRewriteBytes = 1 << 20

// removal says which of a log's messages are no longer wanted: all those under
// floor, and those under below that are not in the wanted set.
type removal struct {
	floor, below int64
	wanted       offsetSet
	// count grows whenever more is unwanted.
	count int64
	// rewrite makes holes in chunks of which a good part is unwanted.
	rewrite bool
	// fully makes them wherever anything is, as a scrub must.
	fully bool
}

func (r *removal) wantsRecord(m *format.Record) bool {
	return m.Offset >= r.below || m.Offset >= r.floor && r.wanted.has(m.Offset)
}

// kept counts the wanted offsets of a chunk. Those from below on may be holes.
func (r *removal) kept(chunk *format.Summary) int64 {
	return max(0, chunk.End-max(chunk.First, r.below)) + r.wanted.count(chunk.First, min(chunk.End, r.below))
}

// chunkEdit drops a chunk, or replaces it with one that has holes.
type chunkEdit struct {
	first, end      int64
	newest          int64
	payload         format.Extent
	summaryBytes    int
	remainder       []byte
	largeBodies     []format.Extent // that go
	messages, bytes int64           // that go
}

// prune removes unwanted messages from storage, in bounded writes. No two of
// them concern one chunk, so none waits for the one before.
func (l *Log) prune(ctx context.Context, r removal) error {
	start := l.view().front.Pruned
	for offset, done := start, false; !done; {
		if err := ctx.Err(); err != nil {
			return err
		}
		var edits []chunkEdit
		err := l.walk(l.view(), func(w *walker) (err error) {
			edits, offset, done, err = planEdits(w, &r, offset)
			w.chunksRead = 0 // this is no reader's doing
			return err
		})
		if err != nil {
			return err
		}
		if err := l.writeEdits(&r, edits, done); err != nil {
			return err
		}
	}
	if f := l.view().front; f.RunsEnd > start && f.Pruned > start {
		return l.removeRuns(ctx, start, f.Pruned)
	}
	return nil
}

// writeEdits leaves out the rewritten chunks if there is no room for them, as
// their old copies take disk until they are reclaimed.
func (l *Log) writeEdits(r *removal, edits []chunkEdit, last bool) error {
	rewritten := 0
	for _, edit := range edits {
		rewritten += len(edit.remainder)
	}
	reserved, err := l.store.reserve(rewritten, engine.Moving)
	if err != nil && r.fully {
		return err
	}
	if err != nil {
		edits = slices.DeleteFunc(edits, func(edit chunkEdit) bool { return len(edit.remainder) > 0 })
		l.tidy.calm = 0 // so that a later pass rewrites them
	} else {
		defer l.store.engine.Release(reserved)
	}
	return l.changeFront(func(w *write, f *format.Front) error { return l.applyEdits(w, f, r, edits, last) })
}

func planEdits(w *walker, r *removal, offset int64) (edits []chunkEdit, next int64, done bool, err error) {
	rewritten := 0
	for ; offset < min(r.below, w.view.applied.Sealed) && w.seek(offset) && !w.atTail; offset = w.chunk.End {
		if len(edits) >= tidyBatchKeys || rewritten >= maxRewriteBytes {
			return edits, offset, false, nil
		}
		chunk := &w.chunk
		edit := chunkEdit{first: chunk.First, end: chunk.End, payload: chunk.Payload, newest: chunk.Newest}
		for _, terms := range chunk.Terms {
			edit.summaryBytes += len(terms)
		}
		switch kept := r.kept(chunk); {
		case kept == 0:
			edit.messages, edit.bytes = chunk.Messages, chunk.Bytes
			edit.largeBodies = slices.Collect(chunk.LargeBodies())
			edits = append(edits, edit)
		case r.rewrite && (kept < chunk.Messages || chunk.First < r.below && chunk.End > r.below):
			if !w.load(func(stored []byte) error { return edit.makeHoles(stored, r.wantsRecord) }) {
				return nil, offset, true, nil
			}
			// Sizes vary, so only the chunk itself tells whether the holes are worth a write.
			if r.worthRewriting(&edit, int(chunk.Payload.Length)) {
				edits, rewritten = append(edits, edit), rewritten+len(edit.remainder)
			}
		}
	}
	return edits, offset, true, nil
}

// worthRewriting allows an eighth of a chunk to be waste.
func (r *removal) worthRewriting(edit *chunkEdit, storedBytes int) bool {
	return r.fully && edit.messages > 0 || len(edit.largeBodies) > 0 || len(edit.remainder) < storedBytes-storedBytes/8
}

func (e *chunkEdit) makeHoles(chunk []byte, keep func(*format.Record) bool) (err error) {
	e.remainder, err = format.FilterChunk(chunk, func(m *format.Record) bool {
		if keep(m) {
			return true
		}
		e.messages, e.bytes = e.messages+1, e.bytes+m.Size
		if m.Large() {
			e.largeBodies = append(e.largeBodies, m.LargeBody)
		}
		return false
	})
	return err
}

// discard gives up the old chunk, and the large bodies that go.
func (e *chunkEdit) discard(w *write) {
	w.discardPayload(e.payload)
	for _, body := range e.largeBodies {
		w.discardLargeBody(body)
	}
}

// saveRemainder stores a summary even for a chunk with no message left, to tell its holes from damage.
func (e *chunkEdit) saveRemainder(w *write, l *Log) error {
	summary := format.Summary{First: e.first, End: e.end, Oldest: e.newest, Newest: e.newest}
	if len(e.remainder) > 0 {
		summary.Payload, _ = w.putPayload(e.remainder)
	}
	return w.saveSummary(l, summary, e.remainder)
}

func (l *Log) applyEdits(w *write, f *format.Front, r *removal, edits []chunkEdit, last bool) error {
	for _, edit := range edits {
		edit.discard(w)
		// Only offsets that have been passed may go without a summary.
		if len(edit.remainder) == 0 && edit.end <= r.below {
			w.remove(w.keyOf(format.KindSummary, l.id, uint64(edit.end)), edit.summaryBytes)
		} else if err := edit.saveRemainder(w, l); err != nil {
			return err
		}
		if edit.end <= r.floor {
			f.Pruned = edit.end
		}
	}
	latest := l.latest()
	if last && r.rewrite && r.below > latest.head.Sealed && latest.head.TailBytes > 0 && !l.deleting {
		tail, err := w.wholeTail(&latest)
		if err != nil {
			return err
		}
		var edit chunkEdit
		if err := edit.makeHoles(tail, r.wantsRecord); err != nil {
			return err
		}
		if r.worthRewriting(&edit, len(tail)) {
			w.replaceTail(l, tail, edit.remainder)
			edits = append(edits, edit)
		}
	}
	// Retention counts what it removes when it moves the floor. Settlement does so here.
	if l.options.Consumed {
		f.Floor = max(f.Floor, r.floor)
		for _, edit := range edits {
			f.Messages, f.Bytes = f.Messages+edit.messages, f.Bytes+edit.bytes
		}
	}
	return nil
}
