package broker

import (
	"errors"
	"slices"

	"github.com/runnel/runnel/amqp/internal/wire"
	"github.com/runnel/runnel/stream"
)

// A redrive moves dead letters, as they are, from a group's dead stream to a log
// of the group's own. That log deletes what is settled, as a queue's does, and is
// the dispatcher's first lane. So the group needs neither the originals nor their
// offsets, which may be unsettled again, or a later stream's.

// revived returns a redriven letter as the message that it was.
func revived(letter *stream.Message) *stream.Message {
	m, envelope := *letter, wire.Envelope(letter.Head)
	m.Offset, _ = originalOffset(envelope)
	m.Head = envelope.WithProperties(envelope.Properties().WithHeaders(nil, originalOffsetHeader, originsHeader, deadReasonHeader, deliveryCountHeader))
	return &m
}

// redriveLog returns the log of the group's redriven letters, which it makes if need be.
func (g *group) redriveLog() (*stream.Log, error) {
	q := g.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	if current, err := q.findGroup(g.stored.Name()); q.deleted || err != nil || current != g {
		return nil, q.errNoGroup(g.stored.Name())
	}
	if g.redriven != nil {
		return g.redriven.Log(), nil
	}
	var c change
	log := q.vhost.broker.store.CreateLog(&c.batch, stream.LogOptions{Consumed: true})
	stored := log.CreateGroup(&c.batch, "", 0)
	c.save(recordRedrive, wire.Table{"vhost": q.vhost.name, "name": q.Name, "group": g.stored.Name(), "logs": toArray([]int64{int64(log.ID())})},
		q.vhost.name, q.Name, g.stored.Name())
	if err := q.vhost.broker.commit(&c); err != nil {
		return nil, err
	}
	return log, g.addRedriveLane(stored)
}

func (g *group) addRedriveLane(stored *stream.Group) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.redriven = &lane{Group: stored, redriven: true}
	g.lanes = slices.Insert(g.lanes, 0, g.redriven)
	if g.watches != nil {
		g.watches = append(g.watches, stored.Log().Watch(g.wake))
	}
	return g.configureRedriveLane()
}

// configureRedriveLane gives it the group's order, but no filter: its letters were chosen
// once already. The caller holds the dispatcher's lock.
func (g *group) configureRedriveLane() error {
	g.keys = nil
	if g.redriven == nil || g.settings == nil {
		return nil
	}
	options := stream.GroupOptions{PauseForRetries: g.settings.SingleActive}
	var err error
	if g.settings.OrderBy != "" {
		options.OrderKey = g.queue.orderKey(g.settings.OrderBy)
		err = g.trackKeys(options.OrderKey)
		g.abort(err) // members cannot go on while the keys that they hold are unknown
	}
	return errors.Join(err, g.redriven.Configure(options))
}

// redriveLogs returns the logs in which redriven letters wait for a stream's groups, by their names.
func (q *Queue) redriveLogs() map[string]*stream.Log {
	q.mu.Lock()
	defer q.mu.Unlock()
	logs := map[string]*stream.Log{}
	for name, g := range q.groups {
		if g.redriven != nil {
			logs[name] = g.redriven.Log()
		}
	}
	return logs
}

func (q *Queue) deleteRedriveLogs(c *change) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, g := range q.groups {
		g.deleteRedriveLog(c)
	}
}

// deleteRedriveLog adds the deletion of what was redriven to a change. The caller holds Queue.mu.
func (g *group) deleteRedriveLog(c *change) {
	if g.redriven != nil {
		c.forget(recordRedrive, g.queue.vhost.name, g.queue.Name, g.stored.Name())
		c.batch.DeleteLog(g.redriven.Log())
	}
}

func (v *VHost) loadRedrive(r record) error {
	name, groupName, ids := field[string](r, "name"), field[string](r, "group"), arrayField[int64](r, "logs")
	if q := v.queues[name]; q != nil && q.groups[groupName] != nil && len(ids) == 1 {
		if log := v.broker.store.Log(uint64(ids[0])); log != nil && len(log.Groups()) == 1 {
			return q.groups[groupName].addRedriveLane(log.Groups()[0])
		}
	}
	// It goes for good, since its log is about to get another owner.
	return v.broker.change(&v.mu, func(c *change) error {
		c.forget(recordRedrive, v.name, name, groupName)
		return v.broker.passOver(recordRedrive, r, "its group or its messages")
	})
}
