package argument

import (
	"math"
	"strconv"
	"strings"
	"time"
)

// Interval is a positive length of time in milliseconds. Unlike a Duration, it
// can hold centuries.
type Interval int64

const (
	millisecond Interval = 1
	second               = 1000 * millisecond
	minute               = 60 * second
	hour                 = 60 * minute
	day                  = 24 * hour
	year                 = 365 * day
	longest              = 1_000_000 * year
)

// IntervalAdvice tells whoever has mistyped an interval what would work.
const IntervalAdvice = "use a positive whole number and a unit (Y M D h m s), such as 7D or 1h30m"

var units = map[string]Interval{
	"y": year, "year": year, "month": 30 * day, "w": 7 * day, "week": 7 * day, "d": day, "day": day,
	"h": hour, "hr": hour, "hour": hour, "m": minute, "min": minute, "minute": minute,
	"s": second, "sec": second, "second": second, "ms": millisecond, "msec": millisecond, "millisecond": millisecond,
}

func unitNamed(name string) Interval {
	if name == "M" {
		return units["month"]
	}
	name = strings.ToLower(name)
	if unit, ok := units[name]; ok || len(name) <= 2 {
		return unit
	}
	if singular := strings.TrimSuffix(name, "s"); singular != "ms" {
		return units[singular]
	}
	return 0
}

// ParseInterval reads text such as "7D", "500ms" or "1h30m". The units of a
// compound must descend, which catches an M that was meant for minutes.
func ParseInterval(text string) (total Interval, ok bool) {
	previous := longest
	for text = strings.TrimSpace(text); text != ""; {
		var digits, name string
		digits, text = cutWhile(text, func(r rune) bool { return r >= '0' && r <= '9' })
		name, text = cutWhile(text, func(r rune) bool { return r >= 'a' && r <= 'z' || r >= 'A' && r <= 'Z' })
		count, err := strconv.ParseInt(digits, 10, 64)
		unit := unitNamed(name)
		if err != nil || unit == 0 || unit >= previous || Interval(count) > (longest-total)/unit {
			return 0, false
		}
		total, previous = total+Interval(count)*unit, unit
	}
	return total, total > 0
}

// cutWhile splits off a prefix, and drops the spaces after it.
func cutWhile(text string, belongs func(rune) bool) (prefix, rest string) {
	rest = strings.TrimLeftFunc(text, belongs)
	return text[:len(text)-len(rest)], strings.TrimLeft(rest, " \t")
}

// Duration saturates at about 292 years.
func (i Interval) Duration() time.Duration {
	return time.Duration(min(int64(i), math.MaxInt64/int64(time.Millisecond))) * time.Millisecond
}

// Before returns the time that long before another.
func (i Interval) Before(at time.Time) time.Time {
	return clampTime(at.Unix()-int64(i/second), int64(at.Nanosecond())-int64((i%second).Duration()))
}

// String uses the largest unit that divides the interval.
func (i Interval) String() string {
	for _, name := range []string{"Y", "D", "h", "m", "s"} {
		if unit := unitNamed(name); i%unit == 0 {
			return strconv.FormatInt(int64(i/unit), 10) + name
		}
	}
	return strconv.FormatInt(int64(i), 10) + "ms"
}

// Delays are the waits before successive retries. The last one repeats.
type Delays []Interval

// maxDelay is the longest that a message may be made to wait.
const maxDelay = 10*year + 3*day // with leap days

const delaysAdvice = "use intervals of up to 10Y with spaces between them, such as '1s 30s 5m'"

// DelayLevels are RocketMQ's.
var DelayLevels, _ = parseDelays("1s 5s 10s 30s 1m 2m 3m 4m 5m 6m 7m 8m 9m 10m 20m 30m 1h 2h")

func parseDelays(value any) (delays Delays, ok bool) {
	text, _ := Text(value)
	for _, word := range strings.Fields(text) {
		delay, ok := ParseInterval(word)
		if !ok || delay > maxDelay {
			return nil, false
		}
		delays = append(delays, delay)
	}
	return delays, len(delays) > 0
}

// After returns the wait after a message's nth failure, counted from 1.
func (d Delays) After(failures int64) time.Duration {
	return d[min(failures, int64(len(d)))-1].Duration()
}
