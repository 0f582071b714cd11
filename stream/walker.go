package stream

import (
	"errors"
	"fmt"

	"github.com/runnel/runnel/filter"
	"github.com/runnel/runnel/stream/internal/engine"
	"github.com/runnel/runnel/stream/internal/format"
)

// walker moves over the chunks of a log, with the tail as the last of them.
// It holds Store.reading and may pin Pebble's files, so it lives for one
// bounded read, and never across a wait.
type walker struct {
	log  *Log
	view view
	// chunk describes the chunk that the walker is at. For the tail, only first and end are set.
	chunk  format.Summary
	atTail bool
	// records is at the record after the one that read is showing. The visitor may move it on.
	records format.ChunkReader

	summaries *engine.Iterator
	runs      [filter.Kinds]*engine.Iterator
	key       []byte
	err       error

	chunksRead, chunksSkipped int64
}

// begin starts a walk of the log as it is in the view. End must follow, unless it fails.
func (w *walker) begin(log *Log, v view) error {
	*w = walker{log: log, view: v, key: w.key}
	return log.store.beginRead()
}

// end finishes the walk and returns its first error.
func (w *walker) end() error {
	store := w.log.store
	for _, iterator := range w.runs {
		if iterator != nil {
			w.check(iterator.Close())
		}
	}
	if w.summaries != nil {
		w.check(w.summaries.Close())
	}
	store.endRead()
	if w.chunksRead+w.chunksSkipped > 0 {
		store.activity.chunksRead.Add(w.chunksRead)
		store.activity.chunksSkipped.Add(w.chunksSkipped)
	}
	err := w.err
	*w = walker{key: w.key} // hold on to no tail and no block
	return store.engine.Inspect(err)
}

// check records an error, if there is one, and reports whether all is still well.
func (w *walker) check(err error) bool {
	if w.err == nil {
		w.err = err
	}
	return w.err == nil
}

func (w *walker) open(keys format.KeyRange) *engine.Iterator {
	iterator, err := w.log.store.engine.NewIterator(keys)
	w.check(err)
	return iterator
}

// seek moves to the first chunk that ends after the offset. It reports false
// if there is none, or on an error.
func (w *walker) seek(offset int64) bool {
	if w.err != nil || offset >= w.view.applied.Next {
		return false
	}
	tailInMemory := w.view.tail != nil || w.view.applied.TailBytes == 0
	if offset < w.view.applied.Sealed || !tailInMemory {
		if w.seekSealed(offset) {
			return w.checkReaches(offset)
		}
	}
	w.chunk, w.atTail = format.Summary{First: w.view.applied.Sealed, End: w.view.applied.Next}, true
	return w.checkReaches(offset)
}

func (w *walker) seekSealed(offset int64) bool {
	if w.summaries == nil {
		w.summaries = w.open(format.KindSummary.Of(w.log.id))
		if w.err != nil {
			return false
		}
	}
	if w.summaries.Valid() && !w.atTail && w.chunk.End == offset {
		return w.arrive(w.summaries.Next())
	}
	w.key = format.KindSummary.AppendKey(w.key[:0], w.log.id, uint64(offset+1))
	return w.arrive(w.summaries.SeekGE(w.key))
}

func (w *walker) arrive(valid bool) bool {
	if !valid {
		w.check(w.summaries.Error())
		return false
	}
	value, err := w.summaries.ValueAndErr()
	w.atTail = false
	return w.check(err) && w.check(w.chunk.Decode(w.summaries.Key(), value))
}

// checkReaches makes sure that no chunk has gone missing before the current
// one. Only a consumed log drops chunks above its floor.
func (w *walker) checkReaches(offset int64) bool {
	if w.err == nil && w.chunk.First > offset && !w.log.options.Consumed && !w.log.deleted.Load() {
		if from := max(offset, w.log.view().front.Floor); w.chunk.First > from {
			w.check(fmt.Errorf("%w: offsets %d to %d are missing", ErrDamaged, from, w.chunk.First-1))
		}
	}
	return w.err == nil
}

// read shows the current chunk's messages from an offset on, until visit
// returns false. It reports whether it reached the end of the chunk.
func (w *walker) read(from int64, m *Message, visit func(*Message) bool) (finished bool) {
	return w.load(func(chunk []byte) error {
		m.store = w.log.store
		if from <= w.chunk.First && !w.atTail {
			preload(chunk)
		}
		w.records = format.ReadChunk(chunk, from)
		for w.records.Next(&m.record) {
			m.show()
			if !visit(m) {
				return nil
			}
		}
		finished = true
		return w.records.Err()
	}) && finished
}

// cacheLineBytes is the unit in which processors fetch memory.
const cacheLineBytes = 64

// preload brings a chunk into the processor's cache. Each record says where the
// next one starts, so reading them would wait for memory once for each, while
// these loads overlap. The result and the directive keep them from being optimised away.
//
//go:noinline
func preload(chunk []byte) (sum byte) {
	for at := 0; at < len(chunk); at += cacheLineBytes {
		sum += chunk[at]
	}
	return sum
}

// load shows the current chunk's bytes to use, and reports whether all is well.
func (w *walker) load(use func(chunk []byte) error) bool {
	w.chunksRead++
	if !w.atTail {
		return w.check(w.log.store.engine.ReadPayload(w.chunk.Payload, use))
	}
	if w.view.tail == nil && w.view.applied.TailBytes > 0 && !w.check(w.loadTail()) {
		return false
	}
	return w.check(use(w.view.tail))
}

// loadTail reads through a clone of the iterator that found no chunk at the
// offset, and so from a moment at which the tail had not been sealed.
func (w *walker) loadTail() error {
	applied := w.view.applied
	iterator, err := engine.CloneIterator(w.summaries, applied.TailKeys(w.log.id))
	if err != nil {
		return err
	}
	w.view.tail, err = readTail(iterator, applied)
	if err != nil {
		return err
	}
	if int64(len(w.view.tail)) == applied.TailBytes {
		w.log.cacheTail(w.view.tail, applied)
		return nil
	}
	// Since the view was taken, only pruning can have changed it. Skipped offsets look like missing ones.
	if w.log.options.Consumed || w.log.deleted.Load() || applied.Skipped > 0 && w.log.view().applied != applied {
		return nil
	}
	next := max(applied.Sealed, w.log.view().front.Floor)
	for b := range format.Bursts(w.view.tail) {
		if b.First <= next {
			next = max(next, b.First+b.Count)
		}
	}
	if next < applied.Next {
		return fmt.Errorf("%w: offset %d is missing", ErrDamaged, next)
	}
	return nil
}

// walk runs a walk of the log as it is in the view.
func (l *Log) walk(v view, steps func(*walker) error) (err error) {
	var w walker
	if err := w.begin(l, v); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, w.end()) }()
	return l.store.engine.Inspect(steps(&w))
}
