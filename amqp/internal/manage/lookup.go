package manage

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/runnel/runnel/amqp/internal/argument"
	"github.com/runnel/runnel/amqp/internal/broker"
	"github.com/runnel/runnel/amqp/internal/refusal"
	"github.com/runnel/runnel/amqp/internal/wire"
	"github.com/runnel/runnel/filter"
	"github.com/runnel/runnel/filter/sql"
)

const (
	defaultLookupLimit = 100
	maxLookupLimit     = 1000
)

type foundView struct {
	Offset int64 `json:"offset"`
	// Timestamp is the arrival time, in milliseconds.
	Timestamp int64 `json:"timestamp"`
	messageView
}

// typedView is a message for a lookup that may ask for header_types.
type typedView struct {
	foundView
	HeaderTypes map[string]string `json:"header_types,omitempty"`
}

func (r *request) findMessages() error {
	q, err := r.stream()
	if err != nil {
		return err
	}
	wanted, err := parseLookup(r.query, r.Broker.Store().Now())
	if err != nil {
		return err
	}
	messages := messageWriter{out: r.out, truncate: wanted.truncate}
	r.write(`{"messages":[`)
	next, err := q.Browse(r.Context(), wanted.Query, func(found broker.Found) error {
		view := typedView{foundView: foundView{found.Offset, found.Time.UnixMilli(), describeMessage(found.Content)}}
		if headers, present := view.Properties["headers"].(wire.Table); present && wanted.headerTypes {
			view.HeaderTypes = typeNames(headers)
		}
		return messages.write(view, found.Content)
	})
	if err != nil {
		return err
	}
	r.write(`],"next":`)
	defer r.write("}")
	return r.reply(next)
}

// lookup is what the parameters of a search for messages ask for.
type lookup struct {
	broker.Query
	truncate    int64
	headerTypes bool
}

// parseLookup refuses what it does not know, so that a mistyped filter never answers with everything.
func parseLookup(parameters url.Values, now time.Time) (l lookup, err error) {
	for _, name := range slices.Sorted(maps.Keys(parameters)) {
		values := slices.DeleteFunc(parameters[name], func(value string) bool { return value == "" })
		if len(values) > 1 {
			return l, refusal.Invalid.Errorf("parameter '%.40s' is given %d times; give it once", name, len(values))
		}
		if len(values) == 0 {
			continue
		}
		if err := l.set(name, values[0], now); err != nil {
			return l, refusal.Invalid.Errorf("invalid parameter '%.40s': received %.40q; %v", name, values[0], err)
		}
	}
	l.Limit = cmp.Or(l.Limit, int(l.Last), defaultLookupLimit)
	return l, nil
}

func (l *lookup) set(name, value string, now time.Time) (err error) {
	var condition filter.Filter
	var number int64
	switch name {
	case "offset":
		l.Offset, err = parseNumber(value, 0, math.MaxInt64)
	case "before":
		number, err = parseNumber(value, 0, math.MaxInt64)
		l.Before = &number
	case "last":
		l.Last, err = parseNumber(value, 1, maxLookupLimit)
	case "limit":
		number, err = parseNumber(value, 1, maxLookupLimit)
		l.Limit = int(number)
	case "truncate":
		l.truncate, err = parseNumber(value, 1, math.MaxInt64)
	case "header_types":
		l.headerTypes, err = strconv.ParseBool(value)
		if err != nil {
			err = errors.New("use true or false")
		}
	case "from":
		l.From, err = parseTime(value)
	case "to":
		l.To, err = parseTime(value)
	case "id":
		condition = having(filter.MessageID, value)
	case "key":
		if prefix, isPrefix := strings.CutSuffix(value, "*"); !isPrefix {
			condition = having(filter.Key, value)
		} else if prefix != "" {
			condition = filter.Prefix(filter.Key, prefix)
		}
	case "tags":
		var tags []string
		tags, err = filter.ParseTags(value)
		if tags != nil {
			condition = having(filter.FilterValue, tags...)
		}
	case "sql":
		condition, err = sql.Compile(value, now)
	default:
		err = errors.New("no such parameter; use offset, before, from, to, id, key, tags, sql, last, limit, truncate or header_types")
	}
	l.Filter = filter.All(l.Filter, condition)
	return err
}

func having(kind filter.Kind, values ...string) filter.Filter {
	return filter.Having(filter.Requirement{Kind: kind, Values: values})
}

func parseNumber(text string, least, most int64) (int64, error) {
	switch number, ok := argument.Integer(text); {
	case ok && number >= least && number <= most:
		return number, nil
	case most == math.MaxInt64:
		return 0, fmt.Errorf("use a whole number, %d or more", least)
	}
	return 0, fmt.Errorf("use a whole number from %d to %d", least, most)
}

func parseTime(text string) (time.Time, error) {
	at, ok := argument.Time(text)
	if space := strings.LastIndexByte(text, ' '); !ok && space >= 0 { // a zone's + that was not escaped
		at, ok = argument.Time(text[:space] + "+" + text[space+1:])
	}
	if !ok {
		return at, errors.New("use an RFC 3339 time such as 2025-01-31T08:00:00Z, or milliseconds since 1970")
	}
	return at, nil
}
