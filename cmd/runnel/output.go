package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
	"github.com/rivo/uniseg"
	"github.com/urfave/cli/v2"
	"golang.org/x/term"
)

const outputBufferBytes = 64 << 10

// output writes lines: exactly to a pipe or a file, and as printable text to a
// terminal. It keeps its first error, for Flush to return.
type output struct {
	*bufio.Writer
	terminal bool
}

func newOutput(w io.Writer) output {
	return output{bufio.NewWriterSize(w, outputBufferBytes), isTerminal(w)}
}

func isTerminal(w io.Writer) bool {
	file, ok := w.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

func (o output) line(text []byte) {
	if o.terminal {
		text = []byte(printable(string(text)))
	}
	_, _ = o.Write(text)
	_ = o.WriteByte('\n')
}

// finish flushes what was for people to read. A reader that has had enough, as
// head does, is no failure.
func (o output) finish() error { return ignoreClosedPipe(o.Flush()) }

func ignoreClosedPipe(err error) error {
	if isClosedPipe(err) {
		return nil
	}
	return err
}

// printable escapes all that a terminal would obey instead of showing, but for
// tabs. The escapes are JSON's, so a line of JSON keeps its meaning.
func printable(text string) string {
	var shown strings.Builder
	for len(text) > 0 {
		character, size := utf8.DecodeRuneInString(text)
		switch {
		case character == utf8.RuneError && size == 1:
			fmt.Fprintf(&shown, `\x%02x`, text[0])
		case character == '\n':
			shown.WriteString(`\n`)
		case character != '\t' && unicode.In(character, unicode.Cc, unicode.Bidi_Control):
			fmt.Fprintf(&shown, `\u%04x`, character)
		default:
			shown.WriteString(text[:size])
		}
		text = text[size:]
	}
	return shown.String()
}

// note tells the user something on standard error, which leaves the output to data.
func note(c *cli.Context, format string, values ...any) {
	fmt.Fprintln(c.App.ErrWriter, printable(fmt.Sprintf(format, values...)))
}

// printTable lines up the rows' cells, by their width on a screen.
func printTable(w io.Writer, rows [][]string) error {
	widths := map[int]int{}
	for _, row := range rows {
		for column, cell := range row {
			row[column] = strings.ReplaceAll(printable(cell), "\t", `\t`)
			widths[column] = max(widths[column], uniseg.StringWidth(row[column]))
		}
	}
	out := newOutput(w)
	for _, row := range rows {
		var line []byte
		for column, cell := range row {
			line = fmt.Appendf(line, "%s%*s", cell, widths[column]-uniseg.StringWidth(cell)+2, "")
		}
		out.line(bytes.TrimRight(line, " "))
	}
	return out.finish()
}

func printJSON(w io.Writer, value any) error {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	if err := encoder.Encode(value); err != nil {
		return err
	}
	out := newOutput(w)
	for line := range bytes.Lines(text.Bytes()) {
		out.line(bytes.TrimSuffix(line, []byte("\n")))
	}
	return out.finish()
}

// printList prints what the server listed: all of it for --json, or else a row for each item.
func printList[Item any](c *cli.Context, items []answer[Item], headings []string, cells func(Item) []string) error {
	if c.Bool("json") {
		return printJSON(c.App.Writer, items)
	}
	rows := [][]string{headings}
	for _, item := range items {
		rows = append(rows, cells(item.fields))
	}
	return printTable(c.App.Writer, rows)
}

// plural gives "1 message" or "1,000 messages".
func plural[Number int | int64](number Number, noun string) string {
	if number != 1 {
		noun += "s"
	}
	return humanize.Comma(int64(number)) + " " + noun
}

// showTime gives milliseconds since 1970 in a form that --from reads.
func showTime(milliseconds int64) string {
	return time.UnixMilli(milliseconds).Format("2006-01-02T15:04:05.000Z07:00")
}

// showInterval uses the largest unit that divides the interval.
func showInterval(interval time.Duration) string {
	for _, unit := range []struct {
		name   string
		length time.Duration
	}{{"D", 24 * time.Hour}, {"h", time.Hour}, {"m", time.Minute}} {
		if interval%unit.length == 0 {
			return fmt.Sprint(int64(interval/unit.length), unit.name)
		}
	}
	return interval.String()
}
