package amqp_test

import (
	"time"

	"github.com/runnel/runnel/amqp/internal/broker"
	"github.com/runnel/runnel/amqp/internal/wire"
)

// choices turns a fuzzer's bytes into methods that are mostly plausible, over so few names that they meet.
type choices struct{ data []byte }

func (c *choices) byte() (next byte) {
	if len(c.data) > 0 {
		next, c.data = c.data[0], c.data[1:]
	}
	return next
}

func (c *choices) bytes() (some []byte) {
	count := min(int(c.byte()%32), len(c.data))
	some, c.data = c.data[:count], c.data[count:]
	return some
}

func choose[Value any](c *choices, values ...Value) Value { return values[int(c.byte())%len(values)] }

func (c *choices) flag() bool   { return c.byte()%2 == 1 }
func (c *choices) rarely() bool { return c.byte()%8 == 7 }
func (c *choices) tag() string  { return choose(c, "", "", "", "", "a", "b") }

func (c *choices) queue() string {
	return choose(c, "q", "q", "q", "s", "s", "s", "r", "r", "t", "", "s.dead.g", broker.UnroutableStream, broker.ReplyQueue)
}

func (c *choices) exchange() string {
	return choose(c, "x", "x", "y", "amq.fanout", "amq.topic", "amq.headers", "")
}

// plausible has values that make sense for each name.
type plausible []struct {
	name   string
	values []any
}

var (
	queueChoices = plausible{
		{"x-queue-type", []any{"stream", "quorum", "classic"}}, {"x-max-length", []any{0, 2}}, {"x-max-length-bytes", []any{500}},
		{"x-overflow", []any{"reject-publish", "reject-publish-dlx", "drop-head"}}, {"x-message-ttl", []any{0, 5, 1000}}, {"x-expires", []any{5, 1000}},
		{"x-dead-letter-exchange", []any{"", "x", "amq.fanout"}}, {"x-dead-letter-routing-key", []any{"q", "r", "s"}}, {"x-max-priority", []any{2}},
		{"x-single-active-consumer", []any{true}}, {"x-delivery-limit", []any{0, 1}}, {"x-max-age", []any{"1s"}}, {"x-stream-flush", []any{"async"}},
	}
	exchangeChoices = plausible{{"alternate-exchange", []any{"x", "y", "amq.fanout"}}, {"x-delayed-type", []any{"direct", "fanout"}}}
	bindingChoices  = plausible{{"x-match", []any{"any", "all"}}, {"k", []any{1, "a"}}}
	consumerChoices = plausible{
		{"x-stream-offset", []any{"first", "last", 1, "1s"}}, {"x-stream-group", []any{"g", "g", "h"}}, {"x-stream-filter", []any{"a", []any{"a", "b"}}},
		{"x-stream-filter-sql", []any{"k = 1", "TAGS IN ('a')"}}, {"x-stream-last", []any{2}}, {"x-stream-until", []any{"now", 3}}, {"x-stream-limit", []any{2}},
		{"x-priority", []any{1}}, {"x-single-active-consumer", []any{true}}, {"x-stream-order-by", []any{"k"}},
		{"x-stream-retry-delays", []any{"5ms 1s"}}, {"x-stream-max-retries", []any{0, 1}},
	}
	headerChoices = plausible{
		{"k", []any{1, "a", string(make([]byte, 5000))}}, {"x-stream-filter-value", []any{"a", []any{"b", 1}}}, {"x-stream-keys", []any{"a b"}},
		{"x-stream-producer", []any{"p"}}, {"x-stream-sequence", []any{1, 2}}, {"x-delay", []any{5}}, {"x-delay-level", []any{1}}, {"x-deliver-at", []any{1}},
		{"CC", []any{[]any{"q", "s"}}}, {"BCC", []any{[]any{"r"}}}, {"x-stream-retry-delays", []any{"1ms"}},
		{"x-death", []any{[]any{wire.Table{"queue": "q", "reason": "rejected", "count": 1}}}}, {wire.OwnDeathsHeader, []any{true}},
	}
)

func (c *choices) table(from plausible) wire.Table {
	table := wire.Table{}
	for range choose(c, 0, 0, 1, 1, 2, 3) {
		entry := choose(c, from...)
		table[entry.name] = choose(c, entry.values...)
		if c.rarely() {
			table[entry.name] = choose[any](c, nil, -1, int64(1<<63-1), 0.5, "", string(c.bytes()), []any{}, []any{nil}, wire.Table{}, time.Unix(1<<40, 0), wire.Decimal{Scale: 255})
		}
	}
	return table
}

