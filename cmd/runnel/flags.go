package main

import (
	"errors"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/urfave/cli/v2"

	"github.com/runnel/runnel/amqp"
)

// variable names the environment variable that stands in for a flag.
func variable(flag string) []string {
	return []string{"RUNNEL_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))}
}

func dataDirFlag() cli.Flag {
	return &cli.StringFlag{Name: "data-dir", EnvVars: variable("data-dir"), Value: "runnel-data", Usage: "the data `DIRECTORY`"}
}

func jsonFlag() cli.Flag {
	return &cli.BoolFlag{Name: "json", Usage: "print JSON, for scripts", DisableDefaultText: true}
}

func switchFlag(name, usage string) cli.Flag {
	return &cli.BoolFlag{Name: name, Usage: usage, DisableDefaultText: true}
}

// byteSize is a flag's value in bytes, typed as 1048576, 500MB, 2GiB or "10 gb".
type byteSize int64

// sizeForm allows commas only between thousands: humanize would read 1,5GB as 15 GB.
var sizeForm = regexp.MustCompile(`^(\d+|[1-9]\d{0,2}(,\d{3})+)(\.\d+\s*[a-zA-Z]+|\s*[a-zA-Z]*)$`)

func (s *byteSize) Set(text string) error {
	text = strings.TrimSpace(text)
	bytes, err := humanize.ParseBytes(text)
	if err != nil || bytes > math.MaxInt64 || !sizeForm.MatchString(text) {
		return errors.New("use bytes, or a size such as 500MB or 1.5GiB")
	}
	*s = byteSize(bytes)
	return nil
}

func (s byteSize) String() string { return humanize.IBytes(uint64(s)) }

func sizeOf(c *cli.Context, flag string) int64 { return int64(*c.Generic(flag).(*byteSize)) }

// count is a flag's value that is above 0 if it was given. Unlike cli's own
// integers, it does not read 010 as octal.
type count int64

func countFlag(name, usage string) cli.Flag {
	return &cli.GenericFlag{Name: name, Value: new(count), Usage: usage}
}

func (n *count) Set(text string) error {
	text = strings.TrimSpace(text)
	if sizeForm.MatchString(text) {
		text = strings.ReplaceAll(text, ",", "")
	}
	number, err := strconv.ParseInt(text, 10, 64)
	*n = count(number)
	if err != nil || number < 1 {
		return errors.New("use a whole number above 0")
	}
	return nil
}

func (n count) String() string {
	if n == 0 {
		return ""
	}
	return strconv.FormatInt(int64(n), 10)
}

func countOf(c *cli.Context, flag string) int64 { return int64(*c.Generic(flag).(*count)) }

// texts are the values of a flag that may be repeated. Unlike cli's own lists,
// they keep their commas and spaces.
type texts []string

func textsFlag(name, usage string) cli.Flag {
	return &cli.GenericFlag{Name: name, Value: new(texts), Usage: usage + "; may be repeated"}
}

func (t *texts) Set(text string) error {
	*t = append(*t, text)
	return nil
}

func (t texts) String() string { return strings.Join(t, " ") }

func textsOf(c *cli.Context, flag string) texts { return *c.Generic(flag).(*texts) }

func (t texts) array() []any {
	array := make([]any, len(t))
	for index, text := range t {
		array[index] = text
	}
	return array
}

// field gives a lone text as itself, which RabbitMQ reads too.
func (t texts) field() any {
	if len(t) == 1 {
		return t[0]
	}
	return t.array()
}

// parseTime reads RFC 3339, or a date with an optional time of day in the local zone.
func parseTime(text string) (time.Time, bool) {
	text = strings.Replace(strings.ToUpper(strings.TrimSpace(text)), " ", "T", 1)
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04Z07:00", "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly} {
		if at, err := time.ParseInLocation(layout, text, time.Local); err == nil {
			return at, true
		}
	}
	return time.Time{}, false
}

// position turns a place in a stream into an argument's value. Keywords and
// intervals, and mistakes too, are left for the server to read.
func position(text string) any {
	if offset, err := strconv.ParseInt(strings.TrimSpace(text), 10, 64); err == nil {
		return offset
	}
	if at, ok := parseTime(text); ok {
		return at.Format(time.RFC3339Nano)
	}
	return text
}

// moment turns a time, or an interval ago, into RFC 3339. Other text is left for the server to read.
func moment(text string) string {
	if at, ok := parseTime(text); ok {
		return at.Format(time.RFC3339Nano)
	}
	if ago, err := amqp.ParseInterval(text); err == nil {
		return time.Now().Add(-ago).Format(time.RFC3339Nano)
	}
	return text
}
