package broker

import (
	"errors"

	"github.com/runnel/runnel/amqp/internal/amqp10"
	"github.com/runnel/runnel/amqp/internal/auth"
	"github.com/runnel/runnel/amqp/internal/refusal"
	"github.com/runnel/runnel/amqp/internal/wire"
	"github.com/runnel/runnel/filter"
	"github.com/runnel/runnel/stream"
)

// Producer is a session's right to append to one stream with no exchange
// between, as a publisher of the stream protocol does. One goroutine publishes with it.
type Producer struct {
	// Name is that under which its sequences are stored. It is empty if it drops no duplicates.
	Name []byte

	queue   *Queue
	session *Session
	// allowed is the user as it was when it was last found to have the right.
	allowed *auth.User
	unwatch func()
}

// NewProducer starts a producer, which must be closed. Once the stream is
// deleted it calls gone, which must not block or call the broker.
func (s *Session) NewProducer(streamName, name string, gone func()) (*Producer, error) {
	q, err := s.stream(auth.Write, streamName)
	if err != nil {
		return nil, err
	}
	if len(name) > wire.MaxShort {
		return nil, refusal.Invalid.Errorf("a publisher's reference takes at most %d bytes, not %d", wire.MaxShort, len(name))
	}
	p := &Producer{Name: []byte(name), queue: q, session: s}
	if err := p.Check(); err != nil {
		return nil, err
	}
	p.unwatch = q.watch(nil, func() {}, gone).Stop
	return p, nil
}

// Gone reports whether the stream has been deleted.
func (p *Producer) Gone() bool { return p.queue.logs[0].Deleted() }

// Close ends the producer.
func (p *Producer) Close() { p.unwatch() }

// Check refuses a producer that may no longer publish. Call it for each group of messages.
func (p *Producer) Check() error {
	q := p.queue
	if p.Gone() {
		return q.errGone()
	}
	if user := p.session.User(); user != p.allowed {
		err := p.session.requireToAppend(q)
		if err == nil && len(p.Name) > 0 {
			err = p.session.MayProduce(q, string(p.Name))
		}
		if err != nil {
			return err
		}
		p.allowed = user
	}
	if len(p.Name) == 0 {
		return nil
	}
	err := q.logs[0].AdmitProducer(p.Name)
	if errors.Is(err, stream.ErrTooManyProducers) {
		return refusal.Invalid.Errorf("%v; reuse a name of %s", err, q.label())
	}
	return q.explain(err)
}

// CheckMessage refuses a message for what precedes its body.
func (p *Producer) CheckMessage(m *amqp10.Parts) error { return checkEncoded(m, p.allowed) }

// checkEncoded holds only a token to its own user-id. RabbitMQ lets any through, and clients count on that.
func checkEncoded(m *amqp10.Parts, user *auth.User) error {
	if len(m.Head) > MaxPropertiesBytes {
		return refusal.Invalid.Errorf("all but the body of a message takes %d bytes: keep that within %d", len(m.Head), MaxPropertiesBytes)
	}
	if user.Token == nil || user.HasTag(auth.Impersonator) {
		return nil
	}
	if m.Invalid {
		return refusal.Forbidden.Errorf("a token may publish only valid AMQP 1.0, since the user-id of anything else cannot be checked")
	}
	var stored amqp10.Stored
	stored.Read(m.Head)
	if claimed := stored.UserID(); len(claimed) > 0 && string(claimed) != user.Name {
		return refusal.Forbidden.Errorf("user-id is '%.64s' but the authenticated user is '%s'", claimed, user.Name)
	}
	return nil
}

// Append adds a checked message to the batch. The entry gives its size and its
// place in the producer's sequence. It never commits, so what is appended between
// two commits is stored together. A body over stream.LargeBody must stay as it is until the next.
func (p *Publisher) Append(producer *Producer, m *amqp10.Parts, entry *stream.Entry) {
	entry.Head, entry.Body, entry.Producer, entry.Terms, entry.ID = m.Head, m.Body, producer.Name, nil, nil
	if !m.Bare {
		fields := p.view(m.Head)
		p.terms = filter.AppendTerms(p.terms[:0], fields)
		entry.Terms = p.terms
		if producer.queue.settings.Load().DedupeWindow > 0 {
			entry.ID = p.idOf(fields)
		}
	}
	p.batch.Append(producer.queue.logs[0], entry)
	p.published++
}

// view shows a head of either kind to filters.
func (p *Publisher) view(head []byte) filter.Fields {
	if p.fields == nil {
		p.fields = new(amqp10.Fields)
	}
	return p.fields.View(head)
}

// Bytes is the size of the batch.
func (p *Publisher) Bytes() int { return p.batch.Bytes() }

// Full reports whether the batch should be committed before more is added.
func (p *Publisher) Full() bool { return p.batch.Bytes() >= p.splitBytes }

// Sequence returns the highest sequence that a stream has stored for a producer, or 0 if it has none.
func (s *Session) Sequence(streamName, name string) (int64, error) {
	q, err := s.Stream(streamName)
	if err != nil {
		return 0, err
	}
	if err := s.MayUseName(streamName, "producer", name); err != nil {
		return 0, err
	}
	sequence, err := q.logs[0].Sequence(name)
	return sequence, q.explain(err)
}

// Sequences returns those of all of a stream's producers that the session may use, by name.
func (s *Session) Sequences(streamName string) (map[string]int64, error) {
	q, err := s.Stream(streamName)
	if err != nil {
		return nil, err
	}
	sequences, err := q.logs[0].Sequences()
	for name := range sequences {
		if s.MayUseName(streamName, "producer", name) != nil {
			delete(sequences, name)
		}
	}
	return sequences, q.explain(err)
}