func (c *choices) properties() wire.Properties {
	properties := wire.Properties(wire.NoProperties).WithHeaders(c.table(headerChoices).Encode())
	switch c.byte() % 12 {
	case 0:
		return properties.With(wire.Expiration, []byte(choose(c, "0", "5", "1000", "x")))
	case 1:
		return properties.With(wire.Priority, []byte{c.byte()})
	case 2:
		return properties.With(wire.ReplyTo, []byte(broker.ReplyQueue))
	case 3:
		return properties.With(wire.MessageID, c.bytes())
	}
	return properties
}

func (c *choices) settlement(tag uint64) wire.Method {
	multiple := tag == 0 || c.rarely()
	return choose[wire.Method](c, &wire.BasicAck{DeliveryTag: tag, Multiple: multiple},
		&wire.BasicNack{DeliveryTag: tag, Multiple: multiple, Requeue: true}, &wire.BasicNack{DeliveryTag: tag, Multiple: multiple})
}

func (c *choices) method() wire.Method {
	switch c.byte() % 28 {
	case 0, 1, 2, 3:
		return &wire.QueueDeclare{
			Queue: c.queue(), Passive: c.rarely(), Durable: !c.rarely(), Exclusive: c.rarely(), AutoDelete: c.rarely(), NoWait: c.rarely(), Arguments: c.table(queueChoices),
		}
	case 4, 5, 6, 7:
		return &wire.BasicConsume{Queue: c.queue(), ConsumerTag: c.tag(), NoAck: c.rarely(), Exclusive: c.rarely(), NoWait: c.rarely(), Arguments: c.table(consumerChoices)}
	case 8, 9:
		arguments := c.table(consumerChoices)
		arguments["x-stream-group"] = "g"
		return &wire.BasicConsume{Queue: "s", ConsumerTag: c.tag(), Arguments: arguments}
	case 10, 11:
		return &wire.BasicGet{Queue: choose(c, "q", "r"), NoAck: c.rarely()}
	case 12:
		return &wire.BasicCancel{ConsumerTag: choose(c, "a", "b"), NoWait: c.rarely()}
	case 13:
		return &wire.BasicQos{PrefetchCount: choose[uint16](c, 0, 1, 2, 65535), Global: c.flag()}
	case 14, 15:
		return &wire.QueueBind{Queue: c.queue(), Exchange: c.exchange(), RoutingKey: choose(c, "q", "s", "#", "*.#"), Arguments: c.table(bindingChoices)}
	case 16:
		return &wire.QueueUnbind{Queue: c.queue(), Exchange: c.exchange(), RoutingKey: choose(c, "q", "s", "#")}
	case 17:
		return &wire.QueueDelete{Queue: c.queue(), IfUnused: c.rarely(), IfEmpty: c.rarely()}
	case 18:
		return &wire.QueuePurge{Queue: choose(c, "q", "r")}
	case 19, 20:
		return &wire.ExchangeDeclare{
			Exchange: c.exchange(), Type: choose(c, "fanout", "direct", "topic", "headers", "x-delayed-message"),
			Passive: c.rarely(), AutoDelete: c.flag(), Internal: c.rarely(), Arguments: c.table(exchangeChoices),
		}
	case 21:
		return &wire.ExchangeBind{Destination: c.exchange(), Source: c.exchange(), RoutingKey: choose(c, "q", "#")}
	case 22:
		return choose[wire.Method](c, &wire.ExchangeDelete{Exchange: c.exchange()}, &wire.ExchangeUnbind{Destination: "x", Source: "y", RoutingKey: "#"})
	case 23:
		return choose[wire.Method](c, &wire.BasicRecover{Requeue: true}, &wire.BasicRecoverAsync{Requeue: true}, &wire.BasicConsume{Queue: broker.ReplyQueue, NoAck: true})
	case 24:
		return &wire.ConfirmSelect{NoWait: c.flag()}
	case 25:
		return &wire.TxSelect{}
	}
	return choose[wire.Method](c, &wire.TxCommit{}, &wire.TxCommit{}, &wire.TxRollback{})
}
