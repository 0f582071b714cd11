package broker

import (
	"slices"
	"time"

	"github.com/runnel/runnel/amqp/internal/argument"
	"github.com/runnel/runnel/amqp/internal/wire"
)

const (
	deathHeader      = "x-death"
	routingKeysField = "routing-keys"
	// maxDeadPropertiesBytes leaves room in the largest frame for the headers of a delivery.
	maxDeadPropertiesBytes = wire.MaxFrameMax - 1<<10
)

// deadLetter sends a message that died in an ordinary queue to that queue's
// dead-letter exchange. As in RabbitMQ, it is dropped if that has no route or
// a full queue, unless the strategy is at-least-once.
func (p *Publisher) deadLetter(q *Queue, reason string, envelope wire.Envelope, body []byte) error {
	v, limits := p.vhost, q.settings.Load()
	if limits.DeadLetterExchange == nil {
		return nil
	}
	deaths := recordDeath(q.Name, reason, envelope, v.broker.store.Now())
	key, dropped := string(envelope.RoutingKey()), []string(nil)
	if limits.DeadLetterKey != nil {
		key, dropped = *limits.DeadLetterKey, []string{wire.BlindCopyHeader}
	}
	rejections := quorumRejections(envelope.Properties().Headers())
	if reason == rejectedReason && q.Type() == argument.Quorum {
		rejections++
	}
	properties, fits := withDeaths(envelope.Properties(), deaths, rejections, dropped)
	if !fits { // it would block the queue that it went to, and without its deaths could go round for ever
		v.broker.Counters.Unroutable.Add(1)
		return p.keepUnroutable(&Message{Envelope: envelope, Body: body})
	}
	m := &Message{Body: body, directions: argument.Directions{Copied: limits.DeadLetterKey == nil}}
	m.Envelope = wire.NewEnvelope(*limits.DeadLetterExchange, key, properties)

	exchange, _ := v.Exchange(*limits.DeadLetterExchange)
	p.router.route(v, exchange, m)
	p.router.queues = slices.DeleteFunc(p.router.queues, func(target *Queue) bool { return closesCycle(deaths, target.Name) })
	routed := p.router.routed()
	if !routed {
		v.broker.Counters.Unroutable.Add(1)
	}
	fate, err := p.place(m)
	if err == nil && limits.DeadLetterStrategy == argument.AtLeastOnce && (!routed || fate == Refused) {
		return p.keepUnroutable(m)
	}
	return err
}

// overflow dead-letters a message that a full queue has refused. Other queues
// may refuse it in turn, but each passes it on once: a ring of them has more
// paths than could ever be walked.
func (p *Publisher) overflow(q *Queue, m *Message) error {
	if slices.Contains(p.overflowed, q) {
		return nil
	}
	p.overflowed = append(p.overflowed, q)
	if len(p.overflowed) == 1 {
		defer func() { p.overflowed = nil }()
	}
	return p.deadLetter(q, overflowReason, m.Envelope, m.Body)
}

// withDeaths returns a dead letter's properties, and whether a frame can carry
// them. If need be, its deaths lose their CC keys.
func withDeaths(properties wire.Properties, deaths []wire.Table, rejections int64, dropped []string) (_ wire.Properties, fits bool) {
	build := func() wire.Properties {
		return properties.WithHeaders(deathHeaders(deaths, rejections, properties.Headers()), dropped...).With(wire.Expiration, nil)
	}
	built := build()
	if len(built) > maxDeadPropertiesBytes {
		for _, death := range deaths {
			if keys, _ := death[routingKeysField].([]any); len(keys) > 1 {
				death[routingKeysField] = keys[:1]
			}
		}
		built = build()
	}
	return built, len(built) <= maxDeadPropertiesBytes
}

// recordDeath returns a message's deaths, latest first, with one entry for each queue and reason.
func recordDeath(queue, reason string, envelope wire.Envelope, now time.Time) []wire.Table {
	properties := envelope.Properties()
	headers := properties.Headers()
	var keys []any
	for _, key := range appendCopyKeys([][]byte{envelope.RoutingKey()}, headers, argument.CopyHeader) {
		keys = append(keys, string(key))
	}
	latest := wire.Table{"queue": queue, "reason": reason, "count": int64(1), "time": now, "exchange": string(envelope.Exchange()), routingKeysField: keys}
	if properties.Has(wire.Expiration) {
		latest["original-expiration"] = string(properties.Get(wire.Expiration))
	}
	deaths := []wire.Table{latest}
	if !headers.Get(wire.OwnDeathsHeader).Present() {
		return deaths
	}
	for element := range headers.Get(deathHeader).Elements {
		earlier, ok := element.Value().(wire.Table)
		if r := record(earlier); ok && field[string](r, "queue") == queue && field[string](r, "reason") == reason {
			earlier["count"], deaths[0] = field[int64](r, "count")+1, earlier
		} else if ok {
			deaths = append(deaths, earlier)
		}
	}
	return deaths
}

// quorumRejections is how often the consumers of quorum queues have rejected a dead letter. As in
// RabbitMQ, a quorum queue shows that as its x-delivery-count, until it has counted a failure itself.
func quorumRejections(headers wire.Headers) int64 {
	rejections, _ := headers.Get(wire.OwnDeathsHeader).Integer() // format 1 has true there
	return rejections
}

func deathHeaders(deaths []wire.Table, rejections int64, current wire.Headers) wire.Headers {
	all := make([]any, len(deaths))
	for index, each := range deaths {
		all[index] = each
	}
	added := wire.Headers(nil).Append(deathHeader, all).AppendInteger(wire.OwnDeathsHeader, rejections)
	for _, detail := range []string{"exchange", "queue", "reason"} {
		added = added.Append("x-last-death-"+detail, deaths[0][detail])
		if !current.Get(wire.OwnDeathsHeader).Present() {
			added = added.Append("x-first-death-"+detail, deaths[0][detail])
		}
	}
	return added
}

// closesCycle reports whether a message would come back to a queue that it died
// in with no consumer having rejected it since, and so would go round for ever.
func closesCycle(deaths []wire.Table, queue string) bool {
	for _, each := range deaths {
		if field[string](record(each), "reason") == rejectedReason {
			return false
		}
		if field[string](record(each), "queue") == queue {
			return true
		}
	}
	return false
}
