package main

import (
	"context"
	"errors"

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
			"With --group, the server remembers how far it has got. The first member to join\n" +
			"an idle group sets that group's filters, so give the ones that its workers use.",
		Flags: withTargetFlags(append(selectionFlags("next, or first with --until"),
			&cli.StringFlag{Name: "group", Usage: "read as a member of `GROUP`, acking what has been written"},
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
	r := reading{stream: c.Args().First(), arguments: arguments, prefetch: countOf(c, "prefetch"), out: newOutput(c.App.Writer)}
	r.format = func(delivery *amqp091.Delivery) ([]byte, error) { return delivery.Body, nil }
	if c.Bool("json") {
		r.format, arguments["x-stream-timestamps"] = record.Encode, true
	}
	if !c.IsSet("from") && !c.IsSet("last") {
		// Naming the start even when it is the default makes an ordinary queue
		// refuse, instead of giving up its messages.
		if arguments["x-stream-offset"] = "next"; c.IsSet("until") {
			arguments["x-stream-offset"] = "first"
		}
	}
	if c.IsSet("group") {
		// A group has no end of its own. What is delivered past the limit goes back to it.
		arguments["x-stream-group"], r.limit = c.String("group"), countOf(c, "limit")
		delete(arguments, "x-stream-limit")
	}

	s, err := openSession(c)
	if err != nil {
		return err
	}
	defer s.close()
	ctx, stop := context.WithCancelCause(c.Context)
	defer stop(nil)
	watchPipe(c.App.Writer, func() { stop(errInterrupted) })
	if err := r.run(ctx, s); !errors.Is(err, errInterrupted) {
		return ignoreClosedPipe(err)
	}
	return nil
}
