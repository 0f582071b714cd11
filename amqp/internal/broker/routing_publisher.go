package broker

import (
	"errors"

	"github.com/runnel/runnel/amqp/internal/amqp10"
	"github.com/runnel/runnel/amqp/internal/argument"
	"github.com/runnel/runnel/amqp/internal/auth"
	"github.com/runnel/runnel/amqp/internal/refusal"
	"github.com/runnel/runnel/amqp/internal/wire"
	"github.com/runnel/runnel/filter"
	"github.com/runnel/runnel/stream"
)

const (
	// MaxPropertiesBytes leaves room in the largest frame for the headers that the server adds.
	MaxPropertiesBytes = 120 << 10
	// maxBatchBytes is where a wide fanout is split over several commits.
	maxBatchBytes    = 1 << 20
	frugalBatchBytes = 64 << 10
	// MaxAtomicBytes is the most that is written as one, counting each copy:
	// a transaction, a dead letter, or a message whose delay has ended.
	MaxAtomicBytes = 256 << 20
)

// Message is a message to publish.
type Message struct {
	Envelope wire.Envelope
	// Body is copied, unless it is over stream.LargeBody: then it must stay as
	// it is until the next Commit.
	Body []byte

	exchange   *Exchange
	directions argument.Directions
	// checked is set if directions has the delay of the exchange that it was published to.
	checked bool
	// setAside is set on its way to a dead stream or the stream for unroutable messages.
	setAside bool
}

// Fate is what became of a published message.
type Fate uint8

// The fates.
const (
	// Accepted includes a message that is delayed, or a duplicate.
	Accepted Fate = iota
	Unroutable
	// Refused means that a destination was full. Any others have it.
	Refused
)

// Publisher gathers messages into one batch. It is not safe for concurrent use.
type Publisher struct {
	vhost   *VHost
	session *Session // nil for the server's own moves
	batch   stream.Batch
	// splitBytes is the size at which the batch is committed early, and ticket the latest commit's.
	splitBytes int
	ticket     stream.Ticket
	published  int64
	// failure is that of any commit. It lasts, or the next ticket would vouch for what was lost.
	failure    error
	roomWait   roomWait
	admissions []admission

	// allowed is the last exchange that allowedUser was found to have the right to write to.
	allowed     *Exchange
	allowedUser *auth.User
	// allowedKeys limits the routing keys for that exchange, unless it is nil.
	allowedKeys auth.KeyRule

	// overflowed are the queues that have dead-lettered what became of one refused message.
	overflowed []*Queue

	router router
	// placer is made for the first message with a place of its own.
	placer *placer
	// fields is made when a message first has something to show.
	fields *amqp10.Fields
	terms  []filter.Term
	id     []byte
}

// NewPublisher returns a publisher with the session's rights.
func (s *Session) NewPublisher() *Publisher {
	return &Publisher{vhost: s.vhost, session: s, splitBytes: maxBatchBytes}
}

// newMover returns a publisher for messages that the server moves.
func (v *VHost) newMover() *Publisher { return &Publisher{vhost: v, splitBytes: MaxAtomicBytes} }

// Check refuses a message that may not be published.
func (p *Publisher) Check(m *Message) (err error) {
	m.exchange, err = p.writableExchange(m.Envelope.Exchange())
	if err != nil {
		return err
	}
	if p.allowedKeys != nil {
		if err := p.session.checkKeys(m, p.allowedKeys); err != nil {
			return err
		}
	}
	m.directions, m.checked = argument.Directions{}, true
	properties := m.Envelope.Properties()
	if properties.Has(wire.UserID) {
		if err := p.checkUserID(properties.Get(wire.UserID)); err != nil {
			return err
		}
	}
	if _, err := argument.Expiration(properties); err != nil || !properties.Has(wire.HeadersTable) {
		return err
	}
	m.directions, err = argument.ReadDirections(properties.Headers(), m.exchange.settings.Delayed, p.vhost.broker.store.Now)
	return err
}

func (p *Publisher) checkUserID(claimed []byte) error {
	if user := p.allowedUser; string(claimed) != user.Name && !user.HasTag(auth.Impersonator) {
		return refusal.Invalid.Errorf("user_id property set to '%.64s' but authenticated user was '%s'", claimed, user.Name)
	}
	return nil
}

