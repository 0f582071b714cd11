package main

import (
	"context"
	"errors"
	"sync"

	amqp091 "github.com/rabbitmq/amqp091-go"
	"github.com/urfave/cli/v2"

	"github.com/runnel/runnel/cmd/runnel/internal/record"
)

func tailCommand() *cli.Command {
	return &cli.Command{
		Name:      "tail",
		Usage:     "print a stream's messages, a body on each line",
		ArgsUsage: "NAME",
		Description: "Follows the stream until it is interrupted, or reaches --until or --limit.\n" +
			"With --group, the server remembers how far it has got. The group keeps its filters and\n" +
			"settings, but for those that a flag names: these change for all of its members.",
		Flags: withTargetFlags(append(selectionFlags("next, or first with --until"),
			&cli.StringFlag{Name: "group", Usage: "read as a member of `GROUP`, acking what has been written"},
			&cli.StringFlag{Name: "cursor", Usage: "go on after `CURSOR`, and move it over what has been written"},
			switchFlag("json", "print each message as a line of JSON, as export does"),
		)...),
		Action: tail,
	}
}

func tail(c *cli.Context) error {
	arguments, err := selection(c)
	if err != nil {
		return err
	}
	r := reading{stream: c.Args().First(), arguments: arguments, prefetch: countOf(c, "prefetch"), limit: countOf(c, "limit"), out: newOutput(c.App.Writer)}
	r.format = func(delivery *amqp091.Delivery) ([]byte, error) { return delivery.Body, nil }
	if c.Bool("json") {
		r.format, arguments["x-stream-timestamps"] = record.Encode, true
	}
	if !c.IsSet("from") && !c.IsSet("last") {
		// Naming the start even when it is the default makes an ordinary queue
		// refuse, instead of giving up its messages.
		arguments["x-stream-offset"] = "next"
		if c.IsSet("until") {
			arguments["x-stream-offset"] = "first"
		}
	}
	if c.IsSet("cursor") {
		arguments["x-stream-cursor"] = c.String("cursor")
	}
	if c.IsSet("group") {
		arguments["x-stream-group"], arguments["x-stream-group-amend"] = c.String("group"), true
		changes, err := groupChanges(c, arguments)
		if err != nil {
			return err
		}
		r.started = sync.OnceFunc(func() {
			for _, change := range changes {
				note(c, "%s", change)
			}
		})
	}

	s, err := openSession(c)
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancelCause(c.Context)
	defer stop(nil)
	watchPipe(c.App.Writer, func() { stop(errInterrupted) })
	s, err = r.follow(ctx, c, s)
	s.close()
	if !errors.Is(err, errInterrupted) {
		return ignoreClosedPipe(err)
	}
	return nil
}
