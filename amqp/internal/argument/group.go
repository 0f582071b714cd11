package argument

import (
	"fmt"
	"maps"
	"math"
	"time"

	"github.com/runnel/runnel/amqp/internal/wire"
	"github.com/runnel/runnel/filter"
)

const (
	orderArgument   = "x-stream-order-by"
	retriesArgument = "x-stream-max-retries"
	versionArgument = "x-stream-group-version"
	amendArgument   = "x-stream-group-amend"

	defaultMaxRetries = 18
)

// Group is the settings of a group, which hold for all of its members.
type Group struct {
	Name    string
	Version int64
	// Filter is nil if every message is wanted.
	Filter       filter.Filter
	SingleActive bool
	OrderBy      string
	RetryDelays  Delays
	MaxRetries   int64
	// Arguments are those that gave the settings, and Meanings theirs.
	Arguments wire.Table
	Meanings  Meanings
}

// ParseGroup reads the Arguments of a Group.
func ParseGroup(name string, arguments wire.Table, now time.Time) (*Group, error) {
	all := wire.Table{GroupArgument: name}
	maps.Copy(all, arguments)
	r := newReader("arg", all)
	g := readGroup(r, readFilter(r, now))
	return g, r.err
}

// Amend returns the settings that result when each argument of changes replaces the one of its name.
func (g *Group) Amend(changes *Group, now time.Time) (*Group, error) {
	if changes.Version < 0 {
		return changes, nil // it changes nothing, and Arguments would not say so
	}
	arguments := maps.Clone(g.Arguments)
	maps.Copy(arguments, changes.Arguments)
	return ParseGroup(g.Name, arguments, now)
}

// Sharing is the part of Meanings that says which messages may be out at one time.
func (g *Group) Sharing() Meanings {
	return Meanings{orderArgument: g.Meanings[orderArgument], singleActiveArgument: g.Meanings[singleActiveArgument]}
}

// RefuseGroup refuses a group's name.
func RefuseGroup(name, advice string) error { return invalid("arg", GroupArgument, name, advice) }

// readGroup returns nil if no group is named. The filter's arguments must be all that has been read so far.
func readGroup(r *reader, wanted filter.Filter) *Group {
	// As in RabbitMQ, a plain consumer may ask to be the single active one, to no effect.
	g := &Group{Filter: wanted, SingleActive: r.boolean(singleActiveArgument), RetryDelays: DelayLevels, Arguments: wire.Table{}}
	if !r.has(GroupArgument) {
		r.refuseAny("give "+GroupArgument+" with it", orderArgument, RetryDelaysHeader, retriesArgument, versionArgument, amendArgument)
		return nil
	}
	r.refuseAny("leave it out, as a group has its own position and no end", lastArgument, untilArgument, limitArgument)
	g.OrderBy, _ = r.name(orderArgument, 1)
	g.MaxRetries = r.integer(retriesArgument, 0, math.MaxInt64)
	if g.MaxRetries == None {
		g.MaxRetries = defaultMaxRetries
	}
	if value, present := r.take(RetryDelaysHeader); present {
		var ok bool
		g.RetryDelays, ok = parseDelays(value)
		if !ok {
			r.refuse(RetryDelaysHeader, delaysAdvice)
		}
	}
	r.meanings[retriesArgument], r.meanings[RetryDelaysHeader] = fmt.Sprint(g.MaxRetries), fmt.Sprint(g.RetryDelays)
	g.Version = r.signed(versionArgument)
	for name := range r.read {
		g.Arguments[name] = r.table[name]
	}
	if g.Version < 0 {
		delete(g.Arguments, versionArgument) // a group that it places has version 0
	}
	g.Meanings, r.meanings = r.meanings, Meanings{}
	g.Name, _ = r.name(GroupArgument, 1)
	return g
}