func (p *Publisher) writableExchange(name []byte) (*Exchange, error) {
	v, user := p.vhost, p.session.User()
	if e := p.allowed; e != nil && user == p.allowedUser && e.Name == string(name) && !e.removed.Load() {
		return e, nil
	}
	v.mu.RLock()
	e := v.exchanges[string(name)]
	v.mu.RUnlock()
	switch err := p.session.require(auth.Write, exchangeKind, string(name)); {
	case err != nil:
		return nil, err
	case e == nil:
		return nil, refusal.NotFound.Errorf("no %s", v.label(exchangeKind, string(name)))
	case e.Internal:
		return nil, refusal.Forbidden.Errorf("cannot publish to internal %s", v.label(exchangeKind, e.Name))
	}
	p.allowed, p.allowedUser, p.allowedKeys = e, user, v.keyRule(user, auth.Write, e)
	return e, nil
}

// Publish checks a message and adds it to the batch.
func (p *Publisher) Publish(m *Message) (Fate, error) {
	if err := p.Check(m); err != nil {
		return Refused, err
	}
	if m.directions.Placed {
		return p.publishPlaced(m)
	}
	return p.add(m)
}

func (p *Publisher) add(m *Message) (Fate, error) {
	p.published++
	if m.directions.Placed {
		return p.addPlaced(m)
	}
	if !m.directions.Due.IsZero() {
		return Accepted, p.schedule(m, m.exchange, m.directions.Wait)
	}
	p.router.route(p.vhost, m.exchange, m)
	if !p.router.routed() {
		p.vhost.broker.Counters.Unroutable.Add(1)
		// A crash could still undo the change that took its route away.
		p.ticket = max(p.ticket, stream.Ticket(p.vhost.broker.lastChange.Load()))
		return Unroutable, nil
	}
	if err := p.admitProducer(m); err != nil {
		return Refused, err
	}
	return p.place(m)
}

func (p *Publisher) admitProducer(m *Message) error {
	if len(m.directions.Producer) == 0 {
		return nil
	}
	if len(p.router.delays) > 0 {
		return argument.RefuseDelayedSequence(m.directions.Sequence)
	}
	for _, q := range p.router.queues {
		if !q.IsStream() {
			continue
		}
		if p.session != nil && p.session.User().Token != nil {
			if err := p.session.MayProduce(q, string(m.directions.Producer)); err != nil {
				return err
			}
		}
		if err := q.logs[0].AdmitProducer(m.directions.Producer); errors.Is(err, stream.ErrTooManyProducers) {
			return refusal.Invalid.Errorf("invalid header '%s': %v; reuse a name of %s", argument.ProducerHeader, err, q.label())
		} else if err != nil {
			return q.explain(err)
		}
	}
	return nil
}

// place adds a message to everything that the router has found.
func (p *Publisher) place(m *Message) (fate Fate, err error) {
	var overflowed []*Queue
	var forStreams stream.Entry
	for _, q := range p.router.queues {
		if q.IsStream() {
			if forStreams.Head == nil {
				forStreams = p.streamEntry(m)
			}
			if forStreams.ID == nil && q.settings.Load().DedupeWindow > 0 {
				p.identify(&forStreams, m)
			}
			p.batch.Append(q.logs[0], &forStreams)
		} else if !p.enqueue(q, m) {
			fate = Refused
			if q.settings.Load().Overflow == argument.RejectPublishDLX {
				overflowed = append(overflowed, q)
			}
		}
		if err := p.splitIfLarge(); err != nil {
			return Refused, err
		}
	}
	for _, r := range p.router.repliers {
		if !r.accept(m) {
			fate = Refused
		}
	}
	for _, each := range p.router.delays {
		err = errors.Join(err, p.schedule(m, each.exchange, each.wait))
	}
	for _, q := range overflowed { // last, since this routes anew
		err = errors.Join(err, p.overflow(q, m))
	}
	return fate, err
}

