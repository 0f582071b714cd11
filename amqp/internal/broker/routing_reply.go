package broker

import (
	"bytes"
	"crypto/rand"
	"sync"

	"github.com/runnel/runnel/amqp/internal/memory"
	"github.com/runnel/runnel/amqp/internal/refusal"
	"github.com/runnel/runnel/stream"
)

// ReplyQueue is the name under which a channel receives direct replies.
const ReplyQueue = "amq.rabbitmq.reply-to"

// replier is a consumer of direct replies, which are never stored.
type replier struct {
	vhost   *VHost
	address string
	wake    func()

	mu        sync.Mutex
	waiting   []stream.Message
	share     memory.ReplyShare
	cancelled bool
}

// ConsumeReplies starts a consumer of direct replies, and returns the routing key that reaches it.
func (s *Session) ConsumeReplies(options *ConsumerOptions) (_ Consumer, address string, err error) {
	if !options.NoAck {
		return nil, "", refusal.Invalid.Errorf("reply consumer cannot acknowledge: consume from %s with no-ack", ReplyQueue)
	}
	v := s.vhost
	r := &replier{vhost: v, address: ReplyQueue + "." + rand.Text(), wake: options.Wake, share: s.broker.replies.NewShare()}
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
	size := int64(len(m.Envelope) + len(m.Body))
	taken := r.share.Take(size)
	if !taken {
		return false
	}
	r.waiting = append(r.waiting, stream.Message{Head: bytes.Clone(m.Envelope), Body: bytes.Clone(m.Body), Size: size})
	r.wake()
	return true
}

func (r *replier) Deliver(send func(*Delivery) bool) (stream.Progress, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for ; len(r.waiting) > 0; r.waiting = r.waiting[1:] {
		if !send(&Delivery{Message: &r.waiting[0]}) {
			return stream.Stopped, nil
		}
		r.share.Give(r.waiting[0].Size)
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
	r.share.GiveAll()
	r.waiting, r.cancelled = nil, true
}
