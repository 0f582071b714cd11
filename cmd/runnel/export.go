package main

import (
	"fmt"
	"io"

	amqp091 "github.com/rabbitmq/amqp091-go"
	"github.com/urfave/cli/v2"

	"github.com/runnel/runnel/cmd/runnel/internal/record"
)

func exportCommand() *cli.Command {
	return &cli.Command{
		Name:        "export",
		Usage:       "write a stream's messages as JSON lines",
		ArgsUsage:   "NAME [FILE]",
		Description: "Writes what the stream holds now to FILE, whole or not at all, or else to standard output.",
		Flags:       withTargetFlags(selectionFlags("first")...),
		Action:      export,
	}
}

func export(c *cli.Context) error {
	name, file := c.Args().Get(0), c.Args().Get(1)
	arguments, err := selection(c)
	if err != nil {
		return err
	}
	whole := len(arguments) == 0 && !c.IsSet("limit")
	arguments["x-stream-timestamps"] = true
	if !c.IsSet("from") && !c.IsSet("last") {
		arguments["x-stream-offset"] = "first"
	}
	if !c.IsSet("until") {
		arguments["x-stream-until"] = "now"
	}

	s, err := openSession(c)
	if err != nil {
		return err
	}
	defer func() { s.close() }()
	if !s.isRunnel() {
		return fmt.Errorf("export needs a Runnel server, and this one is %s, which cannot say where a stream ends; use tail --json --from first --limit N", s.product())
	}
	total, err := s.depth(name)
	if err != nil {
		return err
	}
	if !whole {
		total = unknownTotal
	}
	bar := &progress{}
	if !isStandard(file) || !isTerminal(c.App.Writer) {
		bar = messageProgress(c, "exporting", total)
	}

	var first, last int64
	format := func(delivery *amqp091.Delivery) ([]byte, error) {
		last = offsetOf(delivery)
		if bar.done == 0 {
			first = last
		}
		bar.add(1)
		return record.Encode(delivery)
	}
	err = writeFile(c, file, func(w io.Writer) (err error) {
		r := reading{stream: name, arguments: arguments, prefetch: countOf(c, "prefetch"), limit: countOf(c, "limit"), out: newOutput(w), format: format}
		s, err = r.follow(c.Context, c, s)
		if err != nil {
			return err
		}
		// Deleting the stream cancels the consumer, just as reaching its end does.
		_, err = s.depth(name)
		return err
	})
	bar.clear()
	if err != nil {
		return err
	}
	if !isStandard(file) {
		note(c, "exported %s to %s", plural(bar.done, "message"), file)
	}
	if missing := last + 1 - first - bar.done; whole && bar.done > 0 && missing > 0 {
		note(c, "%s in between had gone: retention overtook the export, or a repair gave them up", plural(missing, "message"))
	}
	return nil
}
