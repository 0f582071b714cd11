package broker

import (
	"encoding/binary"

	"github.com/runnel/runnel/amqp/internal/wire"
	"github.com/runnel/runnel/filter"
	"github.com/runnel/runnel/stream"
)

// idOf returns the ID by which a stream knows that a message has been sent
// before, or nil if it has no message_id. The ID is valid until the next call.
//
//	+----------------------------+---------+------------+
//	| length of user_id (varint) | user_id | message_id |
//	+----------------------------+---------+------------+
func (p *Publisher) idOf(fields filter.Fields) []byte {
	user := fields.Property(filter.PropertyUserID).Text
	p.id = binary.AppendUvarint(p.id[:0], uint64(len(user)))
	p.id = append(p.id, user...)
	messageID := fields.Property(filter.PropertyMessageID).Text
	if len(messageID) == 0 {
		return nil
	}
	p.id = append(p.id, messageID...)
	return p.id
}

// identify readies a message's entry for a stream that has a dedupe window.
func (p *Publisher) identify(entry *stream.Entry, m *Message) {
	entry.ID = p.idOf(p.view(m.Envelope))
	// A dead letter keeps its own deaths even through a delay.
	entry.KeepDuplicate = m.setAside || !m.checked && m.Envelope.Properties().Headers().Get(wire.OwnDeathsHeader).Present()
}
