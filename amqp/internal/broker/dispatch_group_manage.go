package broker

import (
	"cmp"
	"maps"
	"slices"

	"github.com/runnel/runnel/amqp/internal/argument"
	"github.com/runnel/runnel/amqp/internal/refusal"
	"github.com/runnel/runnel/amqp/internal/wire"
	"github.com/runnel/runnel/stream"
)

// GroupInfo describes a group at one moment.
type GroupInfo struct {
	Name string
	// Arguments are the filters and settings that its members last gave.
	Arguments wire.Table
	Members   []*ConsumerOptions
	stream.GroupStats
}

// Groups describes a stream's groups, by name.
func (q *Queue) Groups() ([]GroupInfo, error) {
	q.mu.Lock()
	groups := slices.Collect(maps.Values(q.groups))
	q.mu.Unlock()
	infos := make([]GroupInfo, 0, len(groups))
	for _, g := range groups {
		if info, err := g.describe(); err == nil {
			infos = append(infos, info)
		} else if refusal.KindOf(err) != refusal.NotFound {
			return nil, err
		}
	}
	slices.SortFunc(infos, func(x, y GroupInfo) int { return cmp.Compare(x.Name, y.Name) })
	return infos, nil
}

// Group describes one of a stream's groups.
func (q *Queue) Group(name string) (GroupInfo, error) {
	q.mu.Lock()
	g, err := q.findGroup(name)
	q.mu.Unlock()
	if err != nil {
		return GroupInfo{}, err
	}
	return g.describe()
}

func (q *Queue) findGroup(name string) (*group, error) {
	if g := q.groups[name]; g != nil {
		return g, nil
	}
	return nil, refusal.NotFound.Errorf("no group '%s' of %s", name, q.label())
}

func (g *group) describe() (info GroupInfo, err error) {
	info = GroupInfo{Name: g.stored.Name(), Arguments: g.storedArguments()}
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, m := range g.members {
		info.Members = append(info.Members, m.options)
	}
	info.GroupStats, err = g.stored.Stats()
	return info, g.queue.explain(err)
}

// MoveGroup moves a group that has no members, which forgets its retries. If
// there is no such group it makes one, so that a position can be set beforehand.
func (s *Session) MoveGroup(streamName, name string, to argument.Position) (created bool, err error) {
	q, err := s.Stream(streamName)
	if err == nil {
		err = cmp.Or(checkName("group", name), q.checkDeadStream(name))
	}
	if err != nil {
		return false, err
	}
	err = q.changeIdleGroup(name, func(g *group) (_ stream.Ticket, err error) {
		created = g == nil
		if created {
			_, err = q.createGroup(name, to)
			return stream.Ticket(s.broker.lastChange.Load()), err
		}
		offset, err := locate(q.logs[0], to)
		if err != nil {
			return 0, err
		}
		return g.stored.Reset(offset)
	})
	return created, err
}

// DeleteGroup deletes a group that has no members. Its dead stream stays.
func (s *Session) DeleteGroup(streamName, name string) error {
	q, err := s.Stream(streamName)
	if err != nil {
		return err
	}
	return q.changeIdleGroup(name, func(*group) (stream.Ticket, error) {
		g, err := q.findGroup(name)
		if err != nil {
			return 0, err
		}
		delete(q.groups, name)
		g.setFootprint(0)
		return g.stored.Delete()
	})
}

// changeIdleGroup shows change the group, or nil, while nobody can join it.
func (q *Queue) changeIdleGroup(name string, change func(*group) (stream.Ticket, error)) error {
	ticket, err := func() (stream.Ticket, error) {
		q.mu.Lock()
		defer q.mu.Unlock()
		g := q.groups[name]
		if g != nil {
			if members, held := g.counts(); members > 0 || held > 0 {
				return 0, refusal.InUse.Errorf("group '%s' has %d members and %d unacked messages: stop its consumers first", name, members, held)
			}
		}
		return change(g)
	}()
	q.vhost.broker.store.Wait(ticket)
	return q.explain(err)
}
