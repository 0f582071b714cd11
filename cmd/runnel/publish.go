package main

import (
	"crypto/rand"
	"fmt"
	"maps"
	"strings"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"
	"github.com/urfave/cli/v2"

	"github.com/runnel/runnel/amqp"
	"github.com/runnel/runnel/cmd/runnel/internal/record"
)

func publishCommand() *cli.Command {
	return &cli.Command{
		Name:        "publish",
		Usage:       "publish each line of standard input as a message",
		ArgsUsage:   "NAME",
		Description: "Succeeds only when the server has confirmed every message.",
		Flags: withTargetFlags(
			textsFlag("filter-value", "give each message this filter `VALUE`, or tag"),
			textsFlag("key", "give each message this `KEY`, to find it by"),
			textsFlag("header", "add the header `NAME=TEXT`, or NAME:=JSON for another type"),
			&cli.StringFlag{Name: "id", Usage: "set the message_id property to `ID`"},
			&cli.StringFlag{Name: "content-type", Usage: "set the content_type property to `TYPE`"},
			&cli.StringFlag{Name: "delay", Usage: "have the server hold each message for an `INTERVAL`, such as 30s or 2D"},
			switchFlag("keep-blank", "publish blank lines too"),
		),
		Action: publish,
	}
}

func publish(c *cli.Context) error {
	headers, err := publishHeaders(c)
	if err != nil {
		return err
	}
	var delay time.Duration
	if c.IsSet("delay") {
		delay, err = amqp.ParseInterval(c.String("delay"))
		if err != nil {
			return fmt.Errorf("--delay: %w", err)
		}
	}

	name, keepBlank := c.Args().First(), c.Bool("keep-blank")
	p, err := openPublisher(c, name)
	if err != nil {
		return err
	}
	defer p.close()
	// The server refuses a sequence on a delayed message.
	delayed := delay > 0 || headers["x-deliver-at"] != nil || headers["x-delay-level"] != nil
	p.resends = p.clustered && p.isRunnel() && !delayed
	numbered := p.resends && headers["x-stream-producer"] == nil && headers["x-stream-sequence"] == nil
	producer := fmt.Sprintf("runnel.temporary.%d.%s", time.Now().Unix(), rand.Text()[:16])

	message := amqp091.Publishing{DeliveryMode: amqp091.Persistent, MessageId: c.String("id"), ContentType: c.String("content-type"), Headers: headers}
	return p.publishAll(c.Context, readLines(c.App.Reader), func(l line) error {
		if l.blank() && !keepBlank {
			return nil
		}
		message.Body = l.text
		if delay > 0 {
			message.Headers["x-deliver-at"] = time.Now().Add(delay).UnixMilli() + 1 // never early
		}
		if numbered {
			message.Headers = maps.Clone(headers)
			message.Headers["x-stream-producer"] = producer
			message.Headers["x-stream-sequence"] = int64(l.number)
		}
		return p.send(l, "", name, message)
	})
}

func publishHeaders(c *cli.Context) (amqp091.Table, error) {
	headers := amqp091.Table{}
	for _, header := range textsOf(c, "header") {
		name, text, found := strings.Cut(header, "=")
		name, typed := strings.CutSuffix(name, ":")
		if !found || name == "" {
			return nil, fmt.Errorf("--header %q: use NAME=TEXT or NAME:=JSON", header)
		}
		headers[name] = text
		if typed {
			value, err := record.DecodeValue([]byte(text))
			if err != nil {
				return nil, fmt.Errorf("--header %q: %w", header, err)
			}
			headers[name] = value
		}
	}
	if values := textsOf(c, "filter-value"); len(values) > 0 {
		headers["x-stream-filter-value"] = values.field()
	}
	if keys := textsOf(c, "key"); len(keys) > 0 {
		headers["x-stream-keys"] = keys.array() // as text, a key would be split at its spaces
	}
	return headers, nil
}
