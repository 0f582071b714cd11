// Package retention decides how much of a stream to keep. It does no I/O and
// reads no clock: the caller describes the stream and says what time it is.
package retention

import "time"

// Policy limits what a stream keeps. A zero field is no limit.
type Policy struct {
	// MaxAge removes every message that is older, even the newest.
	MaxAge time.Duration
	// MaxBytes and MaxMessages keep the newest messages that fit, and always
	// the newest one.
	MaxBytes, MaxMessages int64
	// UntilSettled also removes the messages that every group of the stream has
	// settled, if it has any. The store sees to that, as only it knows the groups.
	UntilSettled bool
}

// Span describes consecutive messages: a stream, a chunk, or just one.
type Span struct {
	// End is the offset after the last of them.
	End             int64
	Messages, Bytes int64
	// Oldest and Newest are the arrival times of the first and the last.
	Oldest, Newest time.Time
}

// Exceeded reports whether the policy removes any of the messages held.
func (p Policy) Exceeded(held Span, now time.Time) bool {
	if held.Messages == 0 {
		return false
	}
	return p.expired(held.Oldest, now) || held.Messages > 1 && p.over(held.Messages, held.Bytes)
}

func (p Policy) expired(arrival, now time.Time) bool {
	return p.MaxAge > 0 && now.Sub(arrival) > p.MaxAge
}

func (p Policy) over(messages, bytes int64) bool {
	return p.MaxMessages > 0 && messages > p.MaxMessages || p.MaxBytes > 0 && bytes > p.MaxBytes
}

// Cut finds the exact offset at which a policy cuts a stream. Offer it spans
// from the oldest on, as large as are at hand. When it refuses one, offer that
// span's messages singly: the first one refused is the oldest to keep.
type Cut struct {
	Policy Policy
	Now    time.Time
	// Offset is the first offset to keep. Messages and Bytes are what the
	// stream holds from there on. Set all three before the first Drop.
	Offset, Messages, Bytes int64
}

// Drop moves the cut past the span if the policy removes all of it.
func (c *Cut) Drop(span Span) bool {
	messages, bytes := c.Messages-span.Messages, c.Bytes-span.Bytes
	// The whole span goes if even its last message does not fit. That message's
	// size is known only if it is alone; otherwise assume the least.
	var lastBytes int64
	if span.Messages == 1 {
		lastBytes = span.Bytes
	}
	tooMuch := messages > 0 && c.Policy.over(messages+1, bytes+lastBytes)
	if !tooMuch && !c.Policy.expired(span.Newest, c.Now) {
		return false
	}
	c.Offset, c.Messages, c.Bytes = span.End, messages, bytes
	return true
}
