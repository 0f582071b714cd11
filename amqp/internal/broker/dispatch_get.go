package broker

import (
	"github.com/runnel/runnel/amqp/internal/argument"
	"github.com/runnel/runnel/amqp/internal/auth"
	"github.com/runnel/runnel/amqp/internal/refusal"
	"github.com/runnel/runnel/stream"
)

// Get takes the first message of an ordinary queue, and returns a consumer that
// delivers just that one, or nil. Cancel it after its Deliver.
func (s *Session) Get(name string, noAck bool) (_ Consumer, remaining int64, err error) {
	q, err := s.queue(auth.Read, name)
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
	m := &member{dispatcher: &b.dispatcher, options: &ConsumerOptions{NoAck: noAck, Prefetch: 1}, leave: func() {}}
	for expired := true; expired && err == nil && !s.broker.stopped(); {
		b.catchUp()
		expired, err = b.takeOne(m)
	}
	m.cancelled = true
	if err != nil || m.held == 0 {
		return nil, 0, q.explain(err)
	}
	b.catchUp()           // what was behind it may have expired
	total, _ := b.total() // Deliver meets any error
	return m, total.Unread, nil
}

// takeOne gives the member the first message, unless that has expired since the last pass.
func (b *backlog) takeOne(m *member) (expired bool, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	now := b.queue.vhost.broker.store.Now()
	for _, l := range b.lanes {
		for progress := stream.Yielded; progress == stream.Yielded && m.held == 0 && !expired && err == nil; {
			progress, err = l.Offer(func(message *stream.Message, as stream.Delivery) bool {
				if m.held > 0 {
					return false
				}
				lifetime, limited := b.lifetime(message)
				expired = limited && now.Sub(message.Time()) >= lifetime
				return !expired && m.accept(Receipt{l, message.Offset}, as)
			})
		}
	}
	if expired {
		return true, b.err // which would keep every pass from dropping it
	}
	return false, err
}
