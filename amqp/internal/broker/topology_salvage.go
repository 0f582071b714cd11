package broker

import (
	"slices"
	"strconv"

	"github.com/runnel/runnel/amqp/internal/argument"
	"github.com/runnel/runnel/amqp/internal/wire"
	"github.com/runnel/runnel/stream"
)

// Changes commit whole, so only a repair leaves a record or a log without
// what it belongs to. This file makes the most of those.

// recoveredVHost holds the logs that have lost their definitions. It is not
// known who could read them, so nobody can until an administrator allows it.
const recoveredVHost = "runnel.recovered"

// passOver reports a record that needs another which is gone.
func (b *Broker) passOver(kind recordKind, r record, missing string) error {
	b.logger.Warn("passing over a stored definition that has lost "+missing,
		"kind", string(kind), "vhost", field[string](r, "vhost"), "name", field[string](r, "name"))
	return nil
}

// dropQueueRecord passes over a queue for good, since its logs are about to get another owner.
func (v *VHost) dropQueueRecord(r record, missing string) error {
	return v.broker.change(&v.mu, func(c *change) error {
		c.forget(recordQueue, v.name, field[string](r, "name"))
		return v.broker.passOver(recordQueue, r, missing)
	})
}

// vhostOf finds the vhost that a record names, or defines it again.
func (b *Broker) vhostOf(r wire.Headers) (v *VHost, err error) {
	stored := r.Get("vhost").Data
	v = b.vhosts[string(stored)]
	if v != nil {
		return v, nil
	}
	name := string(stored)
	b.logger.Warn("defining a vhost again that has lost its definition", "vhost", name)
	err = b.change(&b.mu, func(c *change) error {
		v = b.ensureVHost(c, name)
		return nil
	})
	return v, err
}

func (b *Broker) ensureVHost(c *change, name string) *VHost {
	if v := b.vhosts[name]; v != nil {
		return v
	}
	return b.addVHost(c, VHostDefinition{Name: name})
}

// adoptOrphans makes a queue or a stream of each log that is part of none, so
// that it can be read and deleted. It runs before any queue has started.
func (b *Broker) adoptOrphans() error {
	var owned []uint64
	for _, v := range b.vhosts {
		for q := range v.QueueSnapshot().All {
			for _, log := range q.logs {
				owned = append(owned, log.ID())
			}
			for _, log := range q.redriveLogs() {
				owned = append(owned, log.ID())
			}
		}
	}
	if int64(len(owned)) == b.store.Metrics().Logs { // as it nearly always is, and the rest is slow for a million
		return nil
	}
	slices.Sort(owned)
	for _, log := range b.store.Logs() {
		if _, found := slices.BinarySearch(owned, log.ID()); found || log.Options().Transient {
			continue
		}
		if err := b.change(&b.mu, func(c *change) error { return b.ensureVHost(c, recoveredVHost).adopt(c, log) }); err != nil {
			return err
		}
	}
	return nil
}

func (v *VHost) adopt(c *change, log *stream.Log) error {
	queueType := argument.Stream
	if log.Options().Consumed {
		queueType = argument.Classic
	}
	d := QueueDefinition{
		Name: "log." + strconv.FormatUint(log.ID(), 10), Durable: true, Arguments: wire.Table{argument.TypeArgument: string(queueType)},
	}
	settings, err := v.broker.declarations.parse(d.Arguments)
	if err != nil {
		return err
	}
	v.broker.logger.Warn("found messages that have lost their definition", "vhost", v.name, "name", d.Name)
	v.saveQueue(c, d, []*stream.Log{log}, argument.OwnSettings{})
	v.insertQueue(d, settings, []*stream.Log{log}, log.Groups())
	return nil
}
