package broker

import (
	"bytes"
	"crypto/rand"
	"sync"

	"github.com/runnel/runnel/amqp/internal/refusal"
	"github.com/runnel/runnel/stream"
)

// ReplyQueue is the name under which a channel receives direct replies.
const ReplyQueue = "amq.rabbitmq.reply-to"

// Direct replies are never stored. One is refused while this much already
// waits, for its receiver or for all receivers together.
const (
	maxOwnReplyBytes = 16 << 20
	maxAllReplyBytes = 64 << 20
	// freeReplyBytes may wait for a receiver whatever waits for the others.
	freeReplyBytes = 4 << 10
	// replyOverhead is what a waiting reply costs beyond its bytes.
	replyOverhead = 256
)

// replier is a consumer of direct replies.
type replier struct {
	vhost   *VHost
	address string
	wake    func()

	mu        sync.Mutex
	waiting   []stream.Message
	bytes     int64
	cancelled bool
}

// ConsumeReplies starts a consumer of direct replies, and returns the routing key that reaches it.
func (s *Session) ConsumeReplies(options *ConsumerOptions) (_ Consumer, address string, err error) {
	if !options.NoAck {
		return nil, "", refusal.Invalid.Errorf("reply consumer cannot acknowledge: consume from %s with no-ack", ReplyQueue)
	}
	v := s.vhost
	r := &replier{vhost: v, address: ReplyQueue + "." + rand.Text(), wake: options.Wake}
	v.mu.Lock()
	defer v.mu.Unlock()
	v.repliers[r.address] = r
	return r, r.address, nil
}

func (v *VHost) hasReplier(name string) bool {
	v.mu.RLock()
	defer v.mu.RUnlock()
	return name == ReplyQueue || v.repliers[name] != nil
}

func (r *replier) accept(m *Message) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.cancelled {
		return true // as if it had left a moment later
	}
	size := int64(len(m.Envelope) + len(m.Body) + replyOverhead)
	if r.bytes >= maxOwnReplyBytes || r.vhost.broker.replyBytes.Load() >= maxAllReplyBytes && r.bytes+size > freeReplyBytes {
		return false
	}
	r.waiting = append(r.waiting, stream.Message{Head: bytes.Clone(m.Envelope), Body: bytes.Clone(m.Body), Size: size})
	r.count(size)
	r.wake()
	return true
}

func (r *replier) count(bytes int64) {
	r.bytes += bytes
	r.vhost.broker.replyBytes.Add(bytes)
}

func (r *replier) Deliver(send func(*Delivery) bool) (stream.Progress, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for ; len(r.waiting) > 0; r.waiting = r.waiting[1:] {
		if !send(&Delivery{Message: &r.waiting[0]}) {
			return stream.Stopped, nil
		}
		r.count(-r.waiting[0].Size)
		r.waiting[0] = stream.Message{}
		r.vhost.broker.Counters.Delivered.Add(1)
	}
	r.waiting = nil
	return stream.CaughtUp, nil
}

func (*replier) Settle(Receipt, int64, Outcome) {}

func (r *replier) Cancel() {
	r.vhost.mu.Lock()
	delete(r.vhost.repliers, r.address)
	r.vhost.mu.Unlock()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.count(-r.bytes)
	r.waiting, r.cancelled = nil, true
}