// placeIn adds a message to one queue, which never drops it as a duplicate.
func (p *Publisher) placeIn(q *Queue, m *Message) error {
	m.setAside = true
	p.router = router{queues: append(p.router.queues[:0], q)}
	_, err := p.place(m)
	return err
}

// streamEntry returns an entry whose terms are valid until the next call.
func (p *Publisher) streamEntry(m *Message) stream.Entry {
	head, properties := m.Envelope, m.Envelope.Properties()
	p.terms = p.terms[:0]
	if len(properties.Headers()) > 0 || properties.Has(wire.MessageID) {
		p.terms = filter.AppendTerms(p.terms, p.view(head))
	}
	// No filter or lookup may reveal what deliveries hide.
	if m.directions.Copied || !m.checked && properties.Has(wire.HeadersTable) {
		head = head.WithProperties(properties.WithHeaders(nil, wire.BlindCopyHeader, wire.OwnDeathsHeader))
	}
	return stream.Entry{
		Head: head, Body: m.Body, Size: int64(len(properties) + len(m.Body)), Terms: p.terms,
		Producer: m.directions.Producer, Sequence: m.directions.Sequence,
	}
}

func (p *Publisher) enqueue(q *Queue, m *Message) (accepted bool) {
	entry := stream.Entry{Head: m.Envelope, Body: m.Body, Size: int64(len(m.Body))}
	if !q.backlog.letIn(entry.Size) {
		return false
	}
	p.noteAdmission(q.backlog, entry.Size)
	var priority int64
	if len(q.logs) > 1 {
		priority = min(m.Envelope.Properties().Number(wire.Priority), int64(len(q.logs)-1))
	}
	p.batch.Append(q.logs[priority], &entry)
	return true
}

// schedule stores a message for an exchange to route when it is due.
func (p *Publisher) schedule(m *Message, e *Exchange, wait argument.Wait) error {
	spent := []string{argument.DelayLevelHeader, argument.DeliverAtHeader}
	if e.settings.Delayed {
		spent = append(spent, argument.DelayHeader)
	}
	envelope := m.Envelope.WithProperties(m.Envelope.Properties().WithHeaders(nil, spent...))
	head := encodeDelayed(p.vhost, e, envelope, m.directions.Copied)
	if wait.Delay > 0 {
		p.batch.ScheduleAfter(wait.Delay, head, m.Body)
	} else {
		p.batch.Schedule(wait.Due, head, m.Body)
	}
	return p.splitIfLarge()
}

func (p *Publisher) splitIfLarge() error {
	if p.batch.Bytes() < p.splitBytes {
		return nil
	}
	_, err := p.Commit()
	return err
}

// endMove commits a large batch between two moves, so that it need not be split within one.
func (p *Publisher) endMove() (err error) {
	if p.batch.Bytes() >= maxBatchBytes {
		_, err = p.Commit()
	}
	return err
}

// Commit writes the batch. Once the ticket is synced, all that was ever given to the publisher is safe.
func (p *Publisher) Commit() (stream.Ticket, error) {
	ticket, err := p.commitBatch()
	if ticket == 0 && err == nil && p.published > 0 {
		// A node that has lost the lead must not confirm what it did not write.
		ticket, err = p.vhost.broker.store.CommitEmpty()
	}
	p.ticket = max(p.ticket, ticket)
	if p.published > 0 {
		p.vhost.broker.Counters.Published.Add(p.published)
		p.vhost.totals.published.Add(p.published)
		p.published = 0
	}
	if p.placer != nil {
		p.placer.batchBytes = 0
	}
	if err != nil {
		p.failure = explainPlacement(err)
	}
	return p.ticket, p.failure
}

// SetFrugal makes the publisher commit a wide fanout in smaller pieces, or stop doing so.
func (p *Publisher) SetFrugal(frugal bool) {
	p.splitBytes = maxBatchBytes
	if frugal {
		p.splitBytes = frugalBatchBytes
	}
}

// Shrink gives up the buffers of a publisher that has committed.
func (p *Publisher) Shrink() {
	*p = Publisher{vhost: p.vhost, session: p.session, splitBytes: p.splitBytes, ticket: p.ticket, failure: p.failure, roomWait: p.roomWait}
}
