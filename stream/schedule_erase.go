package stream

import (
	"bytes"
	"time"

	"github.com/runnel/runnel/stream/internal/engine"
	"github.com/runnel/runnel/stream/internal/format"
)

// ScheduledAfter returns the entries that follow one which it returned before,
// or the zero Scheduled, whether or not they are due. They come in the order of
// Due, and it stops once it has maxBytes. It returns none at the end.
//
// It starts again from the first if a correction of the clock has reordered them
// since. So it misses none, unless Due is called at the same time.
func (s *Store) ScheduledAfter(last Scheduled, maxBytes int) (entries []Scheduled, err error) {
	if err := s.awaitApplied(); err != nil {
		return nil, err
	}
	keys := format.KindScheduled.All()
	moves := s.schedule.moves.Load()
	if last.key != nil && last.moves == moves {
		keys.Lower = format.Successor(last.key)
	}
	err = s.scan(keys, func(key, value []byte) error {
		entries = append(entries, Scheduled{Due: time.UnixMicro(int64(format.FirstNumber(key))), Value: bytes.Clone(value), key: bytes.Clone(key), moves: moves})
		maxBytes -= len(key) + len(value)
		if maxBytes <= 0 {
			return engine.ErrStop
		}
		return nil
	})
	return entries, err
}

// EraseScheduled is Unschedule for an entry that must go for good, as in Erase.
func (b *Batch) EraseScheduled(entry Scheduled) {
	b.Unschedule(entry)
	b.changes = append(b.changes, func(w *write) error {
		w.noteErasure()
		return nil
	})
}
