package argument

import (
	"bytes"
	"time"

	"github.com/runnel/runnel/amqp/internal/refusal"
	"github.com/runnel/runnel/amqp/internal/wire"
)

// The headers that direct the server.
const (
	CopyHeader       = "CC"
	ProducerHeader   = "x-stream-producer"
	SequenceHeader   = "x-stream-sequence"
	DelayHeader      = "x-delay"
	DelayLevelHeader = "x-delay-level"
	DeliverAtHeader  = "x-deliver-at"
	// RetryDelaysHeader is also an argument of a group.
	RetryDelaysHeader = "x-stream-retry-delays"
)

// Directions are what a message's headers ask of the server. They share the message's bytes.
type Directions struct {
	// Producer is empty if the message has no sequence.
	Producer []byte
	Sequence int64
	// Copied is set if CC or BCC may give more routing keys.
	Copied bool
	// Placed is set if it has one of PlacementHeaders. It is then a copy, whose
	// other headers have acted already, so nothing else is set and none is refused.
	Placed bool
	Wait
}

// Wait says when to route a message.
type Wait struct {
	// Due is the zero time for now.
	Due time.Time
	// Delay is what Due was worked out from, or 0 if the message named a time.
	Delay time.Duration
}

// ReadDirections checks a message's headers, and does not allocate for those
// that most messages have. The header x-delay counts only on a delayed exchange.
func ReadDirections(headers wire.Headers, delayedExchange bool, now func() time.Time) (Directions, error) {
	var d Directions
	var producer, sequence wire.Field
	for name, field := range headers.All {
		if !field.Present() {
			continue
		}
		advice := ""
		switch string(name) {
		case wire.FilterValueHeader, wire.KeysHeader:
			if !wire.TermsReadable(field) {
				advice = "use text, an integer, or an array of them"
			}
		case CopyHeader, wire.BlindCopyHeader:
			d.Copied = true
			if field.Type != 'A' {
				advice = "use an array of routing keys"
			}
		case AtOffsetHeader, AtTimeHeader, AtExchangeHeader, AtRoutingKeyHeader, AtEncodingHeader:
			return Directions{Placed: true}, nil
		case ProducerHeader:
			producer = field
		case SequenceHeader:
			sequence = field
		case RetryDelaysHeader:
			if _, ok := parseDelays(field.Value()); !ok {
				advice = delaysAdvice
			}
		case DelayHeader:
			if delayedExchange {
				advice = d.delay(DelayHeader, field.Value(), now())
			}
		case DelayLevelHeader, DeliverAtHeader:
			advice = d.delay(string(name), field.Value(), now())
		}
		if advice != "" {
			if firstPlacementHeader(headers) != nil {
				return Directions{Placed: true}, nil
			}
			return d, invalid("header", string(name), field.Value(), advice)
		}
	}
	if producer.Present() || sequence.Present() {
		return d, d.readSequence(producer, sequence)
	}
	return d, nil
}

// delay keeps the latest time that any header asks for, so none is served early.
func (d *Directions) delay(name string, value any, now time.Time) (advice string) {
	due, delay := now, time.Duration(0)
	number, ok := Integer(value)
	switch name {
	case DeliverAtHeader:
		due, ok = Time(value)
		if !ok || due.Sub(now) > maxDelay.Duration() {
			return "use a timestamp, milliseconds since 1970 or an RFC 3339 time, at most 10 years ahead"
		}
	case DelayLevelHeader:
		if !ok {
			return "use a level from 1 to 18"
		} else if number < 1 {
			return ""
		}
		delay = DelayLevels.After(number)
	default:
		if !ok || Interval(number) > maxDelay {
			return "use a whole number of milliseconds, at most 10 years"
		} else if number < 1 {
			return ""
		}
		delay = Interval(number).Duration()
	}
	due = due.Add(delay)
	if due.After(d.Due) {
		d.Wait = Wait{due, delay}
	}
	return ""
}

func (d *Directions) readSequence(producer, sequence wire.Field) error {
	if !producer.IsText() || len(producer.Data) == 0 || len(producer.Data) > wire.MaxShort {
		return invalid("header", ProducerHeader, producer.Value(), "with "+SequenceHeader+", give a name of 1 to 255 bytes")
	}
	number, ok := fieldInteger(sequence)
	if !ok || number < 0 {
		return invalid("header", SequenceHeader, sequence.Value(), "with "+ProducerHeader+", give a whole number, 0 or more")
	}
	if !d.Due.IsZero() {
		return RefuseDelayedSequence(number)
	}
	d.Producer, d.Sequence = producer.Data, number
	return nil
}

// RefuseDelayedSequence refuses a message that has both a sequence and a delay.
func RefuseDelayedSequence(sequence int64) error {
	return invalid("header", SequenceHeader, sequence, "a delay (x-delay, x-delay-level, x-deliver-at) would reorder sequences, so give one or the other")
}

// ExchangeDelay returns when a delayed exchange that a message reaches on its
// way is to route it.
func ExchangeDelay(headers wire.Headers, now time.Time) Wait {
	var d Directions
	d.delay(DelayHeader, headers.Get(DelayHeader).Value(), now) // too late to refuse
	return d.Wait
}

// RetryDelays returns a message's own retry delays, or else the group's.
func RetryDelays(headers wire.Headers, group Delays) Delays {
	if own, ok := parseDelays(headers.Get(RetryDelaysHeader).Value()); ok {
		return own
	}
	return group
}

// Expiration reads that property, in milliseconds. It is None if it is absent.
func Expiration(properties wire.Properties) (int64, error) {
	if !properties.Has(wire.Expiration) {
		return None, nil
	}
	digits := bytes.TrimPrefix(properties.Get(wire.Expiration), []byte{'+'})
	var lifetime int64
	for _, digit := range digits {
		lifetime = lifetime*10 + int64(digit-'0')
		if digit-'0' > 9 || lifetime > maxLifetime {
			lifetime = None
			break
		}
	}
	if lifetime == None || len(digits) == 0 {
		return None, refusal.Invalid.Errorf("invalid expiration '%.32s': use a whole number of milliseconds, at most 10 years", properties.Get(wire.Expiration))
	}
	return lifetime, nil
}
