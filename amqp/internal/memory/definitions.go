package memory

import (
	"sync/atomic"

	"github.com/runnel/runnel/amqp/internal/refusal"
	"github.com/runnel/runnel/amqp/internal/wire"
)

const (
	// MaxDefinitionBytes is the most that one vhost's Definitions may come to.
	MaxDefinitionBytes = 512 << 20
	// ordinaryBytes covers a few arguments, or a topic of a few words.
	ordinaryBytes = 2 << 10

	// These are the cost of a priority, of a word in a topic, and of a group.
	priorityBytes = 2 << 10
	wordBytes     = 320
	groupBytes    = 2 << 10
)

// Definitions counts the memory of a vhost's exchanges, queues, bindings and
// groups. Limits on their number do not bound that, since one can be a thousand
// times the size of another. So what each costs beyond the ordinary is added up
// here. It is safe for concurrent use, and its zero value counts nothing.
type Definitions struct{ bytes atomic.Int64 }

// Bytes is what is counted.
func (d *Definitions) Bytes() int64 { return d.bytes.Load() }

// Add counts a cost, or with a negative one stops counting it. It never refuses,
// since what is stored must load.
func (d *Definitions) Add(cost int64) { d.bytes.Add(cost) }

// CheckRoom refuses a cost that would take the named vhost past MaxDefinitionBytes.
func (d *Definitions) CheckRoom(vhost string, cost int64) error {
	if cost > 0 && d.Bytes()+cost > MaxDefinitionBytes {
		return refusal.Invalid.Errorf("vhost '%s' has reached its limit of %d MiB for large arguments, long topics, priorities and groups: delete some",
			vhost, MaxDefinitionBytes>>20)
	}
	return nil
}

// ExchangeCost is what an exchange counts for.
func ExchangeCost(arguments wire.Table) int64 {
	return max(0, argumentsCost(arguments)-ordinaryBytes)
}

// QueueCost is what a queue or a stream counts for.
func QueueCost(arguments wire.Table, maxPriority int) int64 {
	return max(0, argumentsCost(arguments)-ordinaryBytes) + int64(maxPriority)*priorityBytes
}

// BindingCost is what a binding counts for. Only a topic's key has further words after its first.
func BindingCost(arguments wire.Table, furtherWords int) int64 {
	return max(0, argumentsCost(arguments)+int64(furtherWords)*wordBytes-ordinaryBytes)
}

// GroupCost is what a group counts for once a member has given it its arguments.
func GroupCost(arguments wire.Table) int64 { return groupBytes + argumentsCost(arguments) }

// StoredGroupCost is what a group counts for while its settings are still encoded.
func StoredGroupCost(settings []byte) int64 { return groupBytes + int64(len(settings)) }
