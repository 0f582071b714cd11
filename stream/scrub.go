package stream

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/runnel/runnel/stream/internal/commit"
	"github.com/runnel/runnel/stream/internal/format"
)

const (
	// scrubDelay is how long erasures gather before they are scrubbed together.
	// It leaves the scrub half of the hour that is promised.
	scrubDelay = 30 * time.Minute
	// scrubCheckInterval is how often the store looks whether a scrub is due, and
	// scrubRetryInterval how long it waits after one has failed.
	scrubCheckInterval = 5 * time.Second
	scrubRetryInterval = 5 * time.Minute
)

// ErrNodeUnavailable is wrapped by the failure of a scrub that could not reach every
// node of a cluster. The error names them, and each scrubs when it returns.
var ErrNodeUnavailable = commit.ErrNodeUnavailable

// scrubber is the state of the job that runs every scrub, one at a time.
type scrubber struct {
	// requests carries the channels on which callers of Scrub await their outcome.
	requests chan chan<- error
	// erasures counts the writes that have erased something. It is guarded by Store.writing.
	erasures int64
}

// Scrub returns once no file holds a byte of a message that was erased, trimmed,
// settled in a consumed log, unscheduled or deleted before the call. In a cluster
// that goes for every node. It waits for the backups that hold such files, and
// goes on in the background if the context ends first.
//
// Without a call, the store starts a scrub half an hour after an erasure.
func (s *Store) Scrub(ctx context.Context) error {
	outcome := make(chan error, 1)
	select {
	case s.scrubber.requests <- outcome:
	case <-s.running.Done():
		return ErrClosed
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	select {
	case err := <-outcome:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// noteErasure makes a scrub fall due, and records that on disk with the write.
func (w *write) noteErasure() {
	w.counters.ErasedAt = cmp.Or(w.counters.ErasedAt, max(1, w.now().Stamp))
	w.urgent = true
	w.then(func() { w.store.scrubber.erasures++ })
}

// erasedAt returns the stamp of the oldest erasure that is not scrubbed, or 0.
func (s *Store) erasedAt() int64 {
	s.writing.Lock()
	defer s.writing.Unlock()
	return s.counters.ErasedAt
}

func (s *Store) scrubDue() bool {
	erasedAt := s.erasedAt()
	age := s.clock.Read().Stamp - erasedAt
	// If the clock has gone back, the true age is unknown.
	return erasedAt != 0 && (age >= scrubDelay.Microseconds() || age < 0)
}

// scrubWhenAskedOrDue runs until the store stops.
func (s *Store) scrubWhenAskedOrDue() {
	for pause := scrubCheckInterval; s.running.Err() == nil; {
		var outcome chan<- error
		select {
		case <-s.running.Done():
			return
		case outcome = <-s.scrubber.requests:
		case <-time.After(pause):
		}
		pause = scrubCheckInterval
		if outcome == nil && !s.scrubDue() {
			continue
		}
		err := s.scrub(s.running)
		if err != nil && s.running.Err() != nil {
			err = ErrClosed
		}
		if outcome != nil {
			outcome <- err
		} else if err != nil && !errors.Is(err, ErrClosed) {
			s.options.Logger.Error("erased messages could not be scrubbed from the disk, and will be tried again", "error", err)
			pause = scrubRetryInterval
		}
	}
}

func (s *Store) scrub(ctx context.Context) error {
	s.writing.Lock()
	erasures, began := s.scrubber.erasures, s.clock.Read().Stamp
	s.writing.Unlock()
	if err := s.dropRemoved(ctx); err != nil {
		return err
	}
	if err := s.scrubFiles(ctx); err != nil {
		return err
	}
	// If this write is lost, the only harm is another scrub.
	_, err := s.write(func(w *write) error {
		w.counters.ErasedAt = 0
		if s.scrubber.erasures != erasures {
			w.counters.ErasedAt = max(1, began)
		}
		return nil
	})
	return err
}

// scrubFiles has every engine that holds the store's data scrub its files.
func (s *Store) scrubFiles(ctx context.Context) error {
	nodes, isCluster := s.journal.(commit.Scrubber)
	if !isCluster {
		return s.engine.Scrub(ctx)
	}
	var number uint64
	err := s.writeAndApply(func(w *write) error {
		number = w.counters.Commit + 1
		w.counters.ScrubCommit = number
		return nil
	})
	if err != nil {
		return err
	}
	return nodes.AwaitScrubbed(ctx, number)
}

// dropRemoved takes every message that is no longer wanted out of the tables in use.
func (s *Store) dropRemoved(ctx context.Context) error {
	if err := cmp.Or(s.Health().Damage, s.awaitApplied()); err != nil {
		return err
	}
	s.logsMu.Lock()
	all := slices.Collect(maps.Values(s.logs)) // with the deleted ones
	s.logsMu.Unlock()
	for logs := range slices.Chunk(all, tidyBatchLogs) {
		if err := s.pruneFully(ctx, logs); err != nil {
			return err
		}
	}
	if err := s.closeDiscardedBodies(ctx); err != nil {
		return err
	}
	if err := s.reclaimer.reclaimAll(ctx); err != nil {
		return err
	}
	return s.engine.DropDeleted(ctx)
}

func (s *Store) pruneFully(ctx context.Context, logs []*Log) (err error) {
	s.tidying.Lock()
	defer s.tidying.Unlock()
	for _, log := range logs {
		err = log.pruneFully(ctx)
		if errors.Is(err, ErrDeleted) {
			err = nil
		} else if err != nil {
			break
		}
	}
	return cmp.Or(s.awaitApplied(), err)
}

// pruneFully leaves no unwanted message in the log's chunks or its tail, however little space that frees.
func (l *Log) pruneFully(ctx context.Context) error {
	if l.deleted.Load() {
		return l.destroy(ctx)
	}
	unwanted, _, err := l.findUnwanted()
	if err != nil || unwanted.count == 0 {
		return err
	}
	unwanted.rewrite, unwanted.fully = true, true
	sealed := l.view().applied.Sealed
	if err := l.prune(ctx, unwanted); err != nil {
		return err
	}
	if sealed >= unwanted.below || l.latest().head.Sealed == sealed {
		return nil
	}
	// An append has sealed the tail meanwhile, perhaps before it was pruned.
	if err := l.store.awaitApplied(); err != nil {
		return err
	}
	return l.prune(ctx, unwanted)
}

// reclaimAll deletes all garbage, and compacts it away a table at a time, so
// that no table between two that hold some is rewritten.
func (r *reclaimer) reclaimAll(ctx context.Context) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	s := r.store
	s.writing.Lock()
	segments := maps.Clone(s.segments)
	s.writing.Unlock()
	if err := errors.Join(s.awaitApplied(), s.engine.Flush()); err != nil {
		return err
	}
	tables, err := s.engine.Tables()
	if err != nil {
		return err
	}
	ends := []uint64{math.MaxUint64}
	for _, table := range tables {
		if table.Keys.Overlaps(format.KindPayload.All()) {
			ends = append(ends, format.FirstNumber(table.Keys.Upper)+1)
		}
	}
	slices.Sort(ends)
	tableEnd := func(address uint64) uint64 {
		index, _ := slices.BinarySearch(ends, address+1)
		return ends[index]
	}
	for _, number := range slices.Sorted(maps.Keys(segments)) {
		if segments[number].Garbage == 0 {
			continue
		}
		if err := r.reclaimSegment(ctx, number, tableEnd); err != nil {
			return err
		}
	}
	return nil
}
