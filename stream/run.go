package stream

import (
	"github.com/runnel/runnel/filter"
)

// A run is consecutive chunks with one summary for each kind of term, so that
// a lookup passes over megabytes with one test, and needs no index. Its value is
//
//	first offset, number of chunks, filter summary.
//
// Runs are derived from the chunks in the background. They hold only hints, so
// holes made later leave them true.
const chunksPerRun = 128

type run struct {
	first, end, chunks int64
}

func runKey(out []byte, log uint64, kind filter.Kind, end int64) []byte {
	return kindRun.appendKey(out, log, uint64(kind), uint64(end))
}

// probeRun finds the run that holds the offset, and reports whether it may
// hold a match. If there is no such run, it admits an empty one.
func (w *walker) probeRun(offset int64, probe *filter.Probe) (found run, admitted bool) {
	found = run{first: offset, end: offset}
	if offset >= w.view.front.runsEnd {
		return found, true
	}
	for kind := range filter.Kind(filter.Kinds) {
		if !probe.Tests(kind) {
			continue
		}
		if w.runs[kind] == nil {
			keys := keyRange{runKey(nil, w.log.id, kind, 0), runKey(nil, w.log.id, kind+1, 0)}
			if w.runs[kind] = w.open(keys); w.err != nil {
				break
			}
		}
		iterator := w.runs[kind]
		if w.key = runKey(w.key[:0], w.log.id, kind, offset+1); !iterator.SeekGE(w.key) {
			w.fail(iterator.Error())
			break
		}
		value, err := iterator.ValueAndErr()
		d := decoder{data: value}
		candidate := run{end: int64(lastNumber(iterator.Key())), first: d.number(), chunks: d.number()}
		if !w.fail(err) || !w.fail(d.err()) || candidate.first > offset {
			break
		}
		if found = candidate; !probe.AdmitsSummary(kind, d.data) {
			w.chunksSkipped += found.chunks
			return found, false
		}
	}
	return found, true
}

// summarizeRuns summarises every complete run of the log that has no summary.
func (l *Log) summarizeRuns() error {
	for {
		v := l.view()
		first := max(v.front.runsEnd, v.front.floor)
		if v.applied.sealed-first < chunksPerRun || v.applied.sealed == l.tidy.shortOfRunAt {
			return nil
		}
		var summarizer filter.Summarizer
		next, err := l.collectRun(v, first, &summarizer)
		if err != nil || next.chunks < chunksPerRun {
			l.tidy.shortOfRunAt = v.applied.sealed
			return err
		}
		var values [filter.Kinds][]byte
		for kind := range values {
			values[kind] = summarizer.AppendSummary(appendNumbers(nil, next.first, next.chunks), filter.Kind(kind), 0)
		}
		err = l.changeFront(func(w *write, f *front) error {
			for kind, value := range values {
				w.set(runKey(nil, l.id, filter.Kind(kind), next.end), value)
			}
			f.runsEnd = next.end
			return nil
		})
		if err != nil {
			return err
		}
	}
}

// collectRun counts the chunks from an offset on and, if they make a run,
// gives their terms to the summarizer.
func (l *Log) collectRun(v view, first int64, summarizer *filter.Summarizer) (run, error) {
	next := run{first: first, end: first}
	err := l.walk(v, func(w *walker) error {
		for next.chunks < chunksPerRun && w.seek(next.end) && !w.atTail {
			next.end, next.chunks = w.chunk.end, next.chunks+1
		}
		if next.chunks < chunksPerRun {
			return nil
		}
		var m Message
		var terms []filter.Term
		for offset := first; offset < next.end && w.seek(offset); offset = w.chunk.end {
			if !w.chunk.hasTerms() {
				summarizer.Add(nil)
				continue
			}
			w.read(offset, &m, func(m *Message) bool {
				terms = m.appendTerms(terms[:0])
				summarizer.Add(terms)
				return true
			})
		}
		w.chunksRead = 0 // this is no reader's doing
		return nil
	})
	return next, err
}
