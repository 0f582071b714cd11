package stream

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/runnel/runnel/stream/internal/format"
)

const (
	// bodyGrace is how long a scrub waits for the readers of large bodies whose
	// messages have gone. Without a limit, one stalled client would keep them on disk.
	bodyGrace = 10 * time.Second
	// bodyCheckInterval is how often it looks whether they have finished.
	bodyCheckInterval = 20 * time.Millisecond
)

// closeDiscardedBodies lets the reclaimer have every body that is garbage. A
// reader that has not finished within the grace gets an error.
func (s *Store) closeDiscardedBodies(ctx context.Context) error {
	// A reader that began before a body was discarded may still open it.
	s.reading.Lock()
	open := s.pins.list()
	s.reading.Unlock()
	var discarded []*Body
	for _, body := range open {
		isGarbage, err := s.engine.Get(format.KindGarbage.Key(body.whole.Address), func([]byte) error { return nil })
		if err != nil {
			return err
		}
		if isGarbage {
			discarded = append(discarded, body)
		}
	}
	isClosed := func(body *Body) bool { return body.closed.Load() }
	for deadline := time.Now().Add(bodyGrace); len(discarded) > 0 && time.Now().Before(deadline); {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(bodyCheckInterval):
		}
		discarded = slices.DeleteFunc(discarded, isClosed)
	}
	for _, body := range discarded {
		body.Close()
	}
	return nil
}

func (p *pinSet) list() []*Body {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Collect(maps.Keys(p.bodies))
}
