package broker

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/runnel/runnel/amqp/internal/refusal"
	"github.com/runnel/runnel/amqp/internal/wire"
	"github.com/runnel/runnel/stream"
)

// GroupInfo describes a group at one moment.
type GroupInfo struct {
	Name string
	// Arguments gave its filters and settings, which have that Version.
	Arguments wire.Table
	Version   int64
	Members   []MemberInfo
	// GroupStats count redriven letters too.
	stream.GroupStats
	// Lag is the age of the oldest matching message that it has not settled, or 0.
	Lag time.Duration
	// Dead counts what its dead stream holds.
	Dead int64
}

// MemberInfo describes a member of a group.
type MemberInfo struct {
	*ConsumerOptions
	// Unacked counts the messages that it holds, and OldestUnacked is how long it has held the first.
	Unacked       int64
	OldestUnacked time.Duration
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
	g, err := q.group(name)
	if err != nil {
		return GroupInfo{}, err
	}
	return g.describe()
}

func (q *Queue) group(name string) (*group, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.findGroup(name)
}

func (q *Queue) findGroup(name string) (*group, error) {
	if g := q.groups[name]; g != nil {
		return g, nil
	}
	return nil, q.errNoGroup(name)
}

func (q *Queue) errNoGroup(name string) error {
	return refusal.NotFound.Errorf("no group '%s' of %s", name, q.label())
}

func (g *group) describe() (GroupInfo, error) {
	q := g.queue
	if err := g.loadSettings(); err != nil {
		return GroupInfo{}, q.explain(err)
	}
	info, lanes, err := g.describeDispatch()
	if err != nil {
		return info, q.explain(err)
	}
	for _, l := range lanes {
		lag, err := q.vhost.broker.lag(q.vhost.broker.running, l)
		if err != nil {
			return info, q.explain(err)
		}
		info.Lag = max(info.Lag, lag)
	}
	if dead := g.deadStream(); dead != nil {
		held, _ := dead.logs[0].Stats() // its own route reports damage
		info.Dead = held.Messages
	}
	return info, nil
}

// describeDispatch gives the figures that must agree with each other.
func (g *group) describeDispatch() (info GroupInfo, lanes []*lane, err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	info = GroupInfo{Name: g.stored.Name(), Arguments: g.storedArguments(), Version: g.settings.Version}
	now := g.queue.vhost.broker.uptime()
	for _, m := range g.members {
		member := MemberInfo{ConsumerOptions: m.options, Unacked: m.holdings.count}
		if since, holding := m.holdings.oldest(); holding {
			member.OldestUnacked = now - since
		}
		info.Members = append(info.Members, member)
	}
	info.GroupStats, err = g.stored.Stats()
	if err == nil && g.redriven != nil {
		var redriven stream.GroupStats
		redriven, err = g.redriven.Stats()
		info.Unread += redriven.Unread
		info.Out += redriven.Out
		info.Waiting += redriven.Waiting
	}
	return info, slices.Clone(g.lanes), err
}

// lag may have to scan for a filtered group's first match, but passes over no message twice.
func (b *Broker) lag(ctx context.Context, l *lane) (time.Duration, error) {
	arrived, progress, err := l.Oldest()
	for err == nil && progress == stream.Yielded {
		begun := b.BeginScan(ctx)
		if !begun {
			return 0, ctx.Err()
		}
		arrived, progress, err = l.Oldest()
		b.EndScan()
	}
	if arrived.IsZero() {
		return 0, err
	}
	return max(0, b.store.Now().Sub(arrived)), err
}

// deadStream returns nil if the group has none yet.
func (g *group) deadStream() *Queue {
	dead, err := g.queue.vhost.Queue(g.queue.deadStreamName(g.stored.Name()))
	if err != nil || !dead.IsStream() {
		return nil
	}
	return dead
}
