package broker

import (
	"cmp"
	"math"
	"slices"

	"github.com/runnel/runnel/amqp/internal/argument"
	"github.com/runnel/runnel/amqp/internal/refusal"
	"github.com/runnel/runnel/stream"
)

// GroupMove says where a group is to go on.
type GroupMove struct {
	To argument.Position
	// Force moves it even if it has members. Their answers for what they hold then have no effect.
	Force bool
}

// MoveGroup moves a group, which forgets its retries but keeps what was redriven.
// If there is no such group it makes one, so that a position can be set beforehand.
func (s *Session) MoveGroup(streamName, name string, move GroupMove) (created bool, err error) {
	q, err := s.Stream(streamName)
	if err == nil {
		err = cmp.Or(checkName("group", name), q.checkDeadStream(name))
	}
	if err != nil {
		return false, err
	}
	err = q.changeGroup(func() (stream.Ticket, error) {
		g := q.groups[name]
		created = g == nil
		if created {
			_, err := q.createGroup(name, move.To)
			return stream.Ticket(s.broker.lastChange.Load()), err
		}
		if err := g.checkIdle(", or move it by force"); err != nil && !move.Force {
			return 0, err
		}
		offset, err := locate(q.logs[0], move.To)
		if err != nil {
			return 0, err
		}
		return g.move(offset)
	})
	return created, err
}

func (g *group) move(offset int64) (stream.Ticket, error) {
	defer g.wake()
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, m := range g.holders() {
		m.recallOutbox()
		m.takeBack(math.MaxInt64, func(first Receipt, count int64) {
			if first.lane.redriven {
				first.lane.Release(first.offset, count)
			}
		})
	}
	isReset := func(each death) bool { return !each.lane.redriven }
	g.dying, g.roomless = slices.DeleteFunc(g.dying, isReset), slices.DeleteFunc(g.roomless, isReset)
	return g.stored.Reset(offset)
}

// DeleteGroup deletes a group that has no members. Its dead stream stays.
func (s *Session) DeleteGroup(streamName, name string) error {
	q, err := s.Stream(streamName)
	if err != nil {
		return err
	}
	return q.changeGroup(func() (stream.Ticket, error) {
		g, err := q.findGroup(name)
		if err != nil {
			return 0, err
		}
		if err := g.checkIdle(""); err != nil {
			return 0, err
		}
		var c change
		g.deleteRedriveLog(&c)
		c.batch.DeleteGroup(g.stored)
		if err := s.broker.commit(&c); err != nil {
			return 0, err
		}
		g.forgetDeaths()
		delete(q.groups, name)
		q.noteActivity()
		g.setCost(0)
		return stream.Ticket(s.broker.lastChange.Load()), nil
	})
}

// forgetDeaths keeps a deleted group from making dead letters.
func (g *group) forgetDeaths() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.dying = nil
	g.roomless = nil
}

func (g *group) checkIdle(otherwise string) error {
	if members, held := g.counts(); members > 0 || held > 0 {
		return refusal.InUse.Errorf("group '%s' has %d members and %d unacked messages: stop its consumers first%s", g.stored.Name(), members, held, otherwise)
	}
	return nil
}

// changeGroup makes a change while nobody can join a group or settle its messages in a batch, and waits for the disk.
func (q *Queue) changeGroup(change func() (stream.Ticket, error)) error {
	b := q.vhost.broker
	ticket, err := func() (stream.Ticket, error) {
		b.settling.Lock()
		defer b.settling.Unlock()
		q.mu.Lock()
		defer q.mu.Unlock()
		return change()
	}()
	if err != nil {
		return q.explain(err)
	}
	return b.store.Await(ticket)
}
