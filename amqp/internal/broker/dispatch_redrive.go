package broker

import (
	"cmp"
	"context"
	"errors"
	"math"

	"github.com/runnel/runnel/amqp/internal/auth"
	"github.com/runnel/runnel/filter"
	"github.com/runnel/runnel/stream"
)

// Redrive says which of a group's dead letters go back to it, oldest first.
type Redrive struct {
	// Filter is nil, and Limit 0, for all of them.
	Filter filter.Filter
	Limit  int64
	// DryRun only counts.
	DryRun bool
}

// redriving is a redrive under way.
type redriving struct {
	Redrive
	group *group
	dead  *Queue
	mover *Publisher
	// position and end bound what is left. Letters that die meanwhile are beyond the end, or it might never stop.
	position, end int64
	moved         int64
}

// Redrive moves dead letters back to their group, and returns how many once that is on
// disk. Each leaves the dead stream in the write that gives it to the group.
func (s *Session) Redrive(ctx context.Context, streamName, groupName string, which Redrive) (int64, error) {
	q, err := s.Stream(streamName)
	if err != nil {
		return 0, err
	}
	if err := s.require(auth.Read, queueKind, q.deadStreamName(groupName)); err != nil {
		return 0, err
	}
	g, err := q.group(groupName)
	if err != nil {
		return 0, err
	}
	r := redriving{Redrive: which, group: g, dead: g.deadStream(), mover: q.vhost.newMover()}
	if err := s.broker.awaitChanges(); err != nil || r.dead == nil { // the answer may need no write of its own
		return 0, err
	}
	r.Limit, r.end = cmp.Or(r.Limit, math.MaxInt64), r.dead.logs[0].End()
	for done := false; !done; {
		var ticket stream.Ticket
		ticket, done, err = r.moveShare()
		if err == nil {
			err = s.broker.store.Await(ticket) // so that publishers have their turn at the disk
		}
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return r.moved, r.dead.explain(err)
		}
	}
	return r.moved, nil
}

// moveShare reads and moves as much as fits in memory at once.
func (r *redriving) moveShare() (_ stream.Ticket, done bool, err error) {
	b := r.dead.vhost.broker
	b.settling.RLock() // so that the group is not deleted
	defer b.settling.RUnlock()
	b.bulk.Lock()
	defer b.bulk.Unlock()
	cursor, err := r.dead.logs[0].NewCursor(stream.CursorOptions{From: r.position, Until: &stream.Bound{Offset: r.end}, Selection: r.dead.selection(r.Filter)})
	if err != nil {
		return 0, false, err
	}
	letters, progress, err := r.read(cursor)
	for index := range letters {
		err = errors.Join(err, letters[index].readLargeBody()) // even after a failure, since that closes it
	}
	var ticket stream.Ticket
	if err == nil && len(letters) > 0 && !r.DryRun {
		ticket, err = r.write(letters)
	}
	if errors.Is(err, stream.ErrGone) { // retention has just taken one, so read again
		r.mover = r.dead.vhost.newMover()
		return 0, false, nil
	}
	if err != nil {
		return 0, false, err
	}
	r.position = cursor.Position()
	r.moved += int64(len(letters))
	return ticket, r.moved == r.Limit || progress == stream.Finished || progress == stream.CaughtUp, nil
}

// read passes over the dead stream's messages that never were the group's.
func (r *redriving) read(cursor *stream.Cursor) (letters []deadLetter, progress stream.Progress, err error) {
	size := 0
	progress, err = cursor.Read(func(m *stream.Message) bool {
		if size >= maxDeadLetterBytes || len(letters) >= maxDying || r.moved+int64(len(letters)) == r.Limit {
			return false
		}
		if !isLetterOf(r.group.queue.Name, m.Head) {
			return true
		}
		letter := deadLetter{death: death{Receipt: Receipt{offset: m.Offset}}}
		if !r.DryRun {
			letter.keep(m)
			size += len(m.Head) + m.BodySize()
		}
		letters = append(letters, letter)
		return true
	})
	return letters, progress, err
}

func (r *redriving) write(letters []deadLetter) (stream.Ticket, error) {
	log, err := r.group.redriveLog()
	if err != nil {
		return 0, err
	}
	offsets := make([]int64, len(letters))
	for index, letter := range letters {
		entry := r.mover.streamEntry(&Message{Envelope: letter.envelope, Body: letter.body})
		r.mover.batch.Append(log, &entry)
		offsets[index] = letter.offset
	}
	r.mover.batch.Remove(r.dead.logs[0], offsets...)
	return r.mover.Commit()
}
