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

// placer is what a publisher keeps from one placed message to the next. A placed
// message is a copy from another stream, stored at the offset that its headers give.
type placer struct {
	// queue is the last stream that user was found to have the right to configure.
	queue *Queue
	user  *auth.User
	// batchBytes is the size of the batch after the last placed message.
	batchBytes int

	head  []byte
	parts amqp10.Parts
}

// unstoredHeaders are those that a placed message loses.
var unstoredHeaders = append([]string{wire.BlindCopyHeader, wire.OwnDeathsHeader}, argument.PlacementHeaders...)

// checkPlacement returns the stream that a placed message may go to, and its place there.
func (p *Publisher) checkPlacement(m *Message) (*Queue, argument.Placement, error) {
	headers := m.Envelope.Properties().Headers()
	if len(m.Envelope.Exchange()) > 0 {
		return nil, argument.Placement{}, argument.RefusePlacement(headers, "publish to the default exchange, with a stream's name as the routing key")
	}
	if p.placer == nil {
		p.placer = new(placer)
	}
	v, user, name := p.vhost, p.session.User(), m.Envelope.RoutingKey()
	v.mu.RLock()
	q := v.queues[string(name)]
	v.mu.RUnlock()
	if q == nil || q != p.placer.queue || user != p.placer.user {
		if err := p.session.require(auth.Configure, queueKind, string(name)); err != nil {
			return nil, argument.Placement{}, err
		}
		if q == nil || !q.IsStream() {
			return nil, argument.Placement{}, argument.RefusePlacement(headers, "there is no "+v.label("stream", string(name)))
		}
		p.placer.queue, p.placer.user = q, user
	}
	place, err := argument.ReadPlacement(headers)
	return q, place, err
}

// publishPlaced first commits any ordinary messages, so that the offsets that they
// take are known, and a refusal does not lose them.
func (p *Publisher) publishPlaced(m *Message) (Fate, error) {
	if bytes := p.batch.Bytes(); bytes > 0 && (p.placer == nil || bytes != p.placer.batchBytes) {
		if _, err := p.Commit(); err != nil {
			return Refused, err
		}
	}
	return p.add(m)
}

func (p *Publisher) addPlaced(m *Message) (Fate, error) {
	q, place, err := p.checkPlacement(m)
	if err != nil {
		return Refused, err
	}
	var entry stream.Entry
	if place.Encoded {
		entry, err = p.encodedEntry(m.Body)
	} else {
		entry = p.placer.plainEntry(m, &place)
	}
	if err != nil {
		return Refused, err
	}
	fields := p.view(entry.Head)
	p.terms = filter.AppendTerms(p.terms[:0], fields)
	entry.Terms = p.terms
	if q.settings.Load().DedupeWindow > 0 {
		entry.ID = p.idOf(fields)
	}
	if err := p.batch.AppendAt(q.logs[0], &entry, place.Offset, place.Time); err != nil {
		return Refused, explainPlacement(err)
	}
	p.placer.batchBytes = p.batch.Bytes()
	return Accepted, p.splitIfLarge()
}

// plainEntry returns the message as it was first published. Its head is valid until the next call.
func (pl *placer) plainEntry(m *Message, place *argument.Placement) stream.Entry {
	key := place.RoutingKey
	if key == nil {
		key = m.Envelope.RoutingKey()
	}
	pl.head = wire.AppendAddress(pl.head[:0], place.Exchange, key)
	addressBytes := len(pl.head)
	pl.head = m.Envelope.Properties().AppendWithout(pl.head, unstoredHeaders)
	return stream.Entry{Head: pl.head, Body: m.Body, Size: int64(len(pl.head) - addressBytes + len(m.Body))}
}

// encodedEntry returns an AMQP 1.0 message as the stream protocol would store it. Its head is valid until the next call.
func (p *Publisher) encodedEntry(message []byte) (stream.Entry, error) {
	parts := &p.placer.parts
	parts.Split(message, &amqp10.Origin{})
	if err := checkEncoded(parts, p.allowedUser); err != nil {
		return stream.Entry{}, err
	}
	var stored amqp10.Stored
	stored.Read(parts.Head)
	if claimed := stored.UserID(); len(claimed) > 0 {
		if err := p.checkUserID(claimed); err != nil {
			return stream.Entry{}, err
		}
	}
	return stream.Entry{Head: parts.Head, Body: parts.Body, Size: int64(len(message))}, nil
}

// explainPlacement turns the store's refusal of an offset into a client's mistake.
func explainPlacement(err error) error {
	if errors.Is(err, stream.ErrBadOffset) {
		return refusal.Invalid.Errorf("invalid header '%s': %v", argument.AtOffsetHeader, err)
	}
	return err
}
