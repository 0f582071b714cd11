package stream

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/runnel/runnel/stream/internal/format"
)

const (
	// slackBytes of garbage are not worth rewriting live data for.
	slackBytes = 32 << 20
	// garbageShare bounds garbage to this fraction of the live payloads, plus the slack.
	garbageShare = 4
	// calmPasses is how many passes garbage must stop growing for to count as settled.
	calmPasses = 5
	// smallKeysInterval is how often small keys are compacted if writing never pauses.
	smallKeysInterval = 2 * time.Minute
	// pieceBytes bounds the disk that compacting them needs. A compaction deletes
	// nothing until it has written everything, and scheduled entries can be many GiB.
	pieceBytes = 2 * format.SegmentBytes
)

// reclaimer gives disk back. Deleting a key frees nothing until its table is
// compacted, so it chooses where that pays, deletes, and compacts.
type reclaimer struct {
	store *Store
	// mu is held for a whole pass: two at once would count garbage off twice.
	mu sync.Mutex
	// previous is the last pass's segments, and calm how long each has been unchanged.
	previous map[uint64]format.Segment
	calm     map[uint64]int

	deadBytes, deadCalm int64
	smallKeysCompacted  time.Time
}

func (r *reclaimer) reclaim(ctx context.Context) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	s := r.store
	if s.Health().Damage != nil {
		return nil // leave the files as they are, for repair
	}
	s.writing.Lock()
	segments, current := maps.Clone(s.segments), s.counters
	s.writing.Unlock()
	for _, number := range r.choose(segments, format.SegmentOf(current.NextAddress)) {
		if err := s.reclaimSegment(ctx, number); err != nil {
			return err
		}
	}
	if err := s.engine.ShrinkLogs(); err != nil {
		return err
	}
	return r.compactSmallKeys(ctx, current.DeadBytes)
}

// choose picks the segments to reclaim: those that cost nothing to rewrite,
// those that are mostly garbage and have stopped changing, and as many more as
// the bound on garbage needs, the emptiest first.
func (r *reclaimer) choose(segments map[uint64]format.Segment, open uint64) (chosen []uint64) {
	var total format.Segment
	var candidates []uint64
	calm := map[uint64]int{}
	for number, each := range segments {
		total = total.Plus(each)
		if each.Garbage > 0 {
			candidates = append(candidates, number)
			if r.previous[number] == each {
				calm[number] = r.calm[number] + 1
			}
		}
	}
	r.previous, r.calm = segments, calm
	liveShare := func(number uint64) float64 {
		return float64(segments[number].Live) / float64(segments[number].Live+segments[number].Garbage)
	}
	slices.SortFunc(candidates, func(x, y uint64) int {
		return cmp.Or(cmp.Compare(liveShare(x), liveShare(y)), cmp.Compare(x, y))
	})
	for _, number := range candidates {
		each := segments[number]
		free := each.Live == 0 && number != open
		settled := each.Garbage >= each.Live && calm[number] >= calmPasses
		if free || settled || total.Garbage > total.Live/garbageShare+slackBytes {
			chosen = append(chosen, number)
			total.Garbage -= each.Garbage
		}
	}
	return chosen
}

func (s *Store) reclaimSegment(ctx context.Context, number uint64) error {
	var garbage []format.Extent
	err := s.scan(format.KindGarbage.InSegment(number), func(key, value []byte) error {
		payload, err := format.DecodeGarbage(key, value)
		garbage = append(garbage, payload)
		return err
	})
	if err != nil {
		return err
	}
	// A reader that began before a payload was discarded may still read it, or
	// pin it. None that begins now can find it.
	s.reading.Lock()
	garbage = slices.DeleteFunc(garbage, func(payload format.Extent) bool { return s.pins.holds(payload.Address) })
	s.reading.Unlock()
	if len(garbage) == 0 {
		return nil
	}
	first, last := garbage[0].Address, garbage[len(garbage)-1].Address
	keys := format.Between(format.KindPayload.Key(first), format.KindPayload.Key(last+1))
	err = s.writeAndApply(func(w *write) error {
		w.compact = []format.KeyRange{keys}
		for _, payload := range garbage {
			w.batch.Delete(w.keyOf(format.KindPayload, payload.Address))
		}
		return nil
	})
	if err != nil {
		return err
	}
	if err := s.engine.Compact(ctx, keys); err != nil {
		return err
	}
	// The garbage is forgotten last, so that a crash before here repeats the work.
	return s.writeAndApply(func(w *write) error {
		for _, payload := range garbage {
			w.remove(w.keyOf(format.KindGarbage, payload.Address), 0)
			w.account(payload.Address, format.Segment{Garbage: -payload.Length})
		}
		return nil
	})
}

// compactSmallKeys compacts all but the payloads, once enough of them are dead.
// While writing goes on, Pebble's own compactions mostly see to that.
func (r *reclaimer) compactSmallKeys(ctx context.Context, deadBytes int64) error {
	// Some keys die even on a quiet store, so calm allows for a trickle.
	const trickleBytes = 64 << 10
	r.deadCalm++
	if deadBytes-r.deadBytes > trickleBytes {
		r.deadCalm = 0
	}
	r.deadBytes = deadBytes
	if deadBytes < slackBytes || r.deadCalm < calmPasses && time.Since(r.smallKeysCompacted) < smallKeysInterval {
		return nil
	}
	s, keys := r.store, format.SmallKeys()
	used, err := s.engine.TableBytes(keys)
	if err != nil || deadBytes < used/garbageShare {
		return err
	}
	pieces, err := s.engine.CutAtTables(keys, pieceBytes)
	if err != nil {
		return err
	}
	for _, piece := range pieces {
		if err := s.engine.Compact(ctx, piece); err != nil {
			return err
		}
	}
	r.smallKeysCompacted = time.Now()
	return s.writeAndApply(func(w *write) error {
		w.counters.DeadBytes -= deadBytes
		w.compact = pieces
		return nil
	})
}
