package argument

import (
	"cmp"
	"math"
	"time"

	"github.com/runnel/runnel/amqp/internal/wire"
	"github.com/runnel/runnel/retention"
)

// QueueType is the value of x-queue-type.
type QueueType string

// The types of queue.
const (
	Classic QueueType = "classic"
	Quorum  QueueType = "quorum"
	Stream  QueueType = "stream"
)

// TypeArgument chooses a queue's type.
const TypeArgument = "x-queue-type"

// FilterBytesArgument gives the least size of a stream's Bloom filters.
const FilterBytesArgument = "x-stream-filter-size-bytes"

// The values of x-overflow.
const (
	DropHead         = "drop-head"
	RejectPublish    = "reject-publish"
	RejectPublishDLX = "reject-publish-dlx"
)

// keepArgument makes a stream drop what all its groups have settled.
const keepArgument = "x-stream-keep"

// timeoutKey limits how long a consumer may hold a message. As an argument it begins with x-.
const timeoutKey = "consumer-timeout"

// AtLeastOnce is the dead-letter strategy that forbids dropping a letter with nowhere to go.
const AtLeastOnce = "at-least-once"

// maxLifetime is RabbitMQ's limit on a TTL, in milliseconds.
const maxLifetime = int64(10 * year)

// Queue is what the arguments of a queue.declare ask for.
type Queue struct {
	Type QueueType

	// For streams:
	Retention   retention.Policy
	Async       bool
	FilterBytes int
	// DedupeWindow is how long a message's ID keeps another with that ID from being stored, or zero.
	DedupeWindow time.Duration

	// For ordinary queues:
	Limits
	MaxPriority  int
	SingleActive bool
}

// Limits are the settings of an ordinary queue that a policy can also give.
type Limits struct {
	// Each number is None if it is not set. The times are in milliseconds.
	MessageTTL, Expires, MaxLength, MaxBytes, DeliveryLimit, ConsumerTimeout int64
	// Overflow and DeadLetterStrategy are empty if they are not set.
	Overflow, DeadLetterStrategy string
	// DeadLetterExchange and DeadLetterKey are nil if they are not set.
	DeadLetterExchange, DeadLetterKey *string
}

// The arguments that RabbitMQ takes for some types of queue and refuses for the others.
var (
	classicOnly = []string{"x-max-priority", "x-queue-mode", "x-queue-version", "x-queue-master-locator"}
	quorumOnly  = []string{
		"x-delivery-limit", "x-dead-letter-strategy", "x-quorum-initial-group-size", "x-quorum-target-group-size",
		"x-max-in-memory-length", "x-max-in-memory-bytes",
	}
	streamOnly   = []string{"x-max-age", "x-initial-cluster-size"}
	ordinaryOnly = []string{
		"x-message-ttl", "x-expires", "x-overflow", "x-dead-letter-exchange", "x-dead-letter-routing-key", singleActiveArgument,
	}
)

// ParseQueue reads the arguments of a queue.declare.
func ParseQueue(arguments wire.Table) (Queue, Meanings, error) {
	r := newReader("arg", arguments)
	q := Queue{Type: cmp.Or(QueueType(r.choice(TypeArgument, string(Classic), string(Quorum), string(Stream))), Classic)}
	r.choice("x-queue-leader-locator", "client-local", "balanced", "random", "least-leaders")
	if q.Type == Stream {
		q.readStream(r)
	} else {
		q.readOrdinary(r)
	}
	return q, r.meanings, r.err
}

func (q *Queue) readStream(r *reader) {
	const advice = "leave it out, as streams do not take it"
	r.refuseAny(advice, ordinaryOnly...)
	r.refuseAny(advice, classicOnly...)
	r.refuseAny(advice, quorumOnly...)
	q.Retention = readRetention(r)
	q.Retention.UntilSettled = r.has(keepArgument) && r.choice(keepArgument, "until-settled") != ""
	q.DedupeWindow = r.interval("x-stream-dedupe-window").Duration()
	q.Async = r.choice("x-stream-flush", "sync", "async") == "async"
	q.FilterBytes = int(max(0, r.integer(FilterBytesArgument, 16, 255)))
	r.integer("x-stream-max-segment-size-bytes", 0, math.MaxInt64)
	r.integer("x-initial-cluster-size", 1, math.MaxInt64)
	r.refuseUnread("x-stream-", "a declare takes x-stream-flush, x-stream-keep, x-stream-dedupe-window, x-stream-filter-size-bytes and x-stream-max-segment-size-bytes")
}

func readRetention(r *reader) retention.Policy {
	return retention.Policy{
		MaxAge:      r.interval("x-max-age").Duration(),
		MaxBytes:    r.limit("x-max-length-bytes"),
		MaxMessages: r.limit("x-max-length"),
	}
}

func (q *Queue) readOrdinary(r *reader) {
	r.refuseAny("it needs x-queue-type 'stream'", append([]string{"x-stream-flush", "x-stream-dedupe-window", keepArgument, "x-stream-max-segment-size-bytes"}, streamOnly...)...)
	if q.Type == Classic {
		r.refuseAny("it needs x-queue-type 'quorum'", quorumOnly...)
	} else {
		r.refuseAny("it needs x-queue-type 'classic'", classicOnly...)
	}
	q.Limits = readLimits(r, "x-")
	if q.DeadLetterKey != nil && q.DeadLetterExchange == nil {
		r.refuse("x-dead-letter-routing-key", "give x-dead-letter-exchange with it")
	}
	q.MaxPriority = int(max(0, r.integer("x-max-priority", 0, math.MaxUint8)))
	q.SingleActive = r.boolean(singleActiveArgument)
	r.choice("x-queue-mode", "default", "lazy")
	r.integer("x-queue-version", 1, 2)
	r.integer("x-quorum-initial-group-size", 0, math.MaxInt64)
}

func readLimits(r *reader, prefix string) Limits {
	limits := Limits{
		MessageTTL: r.integer(prefix+"message-ttl", 0, maxLifetime),
		Expires:    r.integer(prefix+"expires", 1, maxLifetime),
		MaxLength:  r.integer(prefix+"max-length", 0, math.MaxInt64),
		MaxBytes:   r.integer(prefix+"max-length-bytes", 0, math.MaxInt64),
		Overflow:   r.choice(prefix+"overflow", DropHead, RejectPublish, RejectPublishDLX),

		ConsumerTimeout:    readConsumerTimeout(r, prefix),
		DeliveryLimit:      r.integer(prefix+"delivery-limit", -1, math.MaxInt64),
		DeadLetterStrategy: r.choice(prefix+"dead-letter-strategy", "at-most-once", AtLeastOnce),
	}
	if limits.DeliveryLimit == None && r.has(prefix+"delivery-limit") {
		limits.DeliveryLimit = math.MaxInt64 // -1 asks for no limit, not for the default
	}
	if exchange, present := r.name(prefix+"dead-letter-exchange", 0); present {
		limits.DeadLetterExchange = &exchange
	}
	if key, present := r.name(prefix+"dead-letter-routing-key", 0); present {
		limits.DeadLetterKey = &key
	}
	return limits
}

// readConsumerTimeout takes any value, and gives it no meaning that a redeclare must repeat. RabbitMQ
// does the same, and so did the releases that stored it without reading it.
func readConsumerTimeout(r *reader, prefix string) int64 {
	value, _ := r.take(prefix + timeoutKey)
	milliseconds, ok := Integer(value)
	if !ok || milliseconds <= 0 {
		return None
	}
	return min(milliseconds, maxLifetime)
}
