package amqp

import (
	"fmt"
	"time"

	"github.com/runnel/runnel/amqp/internal/argument"
)

// ParseInterval reads text such as "7D" or "1h30m" as the server reads an
// argument. An interval too long for a Duration gives the longest one.
func ParseInterval(text string) (time.Duration, error) {
	interval, ok := argument.ParseInterval(text)
	if !ok {
		return 0, fmt.Errorf("%q is not an interval: %s", text, argument.IntervalAdvice)
	}
	return interval.Duration(), nil
}
