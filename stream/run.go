package stream

import (
	"github.com/runnel/runnel/filter"
	"github.com/runnel/runnel/stream/internal/format"
)

// chunksPerRun is how many chunks share the summaries of a run. Runs are derived
// from the chunks in the background. They hold only hints, so holes made later
// leave them true.
const chunksPerRun = 128

// probeRun finds the run that holds the offset, and reports whether it may
// hold a match. If there is no such run, it admits an empty one.
func (w *walker) probeRun(offset int64, probe *filter.Probe) (found format.Run, admitted bool) {
	found = format.Run{First: offset, End: offset}
	if offset >= w.view.front.RunsEnd {
		return found, true
	}
	for kind := range filter.Kind(filter.Kinds) {
		if !probe.Tests(kind) {
			continue
		}
		if w.runs[kind] == nil {
			keys := format.Between(format.AppendRunKey(nil, w.log.id, kind, 0), format.AppendRunKey(nil, w.log.id, kind+1, 0))
			w.runs[kind] = w.open(keys)
			if w.err != nil {
				break
			}
		}
		iterator := w.runs[kind]
		w.key = format.AppendRunKey(w.key[:0], w.log.id, kind, offset+1)
		if !iterator.SeekGE(w.key) {
			w.check(iterator.Error())
			break
		}
		value, err := iterator.ValueAndErr()
		if !w.check(err) {
			break
		}
		var candidate format.Run
		terms, err := candidate.Decode(iterator.Key(), value)
		if !w.check(err) || candidate.First > offset {
			break
		}
		found = candidate
		if !probe.AdmitsSummary(kind, terms) {
			w.chunksSkipped += found.Chunks
			return found, false
		}
	}
	return found, true
}

// summarizeRuns summarises every complete run of the log that has no summary.
func (l *Log) summarizeRuns() error {
	for {
		v := l.view()
		first := max(v.front.RunsEnd, v.front.Floor)
		if v.applied.Sealed-first < chunksPerRun || v.applied.Sealed == l.tidy.shortOfRunAt {
			return nil
		}
		var summarizer filter.Summarizer
		next, err := l.collectRun(v, first, &summarizer)
		if err != nil || next.Chunks < chunksPerRun {
			l.tidy.shortOfRunAt = v.applied.Sealed
			return err
		}
		var values [filter.Kinds][]byte
		for kind := range values {
			values[kind] = next.Append(nil, &summarizer, filter.Kind(kind))
		}
		err = l.changeFront(func(w *write, f *format.Front) error {
			for kind, value := range values {
				w.set(format.AppendRunKey(nil, l.id, filter.Kind(kind), next.End), value)
			}
			f.RunsEnd = next.End
			return nil
		})
		if err != nil {
			return err
		}
	}
}

// collectRun counts the chunks from an offset on and, if they make a run,
// gives their terms to the summarizer.
func (l *Log) collectRun(v view, first int64, summarizer *filter.Summarizer) (format.Run, error) {
	next := format.Run{First: first, End: first}
	err := l.walk(v, func(w *walker) error {
		for next.Chunks < chunksPerRun && w.seek(next.End) && !w.atTail {
			next.End, next.Chunks = w.chunk.End, next.Chunks+1
		}
		if next.Chunks < chunksPerRun {
			return nil
		}
		var m Message
		var terms []filter.Term
		for offset := first; offset < next.End && w.seek(offset); offset = w.chunk.End {
			if !w.chunk.HasTerms() {
				summarizer.Add(nil)
				continue
			}
			w.read(offset, &m, func(m *Message) bool {
				terms = m.record.AppendTerms(terms[:0])
				summarizer.Add(terms)
				return true
			})
		}
		w.chunksRead = 0 // this is no reader's doing
		return nil
	})
	return next, err
}
