// Package argument reads what clients put in field tables: the arguments of
// declares and consumes, policies, and the headers that direct the server. It
// accepts each form that real clients send, and a refusal names the argument,
// the value received and a form that would work.
package argument

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/runnel/runnel/amqp/internal/refusal"
	"github.com/runnel/runnel/amqp/internal/wire"
)

// Text reads a long string or a byte array.
func Text(value any) (text string, ok bool) {
	if bytes, isBytes := value.([]byte); isBytes {
		return string(bytes), true
	}
	text, ok = value.(string)
	return text, ok
}

// Integer reads an integer of any type, a whole float or decimal, or a string of digits.
func Integer(value any) (number int64, ok bool) {
	switch value := value.(type) {
	case int64:
		return value, true
	case float64:
		return int64(value), value == math.Trunc(value) && math.Abs(value) < 1<<63
	case wire.Decimal:
		return Integer(value.Float())
	}
	text, _ := Text(value)
	number, err := strconv.ParseInt(strings.TrimSpace(text), 10, 64)
	return number, err == nil
}

func boolean(value any) (truth, ok bool) {
	truth, ok = value.(bool)
	if ok {
		return truth, true
	}
	word := keyword(value)
	return word == "true", word == "true" || word == "false"
}

// keyword reads text whose letter case and surrounding space do not matter.
func keyword(value any) string {
	text, _ := Text(value)
	return strings.ToLower(strings.TrimSpace(text))
}

// moment reads a timestamp or RFC 3339 text.
func moment(value any) (at time.Time, ok bool) {
	at, ok = value.(time.Time)
	if ok {
		return clampTime(at.Unix(), 0), true
	}
	text, _ := Text(value)
	// The RFC allows lower case, and a space in place of the T.
	at, err := time.Parse(time.RFC3339, strings.Replace(strings.ToUpper(strings.TrimSpace(text)), " ", "T", 1))
	return clampTime(at.Unix(), int64(at.Nanosecond())), err == nil
}

// Time reads a timestamp, RFC 3339 text, or a number of milliseconds since 1970.
func Time(value any) (at time.Time, ok bool) {
	if milliseconds, isNumber := Integer(value); isNumber {
		return clampTime(milliseconds/1000, milliseconds%1000*int64(time.Millisecond)), true
	}
	return moment(value)
}

// clampTime keeps a time between 1970 and the year 36,000, where no arithmetic
// overflows and none is the zero Time.
func clampTime(seconds, nanoseconds int64) time.Time {
	return time.Unix(max(0, min(seconds, 1<<40)), nanoseconds)
}

// maxShownBytes leaves room for the advice in the 255 bytes of a close text.
const maxShownBytes = 38

// shorten cuts text between two characters.
func shorten(text string) string {
	if len(text) <= maxShownBytes {
		return text
	}
	return strings.ToValidUTF8(text[:maxShownBytes-3], "") + "..."
}

// describe shows a value in a refusal.
func describe(value any) string {
	if text, ok := Text(value); ok {
		return shorten(fmt.Sprintf("%.*q", maxShownBytes, text))
	}
	switch value := value.(type) {
	case nil:
		return "void"
	case time.Time:
		return "the timestamp " + value.Format(time.RFC3339)
	case wire.Decimal:
		return fmt.Sprint(value.Float())
	case wire.Table:
		return "a table"
	case []any:
		if len(value) == 0 {
			return "an empty array"
		}
		return fmt.Sprintf("an array of %d that begins with %s", len(value), describeElement(value[0]))
	}
	return fmt.Sprint(value)
}

func describeElement(value any) string {
	if _, nested := value.([]any); nested {
		return "an array"
	}
	return describe(value)
}

// invalid refuses a value. Place is "arg", "header" or the like.
func invalid(place, name string, value any, advice string) error {
	return refusal.Invalid.Errorf("invalid %s '%s': received %s; %s", place, name, describe(value), advice)
}
