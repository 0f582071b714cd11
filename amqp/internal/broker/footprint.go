package broker

import (
	"strings"

	"github.com/runnel/runnel/amqp/internal/argument"
	"github.com/runnel/runnel/amqp/internal/refusal"
	"github.com/runnel/runnel/amqp/internal/route"
	"github.com/runnel/runnel/amqp/internal/wire"
)

// Counting definitions does not bound their memory, since one can be a thousand
// times the size of another. So what each costs beyond the ordinary is added up too.
const (
	// MaxDefinitionBytes is the most that this may come to in one vhost.
	MaxDefinitionBytes = 512 << 20
	// ordinaryBytes covers a few arguments, or a topic of a few words.
	ordinaryBytes = 2 << 10

	// These are the cost of a priority, of a word in a topic, and of a group.
	laneBytes  = 2 << 10
	wordBytes  = 320
	groupBytes = 2 << 10
)

func exchangeFootprint(arguments wire.Table) int64 {
	return max(0, argument.Footprint(arguments)-ordinaryBytes)
}

func queueFootprint(arguments wire.Table, settings *argument.Queue) int64 {
	return max(0, argument.Footprint(arguments)-ordinaryBytes) + int64(settings.MaxPriority)*laneBytes
}

func (b *binding) footprint() int64 {
	bytes := argument.Footprint(b.Arguments)
	if b.source.settings.Routing == route.Topic {
		bytes += int64(strings.Count(b.Key, ".")) * wordBytes
	}
	return max(0, bytes-ordinaryBytes)
}

// checkRoom refuses a definition that would take the vhost past MaxDefinitionBytes.
func (v *VHost) checkRoom(bytes int64) error {
	if bytes > 0 && v.definitionBytes.Load()+bytes > MaxDefinitionBytes {
		return refusal.Invalid.Errorf("vhost '%s' has reached its limit of %d MiB for large arguments, long topics, priorities and groups: delete some",
			v.name, MaxDefinitionBytes>>20)
	}
	return nil
}

// setFootprint changes what a group counts for. The caller holds Queue.mu.
func (g *group) setFootprint(bytes int64) {
	g.queue.vhost.definitionBytes.Add(bytes - g.footprint)
	g.footprint = bytes
}

// clearFootprint stops counting a deleted queue and its groups.
func (q *Queue) clearFootprint() {
	q.vhost.definitionBytes.Add(-queueFootprint(q.Arguments, &q.declared))
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, g := range q.groups {
		g.setFootprint(0)
	}
}
