package broker

import (
	"slices"

	"github.com/runnel/runnel/amqp/internal/refusal"
	"github.com/runnel/runnel/amqp/internal/wire"
)

// activeGroup is the subscriptions to one stream that share a name, of which
// one at a time reads. It stores nothing: each starts where its client says. Queue.mu guards it.
type activeGroup struct {
	name string
	// partition is the stream's place in its super stream, or else 0. The member in
	// that place is active, so clients that join every partition share them out.
	partition int
	// members are in the order in which they joined.
	members []*Subscription
	active  *Subscription
	// steppingDown is set from when the active member is told to stop until it says that it has.
	steppingDown bool
}

// CheckJoin refuses a name that Join may not be given.
func (s *Subscription) CheckJoin(name string) error {
	q := s.queue
	if name == "" || len(name) > wire.MaxShort {
		return refusal.Invalid.Errorf("a single active consumer needs a name of 1 to %d bytes", wire.MaxShort)
	}
	if err := s.options.Session.MayUseName(q.Name, "cursor", name); err != nil {
		return err
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if g := q.activeGroups[name]; g != nil && len(g.members) >= MaxMembers {
		return refusal.Invalid.Errorf("'%s' on %s has reached its limit of %d consumers", name, q.label(), MaxMembers)
	}
	return nil
}

// Join makes the subscription a single active consumer. The super stream may be
// empty. Tell is called when its turn begins, and when it must end its turn and
// call SteppedDown. Tell must not block or call the broker.
func (s *Subscription) Join(name, superStream string, tell func(active bool)) {
	q := s.queue
	partitions, _ := q.vhost.Partitions(superStream) // as in RabbitMQ, a wrong name is no name
	q.mu.Lock()
	defer q.mu.Unlock()
	g := q.activeGroups[name]
	if g == nil {
		g = &activeGroup{name: name, partition: max(0, slices.Index(partitions, q.Name))}
		if q.activeGroups == nil {
			q.activeGroups = map[string]*activeGroup{}
		}
		q.activeGroups[name] = g
	}
	s.group, s.tell = g, tell
	g.members = append(g.members, s)
	g.rebalance()
}

// SteppedDown says that a member has stopped as it was told, so the next may start.
func (s *Subscription) SteppedDown() {
	s.queue.mu.Lock()
	defer s.queue.mu.Unlock()
	if g := s.group; g != nil && g.active == s && g.steppingDown {
		g.active, g.steppingDown = nil, false
		g.rebalance()
	}
}

func (s *Subscription) leave() {
	q := s.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	g := s.group
	if g == nil {
		return
	}
	s.group = nil
	g.members = slices.DeleteFunc(g.members, func(member *Subscription) bool { return member == s })
	if g.active == s {
		g.active, g.steppingDown = nil, false
	}
	if len(g.members) == 0 {
		delete(q.activeGroups, g.name)
	} else if !q.deleted {
		g.rebalance()
	}
}

// rebalance takes the next step towards the right member being active.
func (g *activeGroup) rebalance() {
	switch wanted := g.members[g.partition%len(g.members)]; {
	case g.steppingDown || g.active == wanted:
	case g.active == nil:
		g.active = wanted
		wanted.tell(true)
	default:
		g.steppingDown = true
		g.active.tell(false)
	}
}
