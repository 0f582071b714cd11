package broker

import (
	"github.com/runnel/runnel/amqp/internal/wire"
	"github.com/runnel/runnel/stream"
)

// identify gives an entry the ID by which a stream knows that its message has
// been sent before, if it has a message_id. The ID is valid until the next call.
//
//	+------------------------+---------+------------+
//	| length of user_id (1)  | user_id | message_id |
//	+------------------------+---------+------------+
func (p *Publisher) identify(entry *stream.Entry, m *Message) {
	properties := m.Envelope.Properties()
	id, user := properties.Get(wire.MessageID), properties.Get(wire.UserID)
	if len(id) == 0 {
		return
	}
	p.id = append(p.id[:0], byte(len(user)))
	p.id = append(p.id, user...)
	p.id = append(p.id, id...)
	entry.ID = p.id
	// A dead letter keeps its own deaths even through a delay.
	entry.KeepDuplicate = m.setAside || !m.checked && properties.Headers().Get(wire.OwnDeathsHeader).Present()
}
