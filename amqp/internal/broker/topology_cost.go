package broker

import (
	"strings"

	"github.com/runnel/runnel/amqp/internal/memory"
	"github.com/runnel/runnel/amqp/internal/route"
)

// checkRoom refuses a definition for which the vhost has no memory left.
func (v *VHost) checkRoom(cost int64) error { return v.memory.CheckRoom(v.name, cost) }

func (b *binding) cost() int64 {
	furtherWords := 0
	if b.source.settings.Routing == route.Topic {
		furtherWords = strings.Count(b.Key, ".")
	}
	return memory.BindingCost(b.Arguments, furtherWords)
}

// setCost changes what a group counts for. The caller holds Queue.mu.
func (g *group) setCost(cost int64) {
	g.queue.vhost.memory.Add(cost - g.cost)
	g.cost = cost
}

// clearCost stops counting a deleted queue and its groups.
func (q *Queue) clearCost() {
	q.vhost.memory.Add(-memory.QueueCost(q.Arguments, q.declared.MaxPriority))
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, g := range q.groups {
		g.setCost(0)
	}
}
