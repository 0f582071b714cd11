package broker

import (
	"context"
	"errors"
	"time"

	"github.com/runnel/runnel/amqp/internal/amqp10"
	"github.com/runnel/runnel/amqp/internal/pattern"
	"github.com/runnel/runnel/filter"
	"github.com/runnel/runnel/stream"
)

const (
	// maxEraseBytes bounds the chunks that one commit rewrites, and so how long publishers wait for it.
	maxEraseBytes = 4 << 20
	// chunkBytes is about what the store rewrites to erase a message with no neighbour.
	chunkBytes = 32 << 10
	// A round of an erasure that takes longer than longRound has left many new
	// messages behind it, so up to maxOpenRounds precede the one that stops moves.
	longRound     = 100 * time.Millisecond
	maxOpenRounds = 4
)

// Erasure says which messages to remove for good. They must meet every condition that is set.
type Erasure struct {
	// Stream names one stream. If it is empty, Pattern chooses them.
	Stream  string
	Pattern pattern.Pattern
	// Offsets, which are sorted, and Before need Stream.
	Offsets []int64
	Before  *int64
	Filter  filter.Filter
	// Delayed adds the vhost's delayed messages, and UnroutableStream.
	Delayed bool
	DryRun  bool
}

// Erased counts what an erasure removed, or would remove.
type Erased struct {
	// Streams has no zeros. A letter that waits in a group after a redrive counts for its dead stream.
	Streams map[string]int64
	Delayed int64
}

// eraser is one erasure under way.
type eraser struct {
	Erasure
	session *Session
	targets []*eraseTarget
	byLog   map[*stream.Log]*eraseTarget

	batch stream.Batch
	// batchBytes estimates what committing the batch rewrites.
	batchBytes int64
	// holdsBulk is set while no message can move.
	holdsBulk bool
}

// Erase removes messages from streams and their dead streams, and returns once
// that is on disk. It erases nothing unless the user may configure and read them all.
//
// Messages move meanwhile, from the schedule to streams, and between those, dead
// streams and redrives. But a move always appends. So the schedule is read first,
// and then the logs in rounds, each of which reads what they have gained since the
// one before. Nothing moves during the last round, which is short.
func (s *Session) Erase(ctx context.Context, erasure Erasure) (Erased, error) {
	e := &eraser{Erasure: erasure, session: s, byLog: map[*stream.Log]*eraseTarget{}}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(s.broker.running, func() { cancel(stream.ErrClosed) })()
	erased := Erased{Streams: map[string]int64{}}
	err := e.findTargets()
	if err == nil && e.Delayed {
		erased.Delayed, err = e.eraseDelayed(ctx)
	}
	if err == nil {
		err = e.runRounds(ctx)
	}
	if err == nil {
		err = e.awaitDisk()
	}
	for _, t := range e.targets {
		if t.count > 0 {
			erased.Streams[t.name] += t.count
		}
	}
	return erased, err
}

func (e *eraser) runRounds(ctx context.Context) error {
	for range maxOpenRounds {
		began := time.Now()
		if err := e.runRound(ctx); err != nil || e.DryRun {
			return err
		}
		if time.Since(began) < longRound {
			break
		}
	}
	bulk := &e.session.broker.bulk
	bulk.Lock()
	defer bulk.Unlock()
	e.holdsBulk = true
	if err := e.findTargets(); err != nil {
		return err
	}
	return e.runRound(ctx)
}

// add puts messages in the batch, and commits that if it is full.
func (e *eraser) add(t *eraseTarget, found matches) error {
	e.batch.Erase(t.log, found.offsets, &t.count)
	e.batchBytes += found.bytes
	if e.batchBytes < maxEraseBytes {
		return nil
	}
	return e.commit()
}

func (e *eraser) runRound(ctx context.Context) error {
	// The ends are noted first, so that one fsync makes them all readable.
	for _, t := range e.targets {
		t.end = t.log.End()
	}
	for _, t := range e.targets {
		if err := e.eraseUpToEnd(ctx, t); err != nil && !errors.Is(err, stream.ErrDeleted) {
			return t.queue.explain(err)
		}
	}
	return e.commit()
}

