package broker

import (
	"github.com/runnel/runnel/amqp/internal/argument"
	"github.com/runnel/runnel/amqp/internal/auth"
	"github.com/runnel/runnel/amqp/internal/refusal"
	"github.com/runnel/runnel/stream"
)

// Get takes the first message of an ordinary queue, and returns a consumer that
// delivers just that one, or nil. Cancel it after its Deliver. Of the options it
// needs only Queue.
func (s *Session) Get(options ConsumerOptions) (_ Consumer, remaining int64, err error) {
	q, err := s.queue(auth.Read, options.Queue)
	switch {
	case err != nil:
		return nil, 0, err
	case q.IsStream():
		return nil, 0, refusal.Unsupported.Errorf("basic.get not supported by stream %s: consume with x-stream-limit", q.label())
	case q.Type() == argument.Quorum && q.declared.SingleActive:
		return nil, 0, refusal.Locked.Errorf("basic.get not supported by quorum %s, which has a single active consumer", q.label())
	}
	b := q.backlog
	q.touch()
	options.Prefetch = 1
	m := &member{dispatcher: &b.dispatcher, options: &options, leave: func() {}}
	taken := false
	for again := true; again && err == nil && !s.broker.stopped(); {
		b.catchUp()
		taken, again, err = b.takeOne(m)
	}
	if err != nil || !taken {
		return nil, 0, q.explain(err)
	}
	b.catchUp()           // what was behind it may have expired
	total, _ := b.total() // Deliver meets any error
	return m, total.Unread, nil
}

// takeOne gives the member the first message, unless that has expired. It then reports whether another pass would drop it.
func (b *backlog) takeOne(m *member) (taken, again bool, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	now := b.queue.vhost.broker.store.Now()
	b.passTime = b.queue.vhost.broker.uptime()
	expired := false
	for _, l := range b.lanes {
		for progress := stream.Yielded; progress == stream.Yielded && !taken && !expired && err == nil; {
			progress, err = l.Offer(func(message *stream.Message, as stream.Delivery) bool {
				if taken {
					return false
				}
				lifetime, limited := b.lifetime(message)
				expired = limited && now.Sub(message.Time()) >= lifetime
				taken = !expired && m.accept(Receipt{lane: l, offset: message.Offset}, as, false)
				return taken
			})
		}
	}
	if expired {
		return false, len(b.roomless) < maxDying, b.err // either of which would keep every pass from dropping it
	}
	if !taken {
		return false, false, err
	}
	m.cancelled = true
	m.watchTimeout()
	return true, false, nil // any error was in reading the message after it
}
