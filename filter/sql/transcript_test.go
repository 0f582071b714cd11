package sql_test

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/cockroachdb/datadriven"

	"github.com/runnel/runnel/filter"
	"github.com/runnel/runnel/filter/sql"
)

// TestTranscripts runs testdata/transcripts; -rewrite records new results. The command
// "message" sets the current message from lines of "name: value". The others
// take a condition a line:
//
//	evaluate      its truth for the message
//	reads         the fields that matching the message reads
//	requirements  what it lets a scan skip by
//	refuse        its error
func TestTranscripts(t *testing.T) {
	datadriven.Walk(t, "testdata/transcripts", func(t *testing.T, path string) {
		current := &message{}
		datadriven.RunTest(t, path, func(t *testing.T, d *datadriven.TestData) string {
			if d.Cmd == "message" {
				current = readMessage(t, d.Input)
				return ""
			}
			var output strings.Builder
			for condition := range strings.SplitSeq(d.Input, "\n") {
				fmt.Fprintf(&output, "%s  =>  %s\n", condition, run(t, d.Cmd, condition, current))
			}
			return output.String()
		})
	})
}

func run(t *testing.T, command, condition string, current *message) string {
	switch command {
	case "evaluate":
		return string(judge(t, condition)(current))
	case "reads":
		recorded := &recorder{message: current}
		compile(t, condition).Match(recorded)
		return fmt.Sprint(strings.Fields(recorded.reads.String()))
	case "requirements":
		var described []string
		for _, r := range compile(t, condition).Requirements() {
			described = append(described, fmt.Sprintf("%s %q", kindNames[r.Kind], r.Values))
		}
		return "{" + strings.Join(described, ", ") + "}"
	case "refuse":
		_, err := sql.Compile(condition, now)
		checkError(t, condition, err)
		return err.Error()
	}
	t.Fatalf("unknown command %q", command)
	return ""
}

func readMessage(t *testing.T, input string) *message {
	m := &message{}
	for line := range strings.Lines(input) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), ": ")
		m.with(name, readValue(t, value))
	}
	return m
}

// readValue reads a Go literal, or the word "table".
func readValue(t *testing.T, literal string) filter.Value {
	if v, err := strconv.Unquote(literal); err == nil {
		return text(v)
	}
	if v, err := strconv.ParseInt(literal, 10, 64); err == nil {
		return integer(v)
	}
	if v, err := strconv.ParseFloat(literal, 64); err == nil {
		return float(v)
	}
	if v, err := strconv.ParseBool(literal); err == nil {
		return boolean(v)
	}
	if literal != "table" {
		t.Fatalf("bad value %q", literal)
	}
	return filter.Value{Type: filter.Opaque}
}
