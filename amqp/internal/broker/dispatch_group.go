package broker

import (
	"cmp"
	"fmt"
	"hash/maphash"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/runnel/runnel/amqp/internal/argument"
	"github.com/runnel/runnel/amqp/internal/memory"
	"github.com/runnel/runnel/amqp/internal/wire"
	"github.com/runnel/runnel/stream"
)

// group is the members of a stream's group, and the rules for them.
type group struct {
	dispatcher
	stored *stream.Group
	// redriven is nil until the first redrive. It changes as settings do.
	redriven *lane
	// settings are nil until a member has joined. They change under both
	// Queue.mu and the dispatcher's lock.
	settings *argument.Group
	// unjoined is set, under Queue.mu, from the group's making until its first member.
	unjoined bool
	// cost is guarded by Queue.mu.
	cost int64
}

func (q *Queue) addGroup(stored *stream.Group) *group {
	g := &group{stored: stored}
	g.init(q, g, stored)
	g.setCost(memory.StoredGroupCost(stored.Settings()))
	if q.groups == nil {
		q.groups = map[string]*group{}
	}
	q.groups[stored.Name()] = g
	q.noteActivity()
	return g
}

// deadInfix joins the names of a stream and a group into that of their dead stream.
const deadInfix = ".dead."

func (q *Queue) deadStreamName(group string) string { return q.Name + deadInfix + group }

// isDeadStreamName reports whether some group's dead messages go to that name. The caller holds the lock.
func (v *VHost) isDeadStreamName(name string) bool {
	for index := range len(name) {
		group, found := strings.CutPrefix(name[index:], deadInfix)
		if !found {
			continue
		}
		named := func(g *stream.Group) bool { return g.Name() == group }
		// A stream has one log, or none in the validation of an import.
		hasGroup := func(log *stream.Log) bool { return slices.ContainsFunc(log.Groups(), named) }
		if q := v.queues[name[:index]]; q != nil && q.IsStream() && slices.ContainsFunc(q.logs, hasGroup) {
			return true
		}
	}
	return false
}

func (q *Queue) joinGroup(options *ConsumerOptions, reading argument.Reading) (Consumer, error) {
	b, name := q.vhost.broker, reading.Group.Name
	if err := cmp.Or(q.checkDeadStream(name), q.checkExclusive(options, reading.Group.SingleActive)); err != nil {
		return nil, err
	}
	options.ownTimeout = reading.Timeout
	m := &member{options: options, priority: reading.Priority, timestamps: reading.Timestamps}
	err := q.addConsumer(options, func() (err error) {
		g := q.groups[name]
		isNew := g == nil
		if isNew {
			g, err = q.createGroup(name, reading.Start)
			if err != nil {
				return err
			}
		}
		m.dispatcher, m.leave = &g.dispatcher, func() { q.removeConsumer(options) }
		return g.join(m, reading, isNew)
	})
	if err != nil {
		return nil, err
	}
	// A new group's position is promised from consume-ok.
	if err := b.awaitChanges(); err != nil {
		m.Cancel()
		return nil, err
	}
	return m, nil
}

func (q *Queue) checkDeadStream(group string) error {
	name := q.deadStreamName(group)
	if len(name) > wire.MaxShort {
		return argument.RefuseGroup(group, fmt.Sprintf("use a name %d bytes shorter, so that <stream>.dead.<group> fits in %d", len(name)-wire.MaxShort, wire.MaxShort))
	}
	if dead, err := q.vhost.Queue(name); err == nil && !dead.IsStream() {
		return argument.RefuseGroup(group, "an ordinary queue has the name of its dead stream, so use another name or delete '"+name+"'")
	}
	return nil
}

func (q *Queue) createGroup(name string, start argument.Position) (*group, error) {
	if len(q.groups) >= MaxGroups {
		return nil, argument.RefuseGroup(name, fmt.Sprintf("use one of the %d groups that the stream has, which is the limit", MaxGroups))
	}
	from, err := locate(q.logs[0], start)
	err = cmp.Or(err, q.vhost.checkRoom(memory.StoredGroupCost(nil)))
	if err != nil {
		return nil, err
	}
	var c change
	stored := q.logs[0].CreateGroup(&c.batch, name, from)
	if err := q.vhost.broker.commit(&c); err != nil {
		return nil, err
	}
	g := q.addGroup(stored)
	g.unjoined = true
	return g, nil
}

