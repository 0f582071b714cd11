package argument

import "time"

// The arguments of a consume that a chat uses.
const (
	CursorArgument = "x-stream-cursor"
	// EndArgument is also the header of the marker that it asks for.
	EndArgument = "x-stream-end"
	// EndWithNextOffset is the value of EndArgument that also asks for NextOffsetHeader.
	EndWithNextOffset = "next-offset"
	NextOffsetHeader  = "x-stream-next-offset"

	cursorTTLArgument = "x-stream-cursor-ttl"
)

// Cursor names the place that the server remembers for a consumer.
type Cursor struct {
	Name string
	// TTL is 0 if it is not given.
	TTL time.Duration
}

func readCursor(r *reader) *Cursor {
	name, present := r.name(CursorArgument, 1)
	if !present {
		r.refuseAny("give "+CursorArgument+" with it", cursorTTLArgument)
		return nil
	}
	for _, other := range []string{GroupArgument, untilArgument} {
		if r.has(other) {
			r.refuse(CursorArgument, "give it or "+other+", not both")
		}
	}
	return &Cursor{Name: name, TTL: r.interval(cursorTTLArgument).Duration()}
}

func readEndMarker(r *reader) (marker, withNextOffset bool) {
	if r.has(GroupArgument) {
		r.refuseAny("leave it out, as a group has no end", EndArgument)
	}
	chosen := r.choice(EndArgument, "marker", EndWithNextOffset)
	return chosen != "", chosen == EndWithNextOffset
}
