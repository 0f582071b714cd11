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

// ofWantedTypes keeps the queues whose types the parameter type lists, or all if it is absent.
func (r *request) ofWantedTypes(queues []*broker.Queue) ([]*broker.Queue, error) {
	listed := r.query.Get("type")
	if listed == "" {
		return queues, nil
	}
	var wanted []argument.QueueType
	for name := range strings.SplitSeq(listed, ",") {
		queueType := argument.QueueType(strings.TrimSpace(name))
		if queueType != argument.Classic && queueType != argument.Quorum && queueType != argument.Stream {
			return nil, refusal.Invalid.Errorf("invalid parameter 'type': received %.40q; use classic, quorum or stream, with commas between several", listed)
		}
		wanted = append(wanted, queueType)
	}
	return slices.DeleteFunc(queues, func(q *broker.Queue) bool { return !slices.Contains(wanted, q.Type()) }), nil
}
