package argument

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/runnel/runnel/amqp/internal/wire"
	"github.com/runnel/runnel/filter"
	"github.com/runnel/runnel/filter/sql"
)

// The arguments of a consume that are named in more than one place.
const (
	GroupArgument = "x-stream-group"

	offsetArgument       = "x-stream-offset"
	lastArgument         = "x-stream-last"
	untilArgument        = "x-stream-until"
	limitArgument        = "x-stream-limit"
	valuesArgument       = "x-stream-filter"
	tagsArgument         = "x-stream-filter-tags"
	sqlArgument          = "x-stream-filter-sql"
	unfilteredArgument   = "x-stream-match-unfiltered"
	singleActiveArgument = "x-single-active-consumer"
	priorityArgument     = "x-priority"
)

// Reading is what the arguments of a consume from a stream ask for.
type Reading struct {
	Start Position
	// Until is nil, and Last and Limit are 0, if they are not set.
	Until       *Position
	Last, Limit int64
	// Filter is nil if every message is wanted.
	Filter     filter.Filter
	Timestamps bool
	Priority   int64
	// Group is nil for a plain consumer.
	Group *Group
	// Amends keeps those of the group's settings that Group does not name.
	Amends bool
	// Timeout is how long this member of the group may hold a message, or 0 for any time.
	Timeout time.Duration
	// Cursor is nil unless the server is to remember the consumer's place.
	Cursor *Cursor
	// EndMarker asks for an empty delivery at the end, in place of a cancel.
	EndMarker bool
	// MarksNextOffset asks that it say which offset the stream was to give next when the consumer started.
	MarksNextOffset bool
}

// ParseReading reads the arguments of a consume from a stream.
func ParseReading(arguments wire.Table, now time.Time) (Reading, error) {
	r := newReader("arg", arguments)
	reading := Reading{Filter: readFilter(r, now)}
	reading.Group = readGroup(r, reading.Filter) // before anything that members may differ in
	if reading.Group != nil {
		reading.Amends = r.boolean(amendArgument)
		milliseconds := r.integer("x-"+timeoutKey, 1, math.MaxInt64)
		reading.Timeout = time.Duration(min(max(0, milliseconds), maxLifetime)) * time.Millisecond
	}
	reading.Cursor = readCursor(r)
	reading.EndMarker, reading.MarksNextOffset = readEndMarker(r)
	reading.Timestamps, reading.Priority = r.boolean("x-stream-timestamps"), r.signed(priorityArgument)
	reading.Last = max(0, r.integer(lastArgument, 1, math.MaxInt64))
	reading.Limit = max(0, r.integer(limitArgument, 1, math.MaxInt64))
	if value, present := r.take(offsetArgument); present {
		start, err := ParseStart(offsetArgument, value, now)
		reading.Start, r.err = start, cmp.Or(r.err, err)
		r.refuseAny("give it or "+offsetArgument+", not both", lastArgument)
	}
	if value, present := r.take(untilArgument); present {
		until, ok := parseUntil(value)
		reading.Until = &until
		if !ok {
			r.refuse(untilArgument, "use now, an offset, a timestamp or an RFC 3339 time")
		}
	}
	r.refuseUnread("x-stream-", "no such argument; after x-stream- use offset, filter, filter-tags, filter-sql, last, until, limit, end, cursor or group")
	return reading, r.err
}

// ParseQueueConsumer reads the arguments of a consume from an ordinary queue.
func ParseQueueConsumer(arguments wire.Table) (priority int64, err error) {
	r := newReader("arg", arguments)
	priority = r.signed(priorityArgument)
	r.refuseUnread("x-stream-", "it needs a queue declared with x-queue-type 'stream'")
	return priority, r.err
}

func readFilter(r *reader, now time.Time) filter.Filter {
	var filters []filter.Filter
	orNone := r.boolean(unfilteredArgument)
	require := func(name string, values []string) {
		slices.Sort(values)
		values = slices.Compact(values)
		r.meanings[name] = fmt.Sprintf("%q", values)
		filters = append(filters, filter.Having(filter.Requirement{Kind: filter.FilterValue, Values: values, OrNone: orNone}))
	}
	if value, present := r.take(valuesArgument); present {
		values, ok := texts(value)
		require(valuesArgument, values)
		if !ok {
			r.refuse(valuesArgument, "use text, or an array of one or more texts")
		}
	}
	if expression, present := r.text(tagsArgument); present {
		delete(r.meanings, tagsArgument)
		if tags, err := filter.ParseTags(expression); err != nil {
			r.refuse(tagsArgument, "use tags such as 'TagA || TagB', or * for all")
		} else if tags != nil {
			require(tagsArgument, tags)
		}
	}
	if condition, present := r.text(sqlArgument); present {
		compiled, err := sql.Compile(condition, now)
		if err != nil {
			r.refuse(sqlArgument, err.Error())
			return nil
		}
		r.meanings[sqlArgument] = "'" + strings.TrimSpace(condition) + "'"
		filters = append(filters, compiled)
	}
	return filter.All(filters...)
}

func texts(value any) (all []string, ok bool) {
	elements, isArray := value.([]any)
	if !isArray {
		elements = []any{value}
	}
	for _, element := range elements {
		text, ok := Text(element)
		if !ok {
			return nil, false
		}
		all = append(all, text)
	}
	return all, len(all) > 0
}

// Condition returns the text of the SQL filter among a consumer's arguments, without parsing it.
func Condition(arguments wire.Table) string {
	condition, _ := Text(arguments[sqlArgument])
	return condition
}
