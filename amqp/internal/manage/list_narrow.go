package manage

import (
	"slices"
	"strings"

	"github.com/runnel/runnel/amqp/internal/argument"
	"github.com/runnel/runnel/amqp/internal/broker"
	"github.com/runnel/runnel/amqp/internal/refusal"
)

// searchFinds reports whether one of the texts has the parameter search in it, in any letter case.
func (r *request) searchFinds(texts ...string) bool {
	wanted := strings.ToLower(r.query.Get("search"))
	return wanted == "" || slices.ContainsFunc(texts, func(text string) bool { return strings.Contains(strings.ToLower(text), wanted) })
}

// wantedQueues returns the queues whose types the parameter type lists, or all if it is absent.
func (r *request) wantedQueues() (sequence[*broker.Queue], error) {
	listed := r.query.Get("type")
	if listed == "" {
		return gatherLazily(r, queuesOf)
	}
	var wanted []argument.QueueType
	for name := range strings.SplitSeq(listed, ",") {
		queueType := argument.QueueType(strings.TrimSpace(name))
		if queueType != argument.Classic && queueType != argument.Quorum && queueType != argument.Stream {
			return sequence[*broker.Queue]{}, refusal.Invalid.Errorf("invalid parameter 'type': received %.40q; use classic, quorum or stream, with commas between several", listed)
		}
		wanted = append(wanted, queueType)
	}
	candidates := activeQueuesOf // which has every ordinary queue
	if slices.Contains(wanted, argument.Stream) {
		candidates = (*broker.VHost).Queues
	}
	queues, err := gather(r, candidates)
	return sequenceOf(slices.DeleteFunc(queues, func(q *broker.Queue) bool { return !slices.Contains(wanted, q.Type()) })), err
}
