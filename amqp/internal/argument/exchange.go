package argument

import (
	"github.com/runnel/runnel/amqp/internal/refusal"
	"github.com/runnel/runnel/amqp/internal/route"
	"github.com/runnel/runnel/amqp/internal/wire"
)

// DelayedExchange is the type of exchange that obeys the header x-delay.
const DelayedExchange = "x-delayed-message"

// Exchange is what an exchange.declare asks for.
type Exchange struct {
	// Routing is the type of exchange that it routes as.
	Routing string
	Delayed bool
	// Alternate is nil if it is not set.
	Alternate *string
}

// ParseExchange reads the type and the arguments of an exchange.declare.
func ParseExchange(exchangeType string, arguments wire.Table) (Exchange, Meanings, error) {
	r := newReader("arg", arguments)
	e := Exchange{Routing: exchangeType, Delayed: exchangeType == DelayedExchange, Alternate: readAlternate(r)}
	switch exchangeType {
	case route.Direct, route.Fanout, route.Topic, route.Headers:
	case DelayedExchange:
		e.Routing = r.choice("x-delayed-type", route.Direct, route.Fanout, route.Topic, route.Headers)
		if e.Routing == "" {
			r.refuse("x-delayed-type", "give one of direct, fanout, topic, headers")
		}
	default:
		return e, nil, refusal.Invalid.Errorf("invalid exchange type '%.64s'; use direct, fanout, topic, headers or %s", exchangeType, DelayedExchange)
	}
	return e, r.meanings, r.err
}

func readAlternate(r *reader) *string {
	if name, present := r.name("alternate-exchange", 0); present {
		return &name
	}
	return nil
}

// CheckBinding checks the arguments of a binding from an exchange that routes so.
func CheckBinding(routing string, arguments wire.Table) error {
	if routing != route.Headers {
		return nil
	}
	value, present := arguments[route.MatchArgument]
	text, _ := Text(value)
	for _, mode := range route.MatchModes {
		if !present || text == mode {
			return nil
		}
	}
	return invalid("arg", route.MatchArgument, value, "use one of all, any, all-with-x, any-with-x")
}
