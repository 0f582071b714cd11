package manage

import (
	"cmp"
	"maps"
	"slices"

	"github.com/runnel/runnel/amqp/internal/argument"
	"github.com/runnel/runnel/amqp/internal/broker"
	"github.com/runnel/runnel/amqp/internal/refusal"
	"github.com/runnel/runnel/amqp/internal/wire"
)

// queueDefinition is a queue as it is declared and exported.
type queueDefinition struct {
	Name       string `json:"name"`
	VHost      string `json:"vhost,omitempty"`
	Type       string `json:"type"`
	Durable    flag   `json:"durable"`
	AutoDelete flag   `json:"auto_delete"`
	Arguments  table  `json:"arguments"`
	// OwnArguments are, in an export, those that RabbitMQ would refuse.
	OwnArguments table `json:"runnel_arguments,omitempty"`
	// OwnSettings are, in an export, those that a PATCH has given a stream.
	OwnSettings table `json:"runnel_settings,omitempty"`
}

func defineQueue(q *broker.Queue) queueDefinition {
	return queueDefinition{
		Name: q.Name, VHost: q.VHost().Name(), Type: string(q.Type()),
		Durable: flag(q.Durable), AutoDelete: flag(q.AutoDelete), Arguments: table(q.Arguments),
	}
}

func (d queueDefinition) parse() broker.QueueDefinition {
	arguments := wire.Table{}
	maps.Copy(arguments, d.Arguments)
	maps.Copy(arguments, d.OwnArguments)
	named, present := arguments[argument.TypeArgument]
	if queueType := parseQueueType(d.Type); queueType != "" && (!present || named == broker.UndefinedType) {
		arguments[argument.TypeArgument] = queueType
	}
	return broker.QueueDefinition{Name: d.Name, Durable: bool(d.Durable), AutoDelete: bool(d.AutoDelete), Arguments: arguments}
}

// queueTypeSpellings are those that some releases of RabbitMQ export.
var queueTypeSpellings = map[string]argument.QueueType{
	broker.UndefinedType: "", "rabbit_classic_queue": argument.Classic, "rabbit_quorum_queue": argument.Quorum, "rabbit_stream_queue": argument.Stream,
}

func parseQueueType(text string) string {
	if queueType, respelled := queueTypeSpellings[text]; respelled {
		return string(queueType)
	}
	return text
}

type queueView struct {
	queueDefinition
	Node string `json:"node"`
	// Leader is not given for a classic queue.
	Leader           string  `json:"leader,omitempty"`
	State            string  `json:"state"`
	Exclusive        bool    `json:"exclusive"`
	Policy           *string `json:"policy"`
	PolicyDefinition table   `json:"effective_policy_definition"`
	Consumers        int     `json:"consumers"`
	messageTotals
	Bytes        int64        `json:"message_bytes"`
	UnackedBytes int64        `json:"message_bytes_unacknowledged"`
	ReadyBytes   int64        `json:"message_bytes_ready"`
	Stats        messageStats `json:"message_stats"`
	// ConsumerDetails is only for a queue that is asked for by name.
	ConsumerDetails []consumerView `json:"consumer_details,omitzero"`
}

type messageTotals struct {
	Messages int64 `json:"messages"`
	Ready    int64 `json:"messages_ready"`
	Unacked  int64 `json:"messages_unacknowledged"`
}

func (t *messageTotals) add(stats broker.QueueStats) {
	t.Messages, t.Ready, t.Unacked = t.Messages+stats.Ready+stats.Unacked, t.Ready+stats.Ready, t.Unacked+stats.Unacked
}

type messageStats struct {
	Published int64 `json:"publish"`
	Delivered int64 `json:"deliver_get"`
	Acked     int64 `json:"ack"`
}

func (m *messageStats) add(stats broker.QueueStats) {
	m.Published, m.Delivered, m.Acked = m.Published+stats.Published, m.Delivered+stats.Delivered, m.Acked+stats.Acked
}

