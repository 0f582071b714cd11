package argument

import "time"

// Anchor is what a Position is given by.
type Anchor uint8

// The anchors.
const (
	// AtEnd is after the newest message.
	AtEnd Anchor = iota
	// AtNewest is the newest message itself.
	AtNewest
	AtOffset
	AtTime
)

// Position is a place in a stream. The zero Position is its end.
type Position struct {
	Anchor Anchor
	Offset int64
	Time   time.Time
}

const startAdvice = "use first, last, next, an offset, a timestamp, an RFC 3339 time or an interval such as 1h"

// ParseStart reads a value of x-stream-offset, given under that name.
func ParseStart(name string, value any, now time.Time) (Position, error) {
	switch keyword(value) {
	case "next":
		return Position{Anchor: AtEnd}, nil
	case "first":
		return Position{Anchor: AtOffset}, nil
	case "last":
		return Position{Anchor: AtNewest}, nil
	}
	if position, ok := offsetOrTime(value); ok {
		return position, nil
	}
	text, _ := Text(value)
	if interval, ok := ParseInterval(text); ok {
		return Position{Anchor: AtTime, Time: interval.Before(now)}, nil
	}
	return Position{}, invalid("arg", name, value, startAdvice)
}

func parseUntil(value any) (Position, bool) {
	if keyword(value) == "now" {
		return Position{Anchor: AtEnd}, true
	}
	position, ok := offsetOrTime(value)
	return position, ok && position.Offset >= 0
}

func offsetOrTime(value any) (Position, bool) {
	if offset, ok := Integer(value); ok {
		return Position{Anchor: AtOffset, Offset: offset}, true
	}
	at, ok := moment(value)
	return Position{Anchor: AtTime, Time: at}, ok
}
