package broker

import (
	"slices"

	"github.com/runnel/runnel/amqp/internal/argument"
	"github.com/runnel/runnel/amqp/internal/wire"
)

// router finds where a message goes. It reuses its memory from one to the next.
type router struct {
	queues   []*Queue
	repliers []*replier
	// delays are the delayed exchanges on the way that hold the message back.
	delays []delay

	keys      [][]byte
	exchanges []*Exchange
	matches   []destination
	// seen takes over from searching the lists once they are long.
	seen map[destination]struct{}
}

type delay struct {
	exchange *Exchange
	wait     argument.Wait
}

// maxSearched is the length up to which searching a list beats a map.
const maxSearched = 16

func (r *router) routed() bool { return len(r.queues)+len(r.repliers)+len(r.delays) > 0 }

// route follows the bindings from an exchange, which may be nil. Each queue is found once.
func (r *router) route(v *VHost, start *Exchange, m *Message) {
	r.queues, r.repliers, r.delays, r.exchanges = r.queues[:0], r.repliers[:0], r.delays[:0], r.exchanges[:0]
	if start != nil && start.Name == "" && !m.directions.Copied && r.routeToQueue(v, m.Envelope.RoutingKey()) {
		return
	}
	if len(r.seen) > 0 {
		clear(r.seen)
	}
	var headers wire.Headers
	r.keys = append(r.keys[:0], m.Envelope.RoutingKey())
	if m.directions.Copied {
		r.keys = appendCopyKeys(r.keys, m.Envelope.Properties().Headers(), argument.CopyHeader, wire.BlindCopyHeader)
	}
	v.mu.RLock()
	defer v.mu.RUnlock()
	r.reach(destination{exchange: start})
	for index := 0; index < len(r.exchanges); index++ { //nolint:intrange // the list grows as it is read
		e := r.exchanges[index]
		if e.Name == "" {
			r.routeByName(v)
			continue
		}
		headers = m.Envelope.Properties().Headers()
		if e.settings.Delayed && (e != start || !m.checked) {
			if wait := argument.ExchangeDelay(headers, v.broker.store.Now()); !wait.Due.IsZero() {
				r.delays = append(r.delays, delay{e, wait})
				continue
			}
		}
		if matched, alternate := r.routeByBindings(e, headers), e.alternate(); !matched && alternate != nil {
			r.reach(destination{exchange: v.exchanges[*alternate]})
		}
	}
}

// routeToQueue is the commonest route by far: one key, which names a queue. It reports whether there is one.
func (r *router) routeToQueue(v *VHost, name []byte) bool {
	v.mu.RLock()
	q := v.queues[string(name)]
	v.mu.RUnlock()
	if q != nil {
		r.queues = append(r.queues, q)
	}
	return q != nil
}

// routeByBindings takes a key at a time, as each of thousands may match every binding.
func (r *router) routeByBindings(e *Exchange, headers wire.Headers) (matched bool) {
	keys := r.keys
	if !e.table.Keyed() {
		keys = keys[:1]
	}
	for _, key := range keys {
		r.matches = e.table.Match(r.matches[:0], key, headers)
		for _, match := range r.matches {
			matched = true
			r.reach(match)
		}
	}
	return matched
}

// routeByName is the default exchange.
func (r *router) routeByName(v *VHost) {
	for _, key := range r.keys {
		if q := v.queues[string(key)]; q != nil {
			r.reach(destination{queue: q})
		} else if replier := v.repliers[string(key)]; replier != nil && !slices.Contains(r.repliers, replier) {
			r.repliers = append(r.repliers, replier)
		}
	}
}

func (r *router) reach(d destination) {
	switch {
	case d == destination{} || r.reached(d):
	case d.queue != nil:
		r.queues = append(r.queues, d.queue)
	default:
		r.exchanges = append(r.exchanges, d.exchange)
	}
}

// reached reports whether the destination has been found already, and notes that it has now.
func (r *router) reached(d destination) bool {
	queues, exchanges := r.queues[:min(len(r.queues), maxSearched)], r.exchanges[:min(len(r.exchanges), maxSearched)]
	if d.queue != nil && slices.Contains(queues, d.queue) || d.exchange != nil && slices.Contains(exchanges, d.exchange) {
		return true
	}
	if d.queue != nil && len(queues) < maxSearched || d.exchange != nil && len(exchanges) < maxSearched {
		return false
	}
	if r.seen == nil {
		r.seen = map[destination]struct{}{}
	}
	_, found := r.seen[d]
	r.seen[d] = struct{}{}
	return found
}

// appendCopyKeys appends the routing keys in those headers.
func appendCopyKeys(keys [][]byte, headers wire.Headers, names ...string) [][]byte {
	for _, name := range names {
		for key := range headers.Get(name).Elements {
			if key.IsText() {
				keys = append(keys, key.Data)
			}
		}
	}
	return keys
}
