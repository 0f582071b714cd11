package broker

import (
	"iter"
	"strings"

	"github.com/runnel/runnel/amqp/internal/wire"
)

// A dead letter's origins are the streams that it has been a message of. Most letters
// have one, which is their dead stream's name up to the last deadInfix. But a.dead.b.dead.c
// may be of the group c of a.dead.b or of the group b.dead.c of a, and a letter that dies
// again has an origin for each death. Such letters record their offset in each origin, so
// that nothing depends on which streams and groups still exist.

// The headers that a message gains when it moves to a dead stream.
const (
	originalOffsetHeader = "x-original-offset"
	deadReasonHeader     = "x-dead-reason"
	// originsHeader is a table of offsets by the names of streams.
	originsHeader = "x-dead-origins"
)

// originalOffset returns the offset that a dead letter had in its last stream. Other messages have none.
func originalOffset(head []byte) (offset int64, found bool) {
	return wire.Envelope(head).Properties().Headers().Get(originalOffsetHeader).Integer()
}

// possibleOrigins yields each name of which this one may be a dead stream, the longest first.
func possibleOrigins(name string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for end := len(name) - len(deadInfix); end > 0; end-- {
			if strings.HasPrefix(name[end:], deadInfix) && !yield(name[:end]) {
				return
			}
		}
	}
}

// impliedOrigin returns the origin of those letters of a dead stream that record none.
func impliedOrigin(deadStream string) string {
	return deadStream[:max(0, strings.LastIndex(deadStream, deadInfix))]
}

func recordedOrigins(head []byte) (offsets wire.Headers, found bool) {
	field := wire.Envelope(head).Properties().Headers().Get(originsHeader)
	if field.Type != 'F' {
		return nil, false
	}
	return field.Data, true
}

// offsetInOrigin returns the offset that a letter of a dead stream had in a stream, if that is among its origins.
func offsetInOrigin(origin, deadStream string, head []byte) (offset int64, found bool) {
	if offsets, recorded := recordedOrigins(head); recorded {
		return offsets.Get(origin).Integer()
	}
	if origin != impliedOrigin(deadStream) {
		return 0, false
	}
	return originalOffset(head)
}

// isLetterOf reports whether a message of a dead stream may have last died in that
// stream. Letters that were stored in format 1 record no origins, so any of them may have.
func isLetterOf(origin string, head []byte) bool {
	if _, isLetter := originalOffset(head); !isLetter {
		return false
	}
	offsets, recorded := recordedOrigins(head)
	for name := range offsets.All {
		if len(name) > len(origin) { // each death lengthens the name
			return false
		}
	}
	return !recorded || offsets.Get(origin).Present()
}

// appendOrigins appends the headers that say where a message of the group comes from, as it dies.
func (g *group) appendOrigins(headers wire.Headers, letter *deadLetter) wire.Headers {
	name, offset := g.queue.Name, letter.offset
	deadStream, holder := g.queue.deadStreamName(g.stored.Name()), name
	if letter.lane.redriven {
		offset, _ = originalOffset(letter.envelope)
		holder = deadStream
	}
	headers = headers.AppendInteger(originalOffsetHeader, offset)
	if impliedOrigin(deadStream) == name && impliedOrigin(name) == "" {
		return headers
	}
	offsets := wire.Table{name: offset}
	for origin := range possibleOrigins(name) {
		if earlier, found := offsetInOrigin(origin, holder, letter.envelope); found {
			offsets[origin] = earlier
		}
	}
	return headers.Append(originsHeader, offsets)
}