func (e *eraser) eraseUpToEnd(ctx context.Context, t *eraseTarget) error {
	for _, offsets := range e.unreadRanges(t) {
		cursor, err := t.log.NewCursor(stream.CursorOptions{From: offsets.First, Until: &stream.Bound{Offset: offsets.End}, Selection: t.queue.selection(e.Filter)})
		for progress := stream.Stopped; err == nil && progress != stream.Finished; {
			progress, err = e.eraseShare(ctx, t, cursor, progress)
		}
		if err != nil {
			return err
		}
	}
	t.position = t.end
	return nil
}

// eraseShare reads once, and adds what it finds to the batch.
func (e *eraser) eraseShare(ctx context.Context, t *eraseTarget, cursor *stream.Cursor, last stream.Progress) (stream.Progress, error) {
	if last == stream.CaughtUp {
		if err := awaitReadable(ctx, t.log, cursor.Position()); err != nil {
			return last, err
		}
	}
	var found matches
	progress, err := t.queue.readShare(ctx, cursor, last == stream.Yielded && !e.holdsBulk, func(m *stream.Message) bool {
		if e.batchBytes+found.bytes >= maxEraseBytes {
			return false
		}
		if e.wants(t, m) {
			found.add(m)
		}
		return true
	})
	if err != nil {
		return progress, err
	}
	switch {
	case len(found.offsets) == 0:
	case e.DryRun:
		t.count += t.countLive(found.offsets)
	default:
		err = e.add(t, found)
	}
	return progress, errors.Join(err, context.Cause(ctx))
}

// awaitReadable waits for the fsync of the message at an offset.
func awaitReadable(ctx context.Context, log *stream.Log, offset int64) error {
	changed := make(chan struct{}, 1)
	defer log.Watch(func() {
		select {
		case changed <- struct{}{}:
		default:
		}
	})()
	for {
		held, err := log.Stats()
		if err != nil || held.Next > offset {
			return err
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// commit erases what has been found, while no move has a copy of it in memory.
func (e *eraser) commit() error {
	e.batchBytes = 0
	if e.batch.Empty() {
		return nil
	}
	b := e.session.broker
	if !e.holdsBulk {
		b.bulk.Lock()
		defer b.bulk.Unlock()
	}
	ticket, err := b.store.Commit(&e.batch)
	b.lastErasure.Store(max(b.lastErasure.Load(), uint64(ticket)))
	return err
}

// awaitDisk also waits if nothing was found, since another call may have just erased it.
func (e *eraser) awaitDisk() error {
	b := e.session.broker
	empty, err := b.store.CommitEmpty()
	if err != nil {
		return err
	}
	return b.store.Await(max(empty, stream.Ticket(b.lastErasure.Load())))
}

// eraseDelayed erases from the schedule a share at a time, while none is being released.
func (e *eraser) eraseDelayed(ctx context.Context) (count int64, err error) {
	b, v := e.session.broker, e.session.vhost
	var last stream.Scheduled
	var fields amqp10.Fields
	eraseSome := func() (more bool, err error) {
		b.bulk.Lock()
		e.holdsBulk = true
		defer func() {
			e.holdsBulk = false
			b.bulk.Unlock()
		}()
		entries, err := b.store.ScheduledAfter(last, maxReleaseBytes)
		if err != nil || len(entries) == 0 {
			return false, err
		}
		last = entries[len(entries)-1]
		for _, entry := range entries {
			d, ok := decodeDelayed(entry.Value)
			if !ok || d.vhost != v.name || d.vhostID != v.id || !e.Filter.Match(fields.View(d.message.Envelope)) {
				continue
			}
			count++
			if !e.DryRun {
				e.batch.EraseScheduled(entry)
			}
		}
		return true, e.commit()
	}
	for more := true; more && err == nil; {
		more, err = eraseSome()
		err = errors.Join(err, context.Cause(ctx))
	}
	return count, err
}
