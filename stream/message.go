package stream

import (
	"time"

	"github.com/runnel/runnel/stream/internal/format"
)

// Message is a stored message as a reader sees it. It, and the bytes that it
// points to, are valid only during the call that shows it.
type Message struct {
	Offset int64
	Head   []byte
	// Body is nil if the message is Large.
	Body []byte
	// Size is what the message counts for against limits on bytes.
	Size int64

	store  *Store
	record format.Record
	// time is that of the stamp timed, unless that is 0. A whole burst has one, so it is worked out once.
	time  time.Time
	timed int64
	// delayed is set only by a group that offers the message again.
	delayed bool
}

// show copies the record's fields to those that callers see.
func (m *Message) show() {
	m.Offset, m.Head, m.Body, m.Size = m.record.Offset, m.record.Head, m.record.Body, m.record.Size
}

// Time is when the message arrived. It never decreases within a log.
func (m *Message) Time() time.Time {
	if m.timed != m.record.Arrival || m.timed == 0 {
		m.time, m.timed = m.store.timeOf(m.record.Arrival), m.record.Arrival
	}
	return m.time
}

// Delayed reports, of a message that [Group.Offer] shows, whether its last
// failure was retried after a delay. Anywhere else it is false.
func (m *Message) Delayed() bool { return m.delayed }

// Large reports whether the body is stored apart, to be read with OpenBody.
func (m *Message) Large() bool { return m.record.Large() }

// BodySize is the length of the body, large or not.
func (m *Message) BodySize() int { return len(m.Body) + int(m.record.LargeBody.Length) }
