package stream

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/runnel/runnel/filter"
	"github.com/runnel/runnel/stream/internal/engine"
	"github.com/runnel/runnel/stream/internal/format"
)

const (
	// tidyInterval is how often storage catches up with retention and settlement.
	tidyInterval = time.Second
	// tidyBatchKeys bounds one write of background work, so that publishers are not held up.
	tidyBatchKeys = 1024
	// tidyBatchLogs is how many logs are tidied at a time, while removals wait.
	tidyBatchLogs = 256
	// calmTidyPasses is how long a partly removed chunk must stay unchanged
	// before it is rewritten. Usually the rest of it goes first.
	calmTidyPasses = 3
)

// tidyState is what one pass of tidying a log leaves for the next.
type tidyState struct {
	// shortOfRunAt is the sealed offset at which too few chunks were found for a run.
	shortOfRunAt int64
	// removals measures what was unwanted at the last pass, and calm counts the passes since it changed.
	removals int64
	calm     int
}

// Tidy does at once the work that the store otherwise does every second: it
// saves groups and bookmarks, applies retention, drops what is removed, summarises runs of
// chunks, and gives disk back. Some of that waits for several calm passes.
func (s *Store) Tidy() error {
	s.keepOpen.Lock()
	defer s.keepOpen.Unlock()
	if s.released {
		return ErrClosed
	}
	ctx := s.running
	return errors.Join(s.saveGroups(ctx), s.saveBookmarks(ctx), s.tidyLogs(ctx), s.sweepBookmarks(ctx), s.sweepIDs(ctx), s.reclaimer.reclaim(ctx))
}

// tidyLogs makes one pass over the logs that have changed, or whose messages have expired.
func (s *Store) tidyLogs(ctx context.Context) (err error) {
	s.markExpired()
	end := s.untidy.added()
	for more := true; more && ctx.Err() == nil; {
		var failure error
		more, failure = s.tidySome(ctx, end)
		err = cmp.Or(failure, err)
	}
	return err
}

// tidySome tidies the next few of the logs that were queued before end. They stay
// in the queue until that is done, for Recount and saveFloors to find.
func (s *Store) tidySome(ctx context.Context, end int64) (more bool, err error) {
	s.tidying.Lock()
	defer s.tidying.Unlock()
	waiting := s.untidy.waitingBefore(end)
	logs := waiting[:min(len(waiting), tidyBatchLogs)]
	for index, log := range logs {
		if ctx.Err() != nil {
			logs = logs[:index]
			break
		}
		log.queuedToTidy.Store(false)
		again, failure := log.tidyUp(ctx)
		log.recount()
		if again && !errors.Is(failure, ErrDamaged) {
			log.markUntidy()
		}
		if failure != nil && !errors.Is(failure, ErrDeleted) {
			err = failure
		}
	}
	err = cmp.Or(s.saveFronts(logs), err)
	s.untidy.finish(len(logs))
	// A pass visits each log once, and the next must read what this one wrote.
	return len(logs) < len(waiting), cmp.Or(s.awaitApplied(), err)
}

// tidyUp reports whether the log needs another pass even if nothing happens to it.
func (l *Log) tidyUp(ctx context.Context) (again bool, err error) {
	if l.deleted.Load() {
		l.cancelExpiry()
		err = l.destroy(ctx)
		return err != nil && !errors.Is(err, ErrDeleted), err // which says that it was destroyed before
	}
	unwanted, again, err := l.findUnwanted()
	if err != nil {
		return true, err
	}
	l.tidy.calm++
	if unwanted.count != l.tidy.removals {
		l.tidy.removals, l.tidy.calm = unwanted.count, 0
	}
	if unwanted.count > 0 && (l.tidy.calm == 0 || l.tidy.calm == calmTidyPasses) {
		unwanted.rewrite = l.tidy.calm == calmTidyPasses
		if err := l.prune(ctx, unwanted); err != nil {
			l.tidy.removals = -1
			return true, err
		}
	}
	if !l.options.Consumed {
		err = l.summarizeRuns()
	}
	return again || unwanted.count > 0 && l.tidy.calm < calmTidyPasses, err
}

