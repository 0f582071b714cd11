package broker

import (
	"cmp"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/runnel/runnel/amqp/internal/argument"
	"github.com/runnel/runnel/amqp/internal/wire"
	"github.com/runnel/runnel/stream"
)

// defaultDeliveryLimit is a quorum queue's. It applies only if there is a
// dead-letter exchange, as otherwise it would drop messages that nobody asked to drop.
const defaultDeliveryLimit = 20

// backlog is the messages of an ordinary queue, and the rules for them.
type backlog struct {
	dispatcher
	// admitted and admittedBytes total all that was ever let in, on disk yet or not.
	admitted, admittedBytes atomic.Int64
	// admitting makes one step of checking the limits and counting a message.
	admitting sync.Mutex
}

func newBacklog(q *Queue, groups []*stream.Group) *backlog {
	b := &backlog{}
	b.init(q, b, groups...)
	b.singleActive = q.declared.SingleActive
	for _, group := range groups {
		messages, bytes := group.Log().Appended()
		b.admitted.Add(messages)
		b.admittedBytes.Add(bytes)
	}
	return b
}

// total sums the lanes.
func (b *backlog) total() (total stream.GroupStats, err error) {
	for _, l := range b.lanes {
		each, err := l.Stats()
		if err != nil {
			return total, err
		}
		total.Unread, total.UnreadBytes = total.Unread+each.Unread, total.UnreadBytes+each.UnreadBytes
		total.Out += each.Out + each.Waiting // only dead letters that could not be moved wait
		total.Appended, total.AppendedBytes = total.Appended+each.Appended, total.AppendedBytes+each.AppendedBytes
	}
	return total, nil
}

func bounded(limits *argument.Queue) bool {
	return limits.MaxLength != argument.None || limits.MaxBytes != argument.None
}

func rejects(limits *argument.Queue) bool {
	return limits.Overflow == argument.RejectPublish || limits.Overflow == argument.RejectPublishDLX
}

// over returns how far a backlog is beyond the limits.
func over(limits *argument.Queue, messages, bytes int64) (extraMessages, extraBytes int64) {
	if limits.MaxLength != argument.None {
		extraMessages = messages - limits.MaxLength
	}
	if limits.MaxBytes != argument.None {
		extraBytes = bytes - limits.MaxBytes
	}
	return extraMessages, extraBytes
}

// letIn counts a message with a body of that size, unless the queue is full and rejects.
func (b *backlog) letIn(size int64) bool {
	if limits := b.queue.settings.Load(); rejects(limits) && bounded(limits) {
		if messages, bytes := over(limits, 1, size); messages > 0 || bytes > 0 {
			return false // even if a consumer would take it at once, as in RabbitMQ
		}
		b.admitting.Lock()
		defer b.admitting.Unlock()
		total, _ := b.total() // if it is gone or damaged, so is what would be appended
		messages, bytes := over(limits, total.Unread+b.admitted.Load()-total.Appended+1, total.UnreadBytes+b.admittedBytes.Load()-total.AppendedBytes+size)
		// Messages that await their fsync would have gone to consumers with room by now.
		if room := b.room(); messages > room || bytes > room*size {
			return false
		}
	}
	b.admitted.Add(1)
	b.admittedBytes.Add(size)
	return true
}

// room is how many more messages the members could take at once.
func (b *backlog) room() (room int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, m := range b.members {
		if b.singleActive && m != b.active {
			continue
		}
		own := int64(maxOutbox - len(m.outbox))
		if limit := m.options.memberLimit(); limit > 0 {
			own = min(own, limit-m.unanswered)
		}
		if m.window != nil && m.window.Limit.Load() > 0 {
			own = min(own, m.window.Limit.Load()-m.window.used.Load())
		}
		room += max(0, own)
	}
	return room
}

func (b *backlog) lifetime(m *stream.Message) (time.Duration, bool) {
	milliseconds := b.queue.settings.Load().MessageTTL
	if own, _ := argument.Expiration(wire.Envelope(m.Head).Properties()); own != argument.None && (milliseconds == argument.None || own < milliseconds) {
		milliseconds = own
	}
	return time.Duration(milliseconds) * time.Millisecond, milliseconds != argument.None
}

func (b *backlog) excess() (messages, bytes int64) {
	limits := b.queue.settings.Load()
	if !bounded(limits) || rejects(limits) {
		return 0, 0
	}
	total, _ := b.total() // the next offer meets any error
	return over(limits, total.Unread, total.UnreadBytes)
}

func (b *backlog) retry(by *member, first Receipt, count int64, outcome Outcome) (deaths []death) {
	if outcome != Rejected && b.queue.Type() == argument.Classic {
		first.lane.Release(first.offset, count)
		return nil
	}
	limit := b.queue.settings.Load().DeliveryLimit
	if limit == argument.None {
		limit = math.MaxInt64
		if b.keepsDead() {
			limit = defaultDeliveryLimit
		}
	}
	for index := range count {
		switch receipt := first.Plus(index); {
		case outcome == Rejected:
			deaths = append(deaths, death{Receipt: receipt, reason: rejectedReason})
		case receipt.lane.Failures(receipt.offset) >= limit:
			deaths = append(deaths, death{Receipt: receipt, reason: deliveryLimitReason})
		case b.goesToBack(by, receipt, outcome):
			receipt.lane.Requeue(receipt.offset)
		default:
			receipt.lane.Retry(receipt.offset, 0)
		}
	}
	return deaths
}

// goesToBack keeps a message that always fails from starving a quorum queue that will never drop it.
// With no delivery limit, RabbitMQ sends one to the back when a consumer returns it, but not when a
// channel ends. Any message also goes there after the failures for which RabbitMQ would by default drop it.
func (b *backlog) goesToBack(by *member, receipt Receipt, outcome Outcome) bool {
	limit, window := b.queue.settings.Load().DeliveryLimit, by.options.Window
	returned := outcome == Requeued || window != nil && !window.closed.Load() && by.err == nil
	unlimited := limit == math.MaxInt64
	return unlimited && returned || (unlimited || limit == argument.None) && receipt.lane.Failures(receipt.offset) >= defaultDeliveryLimit
}

func (*backlog) goesAlone(*stream.Message, stream.Delivery) bool { return false }

func (b *backlog) keepsDead() bool { return b.queue.settings.Load().DeadLetterExchange != nil }

func (b *backlog) sendDead(p *Publisher, letter *deadLetter) error {
	return p.deadLetter(b.queue, letter.reason, letter.envelope, letter.body)
}

func (b *backlog) consume(options *ConsumerOptions) (Consumer, error) {
	q := b.queue
	priority, err := argument.ParseQueueConsumer(options.Arguments)
	err = cmp.Or(err, q.checkWindow(options.Window), q.checkExclusive(options, q.declared.SingleActive))
	if err != nil {
		return nil, err
	}
	m := &member{dispatcher: &b.dispatcher, options: options, priority: priority, leave: func() { q.removeConsumer(options) }}
	if !options.NoAck && q.Type() == argument.Classic {
		m.window = options.Window
	}
	b.catchUp() // what has expired or overflowed goes before anyone can take it
	return m, q.addConsumer(options, func() error {
		if err := b.checkAdmits(m); err != nil {
			return err
		}
		b.admit(m)
		return nil
	})
}

func (b *backlog) purge() (purged int64) {
	b.catchUp()
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, l := range b.lanes {
		purged += l.Purge()
	}
	return purged
}
