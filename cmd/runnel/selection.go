package main

import (
	"errors"
	"fmt"

	amqp091 "github.com/rabbitmq/amqp091-go"
	"github.com/urfave/cli/v2"
)

// defaultPrefetch is enough to keep a local server busy.
const defaultPrefetch = 1024

// selectionFlags choose the messages of a stream that tail and export read.
func selectionFlags(defaultStart string) []cli.Flag {
	return []cli.Flag{
		&cli.StringFlag{Name: "from", DefaultText: defaultStart, Usage: "start at `PLACE`: first, last, next, an offset, a time, or an interval ago such as 1h"},
		countFlag("last", "start at the `N`th newest matching message"),
		&cli.StringFlag{Name: "until", Usage: "stop before `PLACE`: now, an offset, a time, or an interval ago"},
		countFlag("limit", "stop after `N` messages"),
		textsFlag("filter", "only messages with this filter `VALUE`"),
		switchFlag("match-unfiltered", "also messages with no filter value"),
		&cli.StringFlag{Name: "tags", Usage: "only messages with one of these `TAGS`, as in 'TagA || TagC'"},
		&cli.StringFlag{Name: "sql", Usage: "only messages that meet a `CONDITION`, as in 'amount > 100'"},
		&cli.GenericFlag{Name: "prefetch", Value: new(count(defaultPrefetch)), Usage: "hold at most `N` messages in memory"},
	}
}

// selection turns those flags into the arguments of a consume.
func selection(c *cli.Context) (amqp091.Table, error) {
	if c.IsSet("from") && c.IsSet("last") {
		return nil, errors.New("--from and --last both say where to start: give one")
	}
	arguments := amqp091.Table{}
	set := func(flag, argument string, value any) {
		if c.IsSet(flag) {
			arguments[argument] = value
		}
	}
	set("from", "x-stream-offset", position(c.String("from")))
	set("last", "x-stream-last", countOf(c, "last"))
	set("until", "x-stream-until", position(moment(c.String("until"))))
	set("filter", "x-stream-filter", textsOf(c, "filter").field())
	set("match-unfiltered", "x-stream-match-unfiltered", c.Bool("match-unfiltered"))
	set("tags", "x-stream-filter-tags", c.String("tags"))
	set("sql", "x-stream-filter-sql", c.String("sql"))
	return arguments, nil
}

// ownArguments are those that only Runnel obeys, each with the flag that sets it.
// RabbitMQ takes x-stream-filter too, but as a hint, and delivers other messages with the matches.
var ownArguments = []struct{ name, flag string }{
	{"x-stream-last", "--last"},
	{"x-stream-until", "--until"},
	{"x-stream-filter", "--filter"},
	{"x-stream-filter-tags", "--tags"},
	{"x-stream-filter-sql", "--sql"},
	{"x-stream-group", "--group"},
	{"x-stream-cursor", "--cursor"},
}

// checkObeyed refuses arguments that another server would ignore, since the
// command would then print the wrong messages, or wait for ever for an end.
func checkObeyed(s *session, arguments amqp091.Table) error {
	for _, argument := range ownArguments {
		if arguments[argument.name] != nil && !s.isRunnel() {
			return fmt.Errorf("%s needs a Runnel server, and this one is %s", argument.flag, s.product())
		}
	}
	return nil
}
