package stream

import "github.com/runnel/runnel/stream/internal/engine"

// ErrNoRoom refuses messages that would take the disk that the store needs for
// its own work. Try again later: room comes back as the store catches up, and as
// messages are removed.
var ErrNoRoom = engine.ErrNoRoom

// reserve sets aside the disk for a write of about that many bytes. It returns
// what to give to the engine's Release once the write is made.
func (s *Store) reserve(bytes int, purpose engine.Purpose) (reserved int, err error) {
	if bytes == 0 {
		return 0, nil
	}
	// The engine counts a write only when it is applied.
	if s.replicated() {
		s.pipeline.mu.Lock()
		bytes += s.pipeline.inFlightBytes
		s.pipeline.mu.Unlock()
	}
	return bytes, s.engine.Reserve(bytes, purpose)
}

// purpose lets a batch that moves messages go on when new ones must wait, since it frees as much as it takes.
func (b *Batch) purpose() engine.Purpose {
	if len(b.settlements) > 0 || b.unschedules {
		return engine.Moving
	}
	return engine.Adding
}
