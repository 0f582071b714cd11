package broker

import (
	"slices"
	"time"

	"github.com/runnel/runnel/amqp/internal/argument"
	"github.com/runnel/runnel/amqp/internal/wire"
)

const deathHeader = "x-death"

// deadLetter sends a message that died in an ordinary queue to that queue's
// dead-letter exchange. As in RabbitMQ, it is dropped if that has no route or
// a full queue, unless the strategy is at-least-once.
func (p *Publisher) deadLetter(q *Queue, reason string, envelope wire.Envelope, body []byte) error {
	v, limits := p.vhost, q.settings.Load()
	if limits.DeadLetterExchange == nil {
		return nil
	}
	properties := envelope.Properties()
	deaths := recordDeath(q.Name, reason, envelope, v.broker.store.Now())
	key, dropped := string(envelope.RoutingKey()), []string(nil)
	if limits.DeadLetterKey != nil {
		key, dropped = *limits.DeadLetterKey, []string{wire.BlindCopyHeader}
	}
	added := deathHeaders(deaths, properties.Headers())
	m := &Message{Body: body, directions: argument.Directions{Copied: limits.DeadLetterKey == nil}}
	m.Envelope = wire.NewEnvelope(*limits.DeadLetterExchange, key, properties.WithHeaders(added, dropped...).With(wire.Expiration, nil))

	exchange, _ := v.Exchange(*limits.DeadLetterExchange)
	p.router.route(v, exchange, m)
	routed := p.router.routed()
	if !routed {
		v.broker.Counters.Unroutable.Add(1)
	}
	p.router.queues = slices.DeleteFunc(p.router.queues, func(target *Queue) bool { return closesCycle(deaths, target.Name) })
	fate, err := p.place(m)
	if err == nil && limits.AtLeastOnce && (!routed || fate == Refused) {
		return p.keepUnroutable(m)
	}
	return err
}

// recordDeath returns a message's deaths, latest first, with one entry for each queue and reason.
func recordDeath(queue, reason string, envelope wire.Envelope, now time.Time) []wire.Table {
	properties := envelope.Properties()
	headers := properties.Headers()
	var keys []any
	for _, key := range appendCopyKeys([][]byte{envelope.RoutingKey()}, headers, argument.CopyHeader) {
		keys = append(keys, string(key))
	}
	latest := wire.Table{"queue": queue, "reason": reason, "count": int64(1), "time": now, "exchange": string(envelope.Exchange()), "routing-keys": keys}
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

func deathHeaders(deaths []wire.Table, current wire.Headers) wire.Headers {
	all := make([]any, len(deaths))
	for index, each := range deaths {
		all[index] = each
	}
	added := wire.Headers(nil).Append(deathHeader, all).Append(wire.OwnDeathsHeader, true)
	for _, detail := range []string{"exchange", "queue", "reason"} {
		if added = added.Append("x-last-death-"+detail, deaths[0][detail]); !current.Get(wire.OwnDeathsHeader).Present() {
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