// join adds a member, whose settings may replace the group's. One that is refused changes nothing.
func (g *group) join(m *member, reading argument.Reading, isNew bool) error {
	settings, err := g.chooseSettings(reading, isNew)
	if err != nil {
		return err
	}
	if err := cmp.Or(g.queue.checkExclusive(m.options, settings.SingleActive), g.checkAdmits(m)); err != nil {
		return err
	}
	if settings != g.settings {
		if err := g.changeSettings(settings); err != nil {
			return err
		}
	}
	g.admit(m)
	return nil
}

// orderKey hashes a header. Two values that collide are only ordered more than they need be.
func (q *Queue) orderKey(header string) func(head []byte) (uint64, bool) {
	seed := maphash.MakeSeed()
	return func(head []byte) (uint64, bool) {
		field := q.envelope(nil, head).Properties().Headers().Get(header)
		if number, ok := field.Integer(); ok { // 7 and "7" are one value, whatever the width
			var digits [20]byte
			return maphash.Bytes(seed, strconv.AppendInt(digits[:0], number, 10)), true
		}
		return maphash.Bytes(seed, field.Data), field.Present()
	}
}

func (*group) lifetime(*stream.Message) (time.Duration, bool) { return 0, false }
func (*group) excess() (messages, bytes int64)                { return 0, 0 }
func (*group) keepsDead() bool                                { return true }

// goesAlone picks out the last try of a message whose connection broke, as any other failure has a
// delay. Only if that breaks too is it known to be the message that kills its worker.
func (g *group) goesAlone(m *stream.Message, as stream.Delivery) bool {
	return as.Failures >= g.settings.MaxRetries && !m.Delayed()
}

func (g *group) retry(by *member, first Receipt, count int64, outcome Outcome) (deaths []death) {
	l := first.lane
	if outcome == Released {
		l.Release(first.offset, count)
		return nil
	}
	mayBeAnother := outcome == Crashed && by.holdings.count > 0
	for index, delays := range g.retryDelays(first, count, outcome) {
		receipt := first.Plus(int64(index))
		switch failures := l.Failures(receipt.offset) + 1; {
		case outcome == Rejected:
			deaths = append(deaths, death{receipt, rejectedReason, failures})
		case failures > g.settings.MaxRetries && !mayBeAnother:
			deaths = append(deaths, death{receipt, retriesReason, failures})
		case delays == nil:
			l.Retry(receipt.offset, 0)
		default:
			l.Retry(receipt.offset, delays.After(failures))
			g.queue.vhost.broker.Counters.Retried.Add(1)
		}
	}
	return deaths
}

// retryDelays returns each message's delays, or nil where there is nothing to wait for.
func (g *group) retryDelays(first Receipt, count int64, outcome Outcome) []argument.Delays {
	all := make([]argument.Delays, count)
	if outcome != Requeued {
		return all
	}
	index := int64(0)
	// What cannot be read is offered again at once, and its reader is told.
	_ = first.lane.Fetch(func() (int64, bool) { return first.offset + index, index < count }, func(m *stream.Message) bool {
		if m != nil {
			all[index] = argument.RetryDelays(g.queue.envelope(nil, m.Head).Properties().Headers(), g.settings.RetryDelays)
		}
		index++
		return true
	})
	return all
}

func (g *group) sendDead(p *Publisher, letter *deadLetter) error {
	dead, err := g.queue.vhost.streamOnDemand(g.queue.deadStreamName(g.stored.Name()), wire.Table{})
	if err != nil {
		return err
	}
	added := g.appendOrigins(nil, letter).AppendInteger(deliveryCountHeader, letter.failures).Append(deadReasonHeader, letter.reason)
	properties := letter.envelope.Properties().WithHeaders(added, originsHeader, argument.ProducerHeader, argument.SequenceHeader)
	m := &Message{Envelope: g.queue.leaving(letter.envelope).WithProperties(properties), Body: letter.body}
	if !dead.IsStream() { // declared just as the group was made, and free to drop the message
		return p.keepUnroutable(m)
	}
	return p.placeIn(dead, m)
}