// findUnwanted says what may be dropped: what retention has passed or, in a
// consumed log, what its group has settled. It also reports whether a group has
// losses that a later pass must log.
func (l *Log) findUnwanted() (_ removal, unlogged bool, err error) {
	if err := l.followGroups(); err != nil {
		return removal{}, false, err
	}
	v, err := l.retainedView()
	if err != nil {
		return removal{}, false, err
	}
	l.scheduleExpiry(&v)
	for _, group := range l.Groups() {
		if l.options.Consumed {
			settled, err := group.settled()
			return settled, false, err
		}
		// A group counts what it loses from the chunks, so it goes before pruning.
		unlogged = group.followRetention() || unlogged
	}
	return removal{floor: v.front.Floor, below: v.front.Floor, count: v.front.Floor}, unlogged, nil
}

// destroy removes all that a deleted log stored. Its head goes last, so that a
// crash part of the way through resumes the work.
func (l *Log) destroy(ctx context.Context) error {
	s, end := l.store, l.End()
	if err := l.prune(ctx, removal{floor: end, below: end}); err != nil {
		return err
	}
	ranges := []format.KeyRange{format.KindTail.Of(l.id), format.KindRun.Of(l.id), format.KindProducer.Of(l.id), format.KindBookmark.Of(l.id)}
	ranges[0].Lower = format.KindTail.Key(l.id, uint64(l.view().applied.Sealed))
	groups := l.Groups()
	for _, group := range groups {
		ranges = append(ranges, format.KindUnsettled.Of(group.id))
	}
	for _, keys := range ranges {
		if err := s.removeAll(ctx, keys); err != nil {
			return err
		}
	}
	_, err := s.write(func(w *write) error {
		for _, group := range groups {
			w.remove(w.keyOf(format.KindGroup, group.id), 0)
		}
		w.remove(w.keyOf(format.KindFront, l.id), 0)
		w.remove(w.keyOf(format.KindHead, l.id), 0)
		w.then(func() { l.destroyed = true })
		return nil
	})
	if err != nil {
		return err
	}
	s.tails.charge(l, 0)
	l.SetDedupeWindow(0) // so that its IDs are swept
	s.logsMu.Lock()
	defer s.logsMu.Unlock()
	delete(s.logs, l.id)
	return nil
}

// removeRuns removes the runs that end after one offset and no later than another.
func (l *Log) removeRuns(ctx context.Context, after, upTo int64) error {
	for kind := range filter.Kind(filter.Kinds) {
		if err := l.store.removeAll(ctx, format.Between(format.AppendRunKey(nil, l.id, kind, after+1), format.AppendRunKey(nil, l.id, kind, upTo+1))); err != nil {
			return err
		}
	}
	return nil
}

// removeAll deletes the keys in a range, in bounded writes.
func (s *Store) removeAll(ctx context.Context, keys format.KeyRange) error {
	type storedKey struct {
		key        []byte
		valueBytes int
	}
	for ctx.Err() == nil {
		var found []storedKey
		err := s.scan(keys, func(key, value []byte) error {
			found = append(found, storedKey{bytes.Clone(key), len(value)})
			if len(found) == tidyBatchKeys {
				return engine.ErrStop
			}
			return nil
		})
		if err != nil || len(found) == 0 {
			return err
		}
		_, err = s.write(func(w *write) error {
			for _, each := range found {
				w.remove(each.key, each.valueBytes)
			}
			return nil
		})
		if err != nil || len(found) < tidyBatchKeys {
			return err
		}
		keys.Lower = format.Successor(found[len(found)-1].key)
	}
	return ctx.Err()
}
