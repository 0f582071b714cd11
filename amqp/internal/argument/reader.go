package argument

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/runnel/runnel/amqp/internal/wire"
)

// None is the value of a numeric setting that was not given.
const None = -1

// Meanings holds one spelling for each argument that was understood, so that
// 60m and 1h compare equal, as do an absent argument and one that says its default.
type Meanings map[string]string

// Difference describes the first argument in which received differs from m.
func (m Meanings) Difference(received Meanings) (name, description string, differs bool) {
	all := maps.Clone(m)
	maps.Copy(all, received)
	for _, name := range slices.Sorted(maps.Keys(all)) {
		if m[name] != received[name] {
			return name, fmt.Sprintf("received %s but current is %s", showMeaning(received[name]), showMeaning(m[name])), true
		}
	}
	return "", "", false
}

func showMeaning(meaning string) string {
	if meaning == "" {
		return "none"
	}
	return shorten(meaning)
}

// reader takes typed values out of a table. It remembers its first error, so
// that callers check once.
type reader struct {
	table    wire.Table
	place    string
	meanings Meanings
	read     map[string]bool
	err      error
}

func newReader(place string, table wire.Table) *reader {
	return &reader{table: table, place: place, meanings: Meanings{}, read: map[string]bool{}}
}

func (r *reader) take(name string) (value any, present bool) {
	value, present = r.table[name]
	if present {
		r.read[name] = true
	}
	return value, present
}

func (r *reader) has(name string) bool {
	_, present := r.table[name]
	return present
}

func (r *reader) refuse(name, advice string) {
	r.err = cmp.Or(r.err, invalid(r.place, name, r.table[name], advice))
}

// refuseAny refuses the first of the names that is present.
func (r *reader) refuseAny(advice string, names ...string) {
	for _, name := range names {
		if r.has(name) {
			r.refuse(name, advice)
		}
	}
}

// refuseUnread refuses what was not taken, if its name has the prefix.
func (r *reader) refuseUnread(prefix, advice string) {
	for _, name := range slices.Sorted(maps.Keys(r.table)) {
		if !r.read[name] && strings.HasPrefix(strings.ToLower(name), prefix) {
			r.refuse(name, advice)
		}
	}
}

// integer returns None if the argument is absent.
func (r *reader) integer(name string, least, most int64) int64 {
	value, present := r.take(name)
	if !present {
		return None
	}
	number, ok := Integer(value)
	switch {
	case ok && number >= least && number <= most:
		r.meanings[name] = strconv.FormatInt(number, 10)
		return number
	case most == math.MaxInt64:
		r.refuse(name, fmt.Sprintf("use a whole number, %d or more", least))
	default:
		r.refuse(name, fmt.Sprintf("use a whole number from %d to %d", least, most))
	}
	return None
}

// signed reads any whole number, and returns 0 if the argument is absent.
func (r *reader) signed(name string) int64 {
	value, present := r.take(name)
	number, ok := Integer(value)
	if present && !ok {
		r.refuse(name, "use a whole number")
	}
	return number
}

// limit reads a number for which 0 means the same as absence.
func (r *reader) limit(name string) int64 {
	number := max(0, r.integer(name, 0, math.MaxInt64))
	if number == 0 {
		delete(r.meanings, name)
	}
	return number
}

func (r *reader) text(name string) (text string, present bool) {
	value, present := r.take(name)
	if !present {
		return "", false
	}
	text, ok := Text(value)
	if !ok {
		r.refuse(name, "use text")
	}
	r.meanings[name] = "'" + text + "'"
	return text, ok
}

// name reads text that must fit a short string.
func (r *reader) name(name string, leastBytes int) (text string, present bool) {
	text, present = r.text(name)
	if present && (len(text) < leastBytes || len(text) > wire.MaxShort) {
		r.refuse(name, fmt.Sprintf("use a name of %d to %d bytes", leastBytes, wire.MaxShort))
	}
	return text, present
}

// choice returns "" if the argument is absent. The first choice is the default.
func (r *reader) choice(name string, choices ...string) string {
	value, present := r.take(name)
	chosen := keyword(value)
	if present && !slices.Contains(choices, chosen) {
		r.refuse(name, "use one of "+strings.Join(choices, ", "))
	}
	r.meanings[name] = "'" + cmp.Or(chosen, choices[0]) + "'"
	return chosen
}

func (r *reader) boolean(name string) bool {
	value, present := r.take(name)
	truth, ok := boolean(value)
	if present && !ok {
		r.refuse(name, "use true or false")
	}
	r.meanings[name] = strconv.FormatBool(truth)
	return truth
}

// interval returns 0 if the argument is absent.
func (r *reader) interval(name string) Interval {
	value, present := r.take(name)
	text, _ := Text(value)
	interval, ok := ParseInterval(text)
	if present && !ok {
		r.refuse(name, IntervalAdvice)
	} else if present {
		r.meanings[name] = interval.String()
	}
	return interval
}
