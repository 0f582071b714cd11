package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/urfave/cli/v2"
	"golang.org/x/term"
)

func eraseCommand() *cli.Command {
	once := func(name, usage string) cli.Flag {
		return &cli.GenericFlag{Name: name, Value: new(texts), Usage: usage}
	}
	return &cli.Command{
		Name:  "erase",
		Usage: "remove messages from streams for good",
		Description: "Erases the messages that meet every condition, from the streams and their dead streams.\n" +
			"It shows how many there are, and asks first. Their bytes leave the disk within an hour,\n" +
			"or at once with runnel scrub.",
		Flags: withTargetFlags(
			once("stream", "erase from the stream `NAME`"),
			once("pattern", "erase from the streams that match a regular `EXPRESSION`"),
			textsFlag("offsets", "messages at these `OFFSETS`, as in 3,17"),
			once("before", "messages before `OFFSET`"),
			once("id", "messages whose message_id property is `ID`"),
			once("key", "messages with this `KEY`; a final * makes it a prefix"),
			once("tags", "messages with one of these `TAGS`, as in 'TagA || TagC'"),
			once("sql", "messages that meet a `CONDITION`, as in 'amount > 100'"),
			switchFlag("delayed", "also erase the vhost's delayed and unroutable messages that meet the conditions"),
			switchFlag("dry-run", "only count"),
			switchFlag("yes", "do not ask"),
			jsonFlag(),
		),
		Action: withAPI(erase),
	}
}

func scrubCommand() *cli.Command {
	return &cli.Command{
		Name:        "scrub",
		Usage:       "clear every removed message from the server's files",
		Description: "Returns once no file of any node holds a message that was erased, trimmed, acked or deleted.",
		Flags:       withTargetFlags(),
		Action:      withAPI(func(_ *cli.Context, a *api) error { return a.change(http.MethodPost, route("scrub"), nil) }),
	}
}

type erasedFields struct {
	Erased, Delayed int64
	Streams         map[string]int64
}

func (f erasedFields) String() string {
	text := plural(f.Erased, "message") + " in " + plural(len(f.Streams), "stream")
	if f.Delayed > 0 {
		text += " and " + plural(f.Delayed, "delayed message")
	}
	return text
}

func erase(c *cli.Context, a *api) error {
	fields, err := eraseRequest(c)
	if err != nil {
		return err
	}
	post := func(dryRun bool) (answer[erasedFields], error) {
		fields["dry_run"] = dryRun
		body, _ := json.Marshal(fields) // it has only text, numbers and switches
		return call[answer[erasedFields]](a, http.MethodPost, route("erase", a.vhost), body)
	}
	if !c.Bool("yes") && !c.Bool("dry-run") {
		found, err := post(true)
		if err != nil {
			return err
		}
		if err := askToErase(c, found.fields); err != nil {
			return err
		}
	}
	erased, err := post(c.Bool("dry-run"))
	if err != nil {
		return err
	}
	if c.Bool("json") {
		return printJSON(c.App.Writer, erased)
	}
	return printErased(c, erased.fields)
}

// eraseRequest passes on a blank value, for the server to refuse: leaving it out would erase more.
func eraseRequest(c *cli.Context) (map[string]any, error) {
	fields := map[string]any{"delayed": c.Bool("delayed")}
	for _, flag := range []string{"stream", "pattern", "before", "id", "key", "tags", "sql"} {
		values := textsOf(c, flag)
		if len(values) > 1 {
			return nil, fmt.Errorf("--%s is given %d times: give it once, and run the command again for each other value", flag, len(values))
		}
		if len(values) == 1 {
			fields[flag] = values[0]
		}
	}
	if before := textsOf(c, "before"); before != nil {
		offset, err := parseOffsetToErase("before", before[0])
		if err != nil {
			return nil, err
		}
		fields["before"] = offset
	}
	offsets := []int64{}
	for _, list := range textsOf(c, "offsets") {
		for text := range strings.FieldsSeq(strings.ReplaceAll(list, ",", " ")) {
			offset, err := parseOffsetToErase("offsets", text)
			if err != nil {
				return nil, err
			}
			offsets = append(offsets, offset)
		}
		fields["offsets"] = offsets
	}
	return fields, nil
}

// parseOffsetToErase refuses leading zeros, as 1,000 in a list would otherwise be two offsets.
func parseOffsetToErase(flag, text string) (int64, error) {
	text = strings.TrimSpace(text)
	offset, err := strconv.ParseInt(text, 10, 64)
	if err != nil || offset < 0 || strconv.FormatInt(offset, 10) != text {
		return 0, fmt.Errorf("invalid offset %q for --%s: use plain whole numbers, such as 1000", text, flag)
	}
	return offset, nil
}

func askToErase(c *cli.Context, found erasedFields) error {
	if !term.IsTerminal(int(os.Stdin.Fd())) {
		return fmt.Errorf("this would erase %s for good, and there is no terminal to ask on: add --yes", found)
	}
	fmt.Fprintf(c.App.ErrWriter, "Erase %s for good? [y/N]: ", found)
	reply, err := unlessCancelled(c.Context, func() (string, error) { return firstLine(c) })
	if err != nil {
		return err
	}
	if !slices.Contains([]string{"y", "yes"}, strings.ToLower(strings.TrimSpace(reply))) {
		return errors.New("nothing was erased")
	}
	return nil
}

func printErased(c *cli.Context, erased erasedFields) error {
	out := newOutput(c.App.Writer)
	for _, name := range slices.Sorted(maps.Keys(erased.Streams)) {
		out.line(fmt.Appendf(nil, "%d\t%s", erased.Streams[name], name))
	}
	verb := "erased"
	if c.Bool("dry-run") {
		verb = "would erase"
	}
	out.line(fmt.Appendf(nil, "%s %s", verb, erased))
	return out.finish()
}
