package main

import (
	"cmp"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	amqp091 "github.com/rabbitmq/amqp091-go"
	"github.com/urfave/cli/v2"
)

func streamCommand() *cli.Command {
	return &cli.Command{
		Name:  "stream",
		Usage: "create, list, show, update and delete streams",
		Subcommands: []*cli.Command{
			{
				Name: "create", ArgsUsage: "NAME", Action: createStream,
				Usage: "create a stream, or check that it exists with these settings",
				Flags: withTargetFlags(
					&cli.StringFlag{Name: "max-age", Usage: "drop messages older than `INTERVAL`, such as 7D or 12h"},
					&cli.GenericFlag{Name: "max-bytes", Value: new(byteSize), DefaultText: "no limit", Usage: "keep the newest messages that fit in `SIZE`, such as 500MB"},
					countFlag("max-messages", "keep the newest `N` messages"),
					&cli.StringFlag{Name: "keep", Usage: "`MODE` until-settled also drops what every group has settled"},
					&cli.StringFlag{Name: "dedupe-window", Usage: "drop a message whose ID was stored within `INTERVAL`"},
					&cli.StringFlag{Name: "flush", DefaultText: "sync", Usage: "`MODE` sync confirms after the fsync, async before it"},
				),
			},
			{Name: "list", Usage: "list the streams of a vhost", Flags: withTargetFlags(jsonFlag()), Action: withAPI(listStreams)},
			{Name: "show", ArgsUsage: "NAME", Usage: "describe a stream", Flags: withTargetFlags(jsonFlag()), Action: withAPI(showStream)},
			streamUpdateCommand(),
			{Name: "delete", ArgsUsage: "NAME", Usage: "delete a stream, with its messages and groups", Flags: withTargetFlags(), Action: withAPI(deleteStream)},
		},
	}
}

func createStream(c *cli.Context) error {
	arguments := amqp091.Table{"x-queue-type": "stream"}
	set := func(flag, argument string, value any) {
		if c.IsSet(flag) {
			arguments[argument] = value
		}
	}
	set("max-age", "x-max-age", c.String("max-age"))
	set("max-bytes", "x-max-length-bytes", sizeOf(c, "max-bytes"))
	set("max-messages", "x-max-length", countOf(c, "max-messages"))
	set("keep", "x-stream-keep", c.String("keep"))
	set("dedupe-window", "x-stream-dedupe-window", c.String("dedupe-window"))
	set("flush", "x-stream-flush", c.String("flush"))

	s, err := openSession(c)
	if err != nil {
		return err
	}
	defer s.close()
	_, err = s.QueueDeclare(c.Args().First(), true, false, false, false, arguments)
	return s.explain(err)
}

type streamFields struct {
	Name, VHost, State, Policy string
	Messages, Consumers        int64
	Bytes                      byteSize
	FirstOffset                int64  `json:"first_offset"`
	NextOffset                 int64  `json:"next_offset"`
	FirstTimestamp             *int64 `json:"first_timestamp"`
	Retention                  retentionFields
	DedupeWindow               int64 `json:"dedupe_window_ms"`
	Arguments, Settings        settings
}

// retentionFields are the limits that hold, from arguments, policy and the stream's own settings together.
type retentionFields struct {
	MaxAge       int64    `json:"max_age_ms"`
	MaxBytes     byteSize `json:"max_bytes"`
	MaxMessages  int64    `json:"max_messages"`
	UntilSettled bool     `json:"until_settled"`
}

func (r retentionFields) String() string {
	var limits []string
	if age := time.Duration(r.MaxAge) * time.Millisecond; age > 0 {
		limits = append(limits, showInterval(age))
	}
	if r.MaxBytes > 0 {
		limits = append(limits, r.MaxBytes.String())
	}
	if r.MaxMessages > 0 {
		limits = append(limits, plural(r.MaxMessages, "message"))
	}
	if r.UntilSettled {
		limits = append(limits, "until settled")
	}
	return cmp.Or(strings.Join(limits, ", "), "for ever")
}

func listStreams(c *cli.Context, a *api) error {
	streams, err := get[[]answer[streamFields]](a, route("streams", a.vhost))
	if err != nil {
		return err
	}
	return printList(c, streams, []string{"NAME", "STATE", "MESSAGES", "SIZE", "CONSUMERS", "RETENTION"}, func(s streamFields) []string {
		return []string{s.Name, s.State, humanize.Comma(s.Messages), s.Bytes.String(), humanize.Comma(s.Consumers), s.Retention.String()}
	})
}

func showStream(c *cli.Context, a *api) error {
	stream, err := get[answer[streamFields]](a, route("streams", a.vhost, c.Args().First()))
	if err != nil {
		return err
	}
	if c.Bool("json") {
		return printJSON(c.App.Writer, stream)
	}
	s, oldest := stream.fields, "-"
	if s.FirstTimestamp != nil {
		oldest = showTime(*s.FirstTimestamp)
	}
	window := "-"
	if s.DedupeWindow > 0 {
		window = showInterval(time.Duration(s.DedupeWindow) * time.Millisecond)
	}
	return printTable(c.App.Writer, [][]string{
		{"name", s.Name},
		{"vhost", s.VHost},
		{"state", s.State},
		{"messages", humanize.Comma(s.Messages)},
		{"size", s.Bytes.String()},
		{"oldest", oldest},
		{"first offset", strconv.FormatInt(s.FirstOffset, 10)},
		{"next offset", strconv.FormatInt(s.NextOffset, 10)},
		{"consumers", humanize.Comma(s.Consumers)},
		{"retention", s.Retention.String()},
		{"dedupe", window},
		{"settings", s.Settings.String()},
		{"policy", cmp.Or(s.Policy, "-")},
		{"arguments", s.Arguments.String()},
	})
}

// deleteStream looks first, as the same route would delete an ordinary queue.
func deleteStream(c *cli.Context, a *api) error {
	path := route("queues", a.vhost, c.Args().First())
	queue, err := get[struct{ Name, Type string }](a, path)
	if err != nil {
		return err
	}
	if queue.Type != "stream" {
		return fmt.Errorf("%q is a %s queue, not a stream", queue.Name, queue.Type)
	}
	return a.change(http.MethodDelete, path, nil)
}
