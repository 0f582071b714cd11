package stream

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/runnel/runnel/stream/internal/format"
)

const (
	// slackUnits of garbage, in the engine's units, are not worth rewriting live data for.
	slackUnits = 2
	// garbageShare bounds garbage to this fraction of the live payloads, plus the slack.
	garbageShare = 4
	// shortGarbageShare is the fraction that is worth reclaiming at once while disk is short.
	shortGarbageShare = 8
	// calmPasses is how many passes garbage must stop growing for to count as settled.
	calmPasses = 5
	// smallKeysInterval is how often small keys are compacted if writing never pauses.
	smallKeysInterval = 2 * time.Minute
	// pieceUnits bounds what is compacted at once, since a compaction deletes nothing
	// until it has written everything. On a volume of 1 GiB or more it is a segment.
	pieceUnits = 4
)

// reclaimer gives disk back. Deleting a key frees nothing until its table is
// compacted, so it chooses where that pays, deletes, and compacts.
type reclaimer struct {
	store *Store
	// mu is held for a whole pass: two at once would count garbage off twice.
	mu jobLock
	// previous is the last pass's segments, and calm how long each has been unchanged.
	previous map[uint64]format.Segment
	calm     map[uint64]int

	// unit is the engine's, and short is set for a pass if disk is short.
	unit  int64
	short bool
	// restingPasses are skipped after a compaction had no room.
	restingPasses int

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
	r.unit, r.short = s.engine.UnitBytes(), s.engine.ShortOfRoom()
	if err := s.engine.ShrinkLogs(r.short); err != nil {
		return err
	}
	if r.restingPasses > 0 {
		r.restingPasses--
		return nil
	}
	s.writing.Lock()
	segments, current := maps.Clone(s.segments), s.counters
	s.writing.Unlock()
	err := r.reclaimSegments(ctx, r.choose(segments, format.SegmentOf(current.NextAddress)))
	if err := r.restIfNoRoom(err); err != nil {
		return err
	}
	return r.restIfNoRoom(r.compactSmallKeys(ctx, current.DeadBytes))
}

// restIfNoRoom passes on any other error. The emptiest segments come first, so
// once one has no room there is little point in trying the rest.
func (r *reclaimer) restIfNoRoom(err error) error {
	if !errors.Is(err, ErrNoRoom) {
		return err
	}
	r.restingPasses = calmPasses
	return nil
}

func (r *reclaimer) reclaimSegments(ctx context.Context, numbers []uint64) error {
	pieceEnd := func(address uint64) uint64 { return address + uint64(pieceUnits*r.unit) }
	for _, number := range numbers {
		if err := r.reclaimSegment(ctx, number, pieceEnd); err != nil {
			return err
		}
	}
	return nil
}

// choose picks the segments to reclaim: those that cost nothing to rewrite,
// those that are mostly garbage and have stopped changing, and as many more as
// the bound on garbage needs, the emptiest first. While disk is short it picks
// all that have much garbage.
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
		needed := r.short && each.Garbage >= each.Live/shortGarbageShare
		if free || settled || needed || total.Garbage > total.Live/garbageShare+slackUnits*r.unit {
			chosen = append(chosen, number)
			total.Garbage -= each.Garbage
		}
	}
	return chosen
}

// reclaimSegment works in pieces. pieceEnd says where the one that starts at an address ends.
func (r *reclaimer) reclaimSegment(ctx context.Context, number uint64, pieceEnd func(address uint64) uint64) error {
	s := r.store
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
	for len(garbage) > 0 {
		end := pieceEnd(garbage[0].Address)
		count, _ := slices.BinarySearchFunc(garbage, end, func(payload format.Extent, end uint64) int { return cmp.Compare(payload.Address, end) })
		if err := r.reclaimPayloads(ctx, garbage[:count]); err != nil {
			return err
		}
		garbage = garbage[count:]
	}
	return nil
}

func (r *reclaimer) reclaimPayloads(ctx context.Context, garbage []format.Extent) error {
	s := r.store
	first, last := garbage[0].Address, garbage[len(garbage)-1].Address
	keys := format.Between(format.KindPayload.Key(first), format.KindPayload.Key(last+1))
	err := s.writeAndApply(func(w *write) error {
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
	due := r.deadCalm >= calmPasses || time.Since(r.smallKeysCompacted) >= smallKeysInterval
	slack, share := slackUnits*r.unit, int64(garbageShare)
	if r.short {
		due, slack, share = true, r.unit/shortGarbageShare, shortGarbageShare
	}
	if !due || deadBytes < slack {
		return nil
	}
	s, keys := r.store, format.SmallKeys()
	used, err := s.engine.TableBytes(keys)
	if err != nil || deadBytes < used/share {
		return err
	}
	pieces, err := s.engine.CutAtTables(keys, uint64(pieceUnits*r.unit))
	if err != nil {
		return err
	}
	var refused error
	for _, piece := range pieces {
		err := s.engine.Compact(ctx, piece)
		if errors.Is(err, ErrNoRoom) {
			refused = err // a later piece may hold more that is dead
		} else if err != nil {
			return err
		}
	}
	if refused != nil {
		return refused
	}
	r.smallKeysCompacted = time.Now()
	return s.writeAndApply(func(w *write) error {
		w.counters.DeadBytes -= deadBytes
		w.compact = pieces
		return nil
	})
}
