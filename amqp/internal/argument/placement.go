package argument

import (
	"time"

	"github.com/runnel/runnel/amqp/internal/wire"
)

// The headers that store a copy of another stream's message in its original place.
const (
	AtOffsetHeader     = "x-stream-at-offset"
	AtTimeHeader       = "x-stream-at-time"
	AtExchangeHeader   = "x-stream-at-exchange"
	AtRoutingKeyHeader = "x-stream-at-routing-key"
	// AtEncodingHeader says that the body is a whole message. Its one value is AMQP10Encoding.
	AtEncodingHeader = "x-stream-at-encoding"
	AMQP10Encoding   = "amqp-1.0"
)

// PlacementHeaders are all of those. None is stored.
var PlacementHeaders = []string{AtOffsetHeader, AtTimeHeader, AtExchangeHeader, AtRoutingKeyHeader, AtEncodingHeader}

// Placement is what those headers ask for. It shares the message's bytes.
type Placement struct {
	Offset int64
	// Time is the zero time for now.
	Time time.Time
	// Exchange and RoutingKey are nil unless they are given.
	Exchange, RoutingKey []byte
	// Encoded is set if the body is a whole AMQP 1.0 message.
	Encoded bool
}

// firstPlacementHeader returns the name of the first of PlacementHeaders that is present, or nil.
func firstPlacementHeader(headers wire.Headers) []byte {
	for name, field := range headers.All {
		switch string(name) {
		case AtOffsetHeader, AtTimeHeader, AtExchangeHeader, AtRoutingKeyHeader, AtEncodingHeader:
			if field.Present() {
				return name
			}
		}
	}
	return nil
}

// ReadPlacement reads the headers of a message whose Directions say that it is placed.
func ReadPlacement(headers wire.Headers) (Placement, error) {
	var p Placement
	hasOffset := false
	for name, field := range headers.All {
		if !field.Present() {
			continue
		}
		ok, advice := true, "use text of at most 255 bytes"
		switch string(name) {
		case AtOffsetHeader:
			p.Offset, ok = fieldInteger(field)
			hasOffset, ok, advice = true, ok && p.Offset >= 0, "use a whole number, 0 or more"
		case AtTimeHeader:
			p.Time, ok = fieldTime(field)
			advice = "use milliseconds since 1970, a timestamp or an RFC 3339 time"
		case AtExchangeHeader:
			p.Exchange, ok = field.Data, field.IsText() && len(field.Data) <= wire.MaxShort
		case AtRoutingKeyHeader:
			p.RoutingKey, ok = field.Data, field.IsText() && len(field.Data) <= wire.MaxShort
		case AtEncodingHeader:
			p.Encoded, ok, advice = true, field.IsText() && string(field.Data) == AMQP10Encoding, "use "+AMQP10Encoding
		}
		if !ok {
			return p, invalid("header", string(name), field.Value(), advice)
		}
	}
	switch {
	case !hasOffset:
		return p, RefusePlacement(headers, "give "+AtOffsetHeader+" with it")
	case p.Encoded && (p.Exchange != nil || p.RoutingKey != nil):
		return p, invalid("header", AtEncodingHeader, AMQP10Encoding, "such a message has its own exchange and routing key, so give neither")
	}
	return p, nil
}

// RefusePlacement refuses a message that has one of PlacementHeaders.
func RefusePlacement(headers wire.Headers, advice string) error {
	name := AtOffsetHeader
	if !headers.Get(name).Present() {
		name = string(firstPlacementHeader(headers))
	}
	return invalid("header", name, headers.Get(name).Value(), advice)
}

// fieldInteger is Integer for a field. It does not allocate for one of an integer type.
func fieldInteger(field wire.Field) (number int64, ok bool) {
	if number, ok := field.Integer(); ok {
		return number, true
	}
	return Integer(field.Value())
}

func fieldTime(field wire.Field) (at time.Time, ok bool) {
	if milliseconds, ok := field.Integer(); ok {
		return time.UnixMilli(milliseconds), true
	}
	return Time(field.Value())
}
