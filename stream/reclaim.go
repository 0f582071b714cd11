package stream

import (
	"bytes"
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/cockroachdb/pebble/v2"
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
	pieceBytes = 2 * segmentBytes
	// keptLogBytes is the most that write-ahead logs may take while they await reuse.
	keptLogBytes = (memtableLimit + 1) * maxReusedLogBytes
)

// reclaimer gives disk back. Deleting a key frees nothing until its table is
// compacted, so it chooses where that pays, deletes, and compacts.
type reclaimer struct {
	store *Store
	// mu is held for a whole pass: two at once would count garbage off twice.
	mu sync.Mutex
	// previous is the last pass's segments, and calm how long each has been unchanged.
	previous map[uint64]segment
	calm     map[uint64]int

	deadBytes, deadCalm int64
	smallKeysCompacted  time.Time
}

func (r *reclaimer) run(ctx context.Context) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	s := r.store
	if s.Health().Damage != nil {
		return nil // leave the files as they are, for repair
	}
	s.writing.Lock()
	segments, current := maps.Clone(s.segments), s.counters
	s.writing.Unlock()
	for _, number := range r.choose(segments, segmentOf(current.nextAddress)) {
		if err := s.reclaimSegment(ctx, number); err != nil {
			return err
		}
	}
	if s.db.Metrics().WAL.ObsoletePhysicalSize > keptLogBytes {
		// A flush turns to the next of them, which is replaced if a huge commit has enlarged it.
		if err := s.db.Flush(); err != nil {
			return err
		}
	}
	return r.compactSmallKeys(ctx, current.deadBytes)
}

// choose picks the segments to reclaim: those that cost nothing to rewrite,
// those that are mostly garbage and have stopped changing, and as many more as
// the bound on garbage needs, the emptiest first.
func (r *reclaimer) choose(segments map[uint64]segment, open uint64) (chosen []uint64) {
	var total segment
	var candidates []uint64
	calm := map[uint64]int{}
	for number, each := range segments {
		total = segment{total.live + each.live, total.garbage + each.garbage}
		if each.garbage > 0 {
			candidates = append(candidates, number)
			if r.previous[number] == each {
				calm[number] = r.calm[number] + 1
			}
		}
	}
	r.previous, r.calm = segments, calm
	liveShare := func(number uint64) float64 {
		return float64(segments[number].live) / float64(segments[number].live+segments[number].garbage)
	}
	slices.SortFunc(candidates, func(x, y uint64) int {
		return cmp.Or(cmp.Compare(liveShare(x), liveShare(y)), cmp.Compare(x, y))
	})
	for _, number := range candidates {
		each := segments[number]
		free := each.live == 0 && number != open
		settled := each.garbage >= each.live && calm[number] >= calmPasses
		if free || settled || total.garbage > total.live/garbageShare+slackBytes {
			chosen = append(chosen, number)
			total.garbage -= each.garbage
		}
	}
	return chosen
}

func (s *Store) reclaimSegment(ctx context.Context, number uint64) error {
	var garbage []extent
	err := s.scan(segmentKeys(kindGarbage, number), func(key, value []byte) error {
		d := decoder{data: value}
		garbage = append(garbage, extent{firstNumber(key), d.number()})
		return d.err()
	})
	if err != nil {
		return err
	}
	// A reader that began before a payload was discarded may still read it, or
	// pin it. None that begins now can find it.
	s.reading.Lock()
	garbage = slices.DeleteFunc(garbage, func(payload extent) bool { return s.pins.holds(payload.address) })
	s.reading.Unlock()
	if len(garbage) == 0 {
		return nil
	}
	_, err = s.write(func(w *write) error {
		for _, payload := range garbage {
			w.note(w.batch.Delete(w.keyOf(kindPayload, payload.address), nil))
		}
		return nil
	})
	if err != nil {
		return err
	}
	first, last := garbage[0].address, garbage[len(garbage)-1].address
	if err := s.compact(ctx, keyRange{kindPayload.key(first), kindPayload.key(last + 1)}); err != nil {
		return err
	}
	// The garbage is forgotten last, so that a crash before here repeats the work.
	_, err = s.write(func(w *write) error {
		for _, payload := range garbage {
			w.remove(w.keyOf(kindGarbage, payload.address), 0)
			w.account(payload.address, segment{garbage: -payload.length})
		}
		return nil
	})
	return err
}

// compactSmallKeys compacts all but the payloads, once enough of them are dead.
// While writing goes on, Pebble's own compactions mostly see to that.
func (r *reclaimer) compactSmallKeys(ctx context.Context, deadBytes int64) error {
	// Some keys die even on a quiet store, so calm allows for a trickle.
	const trickleBytes = 64 << 10
	if r.deadCalm++; deadBytes-r.deadBytes > trickleBytes {
		r.deadCalm = 0
	}
	r.deadBytes = deadBytes
	if deadBytes < slackBytes || r.deadCalm < calmPasses && time.Since(r.smallKeysCompacted) < smallKeysInterval {
		return nil
	}
	s, keys := r.store, smallKeys()
	used, err := s.db.EstimateDiskUsage(keys.lower, keys.upper)
	if err != nil || deadBytes < int64(used)/garbageShare {
		return s.inspect(err)
	}
	pieces, err := s.cutAtTables(keys, pieceBytes)
	if err != nil {
		return s.inspect(err)
	}
	for _, piece := range pieces {
		if err := s.compact(ctx, piece); err != nil {
			return err
		}
	}
	r.smallKeysCompacted = time.Now()
	_, err = s.write(func(w *write) error {
		w.counters.deadBytes -= deadBytes
		return nil
	})
	return err
}

// cutAtTables cuts a range into pieces whose tables hold about that many bytes.
func (s *Store) cutAtTables(keys keyRange, wanted uint64) (pieces []keyRange, _ error) {
	levels, err := s.db.SSTables(pebble.WithKeyRangeFilter(keys.lower, keys.upper))
	tables := slices.Concat(levels...)
	slices.SortFunc(tables, func(x, y pebble.SSTableInfo) int { return bytes.Compare(x.Largest.UserKey, y.Largest.UserKey) })
	var size uint64
	for _, table := range tables {
		end := successor(table.Largest.UserKey)
		if size += table.Size; size >= wanted && bytes.Compare(keys.lower, end) < 0 && bytes.Compare(end, keys.upper) < 0 {
			pieces = append(pieces, keyRange{keys.lower, end})
			keys.lower, size = end, 0
		}
	}
	return append(pieces, keys), err
}

// compact gives up at any damage, since Pebble would wait for ever for compactions to resume.
func (s *Store) compact(ctx context.Context, keys keyRange) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	cancelIfDamaged := func() {
		if s.Health().Damage != nil {
			cancel()
		}
	}
	defer s.WatchHealth(cancelIfDamaged)()
	cancelIfDamaged()
	// Pebble decides how deep to go before it starts. If a compaction of its own
	// then takes the data out of level 0, the deletions stop a level short of it.
	// The second pass finds that, and otherwise has nothing to rewrite.
	for range 2 {
		if err := s.inspect(s.db.Compact(ctx, keys.lower, keys.upper, false)); err != nil {
			return cmp.Or(s.Health().Damage, err)
		}
	}
	return nil
}