func (s *server) describeQueue(q *broker.Queue) queueView {
	stats, err := q.Stats()
	unackedBytes, unreadable := q.UnackedBytes()
	view := queueView{
		queueDefinition: defineQueue(q), Node: s.node, State: stateAfter(cmp.Or(err, unreadable)), Exclusive: q.Exclusive,
		Consumers: stats.Consumers, Bytes: stats.Bytes + unackedBytes, ReadyBytes: stats.Bytes, UnackedBytes: unackedBytes,
	}
	if q.Type() != argument.Classic {
		view.Leader = s.node
	}
	view.add(stats)
	view.Stats.add(stats)
	if policy := q.Policy(); policy != nil {
		view.Policy, view.PolicyDefinition = &policy.Name, table(policy.Definition)
	}
	return view
}

// stateAfter shows a queue that cannot be read in a list, rather than fail the list.
func stateAfter(err error) string {
	switch {
	case err == nil:
		return "running"
	case refusal.KindOf(err) == refusal.NotFound:
		return "terminated"
	}
	return "damaged"
}

func queueName(q *broker.Queue) string { return q.Name }

func queuesOf(v *broker.VHost) sequence[*broker.Queue] { return snapshotOf(v.QueueSnapshot()) }

// activeQueuesOf has the ordinary queues, and the streams with a consumer or a group.
func activeQueuesOf(v *broker.VHost) []*broker.Queue { return slices.Collect(v.ActiveQueues().All) }

// queueSortKeys are for the columns of the page.
var queueSortKeys = map[string]func(*broker.Queue) sortKey{
	"name":                    byName,
	"consumers":               byStat(func(s broker.QueueStats) int64 { return int64(s.Consumers) }),
	"messages":                byStat(func(s broker.QueueStats) int64 { return s.Ready + s.Unacked }),
	"messages_ready":          byStat(func(s broker.QueueStats) int64 { return s.Ready }),
	"messages_unacknowledged": byStat(func(s broker.QueueStats) int64 { return s.Unacked }),
}

func byName(q *broker.Queue) sortKey { return sortKey{text: q.Name} }

func byStat(figure func(broker.QueueStats) int64) func(*broker.Queue) sortKey {
	return func(q *broker.Queue) sortKey {
		stats, _ := q.Stats() // its description says what is wrong
		return sortKey{number: float64(figure(stats))}
	}
}

func (r *request) listQueues() error {
	queues, err := r.wantedQueues()
	if err != nil {
		return err
	}
	return listing[*broker.Queue, queueView]{items: queues, name: queueName, describe: r.describeQueue, sortKeys: queueSortKeys}.answer(r)
}

func (r *request) queue() (*broker.Queue, error) {
	v, err := r.vhost()
	if err != nil {
		return nil, err
	}
	return v.Queue(r.path["name"])
}

func (r *request) getQueue() error {
	q, err := r.queue()
	if err != nil {
		return err
	}
	view := r.describeQueue(q)
	view.ConsumerDetails = r.describeConsumers(q)
	return r.show(view)
}

func (r *request) putQueue() error {
	session, err := r.session()
	if err != nil {
		return err
	}
	var body queueDefinition
	if err := r.decode(&body); err != nil {
		return err
	}
	body.Name = r.path["name"]
	if body.Name == "" {
		return refusal.Invalid.Errorf("a queue needs a name")
	}
	declared, err := session.DeclareQueue(body.parse())
	return r.changed(declared.Created, err)
}

func (r *request) deleteQueue() error {
	ifUnused, badUnused := r.condition("if-unused")
	ifEmpty, badEmpty := r.condition("if-empty")
	session, err := r.session()
	err = cmp.Or(err, badUnused, badEmpty)
	if err == nil {
		_, err = r.queue() // over AMQP, deleting nothing succeeds
	}
	if err == nil {
		_, err = session.DeleteQueue(r.path["name"], broker.Conditions{IfUnused: ifUnused, IfEmpty: ifEmpty})
	}
	return r.done(err)
}

func (r *request) purgeQueue() error {
	session, err := r.session()
	if err == nil {
		_, err = session.Purge(r.path["name"])
	}
	return r.done(err)
}
