package argument

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/runnel/runnel/amqp/internal/wire"
)

// Policy is what the definition of a policy asks for.
type Policy struct {
	MaxAge       time.Duration
	DedupeWindow time.Duration
	Limits       Limits
	Alternate    *string
	// CountsStreams lets Limits.MaxLength reach a stream.
	CountsStreams bool
	// Strict makes the policy apply and win only where it would in RabbitMQ.
	Strict bool
	// Ignored are the keys that have no meaning here.
	Ignored []string
}

// ParsePolicy reads the definition of a policy.
func ParsePolicy(definition wire.Table) (Policy, error) {
	r := newReader("policy key", definition)
	p := Policy{MaxAge: r.interval(maxAgeKey).Duration(), Limits: readLimits(r, ""), Alternate: readAlternate(r)}
	p.DedupeWindow = r.interval(dedupeWindowKey).Duration()
	for _, name := range slices.Sorted(maps.Keys(definition)) {
		if !r.read[name] {
			p.Ignored = append(p.Ignored, name)
		}
	}
	return p, r.err
}

// CheckConsumerTimeout refuses the definition of a policy whose consumer-timeout ParsePolicy passes over.
func CheckConsumerTimeout(definition wire.Table) error {
	r := newReader("policy key", definition)
	r.integer(timeoutKey, 0, math.MaxInt64)
	return r.err
}

// foreignPolicyKeys are those that RabbitMQ knows, or once did, for features that one node has no use for.
var foreignPolicyKeys = []string{
	"federation-upstream", "federation-upstream-set",
	"ha-mode", "ha-params", "ha-promote-on-failure", "ha-promote-on-shutdown", "ha-sync-batch-size", "ha-sync-mode",
	"initial-cluster-size", "max-in-memory-bytes", "max-in-memory-length", "queue-leader-locator", "queue-master-locator",
	"queue-mode", "queue-version", "stream-filter-size-bytes", "stream-max-segment-size-bytes", "target-group-size",
}

// Unknown lists the ignored keys that RabbitMQ does not know either, and so are probably mistyped.
func (p Policy) Unknown() []string {
	return slices.DeleteFunc(slices.Clone(p.Ignored), func(key string) bool { return slices.Contains(foreignPolicyKeys, key) })
}

// unsupportedPolicyKeys are, for each type, the keys for which RabbitMQ 4.2 passes over a whole policy.
var unsupportedPolicyKeys = map[QueueType][]string{
	Classic: {
		"dead-letter-strategy", "delivery-limit", "initial-cluster-size", "max-age", "max-in-memory-bytes", "max-in-memory-length",
		"stream-max-segment-size-bytes", "target-group-size",
	},
	Quorum: {
		"ha-mode", "ha-params", "ha-promote-on-failure", "ha-promote-on-shutdown", "ha-sync-mode", "initial-cluster-size",
		"max-age", "max-priority", "queue-master-locator", "queue-mode", "stream-max-segment-size-bytes",
	},
	Stream: {
		"dead-letter-exchange", "dead-letter-routing-key", "dead-letter-strategy", "delivery-limit", "expires",
		"ha-mode", "ha-params", "ha-promote-on-failure", "ha-promote-on-shutdown", "ha-sync-mode",
		"max-in-memory-bytes", "max-in-memory-length", "max-length", "max-priority", "message-ttl", "overflow",
		"queue-master-locator", "queue-mode", "target-group-size",
	},
}

// UnsupportedPolicyKey returns a key for which RabbitMQ would not apply the definition to this type, or "".
func (t QueueType) UnsupportedPolicyKey(definition wire.Table) string {
	for _, key := range unsupportedPolicyKeys[t] {
		if _, present := definition[key]; present {
			return key
		}
	}
	return ""
}

// Under returns the settings that hold under a policy. For a stream the policy
// wins. For an ordinary queue the lower of two numbers does, and otherwise the
// argument, except that a strict policy decides a quorum queue's overflow.
func (q Queue) Under(p Policy) Queue {
	if q.Type == Stream {
		q.Retention.MaxAge = cmp.Or(p.MaxAge, q.Retention.MaxAge)
		q.DedupeWindow = cmp.Or(p.DedupeWindow, q.DedupeWindow)
		if p.Limits.MaxBytes != None {
			q.Retention.MaxBytes = p.Limits.MaxBytes
		}
		if p.Limits.MaxLength != None && p.CountsStreams {
			q.Retention.MaxMessages = p.Limits.MaxLength
		}
		return q
	}
	if q.Type != Quorum {
		p.Limits.DeadLetterStrategy = ""
	} else if p.Strict {
		q.Overflow = cmp.Or(p.Limits.Overflow, q.Overflow)
	}
	q.Limits = Limits{
		MessageTTL:         lower(q.MessageTTL, p.Limits.MessageTTL),
		Expires:            lower(q.Expires, p.Limits.Expires),
		MaxLength:          lower(q.MaxLength, p.Limits.MaxLength),
		MaxBytes:           lower(q.MaxBytes, p.Limits.MaxBytes),
		DeliveryLimit:      lower(q.DeliveryLimit, p.Limits.DeliveryLimit),
		ConsumerTimeout:    lower(q.ConsumerTimeout, p.Limits.ConsumerTimeout),
		Overflow:           cmp.Or(q.Overflow, p.Limits.Overflow),
		DeadLetterStrategy: cmp.Or(q.DeadLetterStrategy, p.Limits.DeadLetterStrategy),
		DeadLetterExchange: cmp.Or(q.DeadLetterExchange, p.Limits.DeadLetterExchange),
		DeadLetterKey:      cmp.Or(q.DeadLetterKey, p.Limits.DeadLetterKey),
	}
	return q
}

func lower(x, y int64) int64 {
	if x == None || y == None {
		return max(x, y)
	}
	return min(x, y)
}
