package main

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"math"
	"net/url"
	"strconv"

	"github.com/urfave/cli/v2"
)

// maxPageMessages is the most that the server gives at once.
const maxPageMessages = 1000

func findCommand() *cli.Command {
	return &cli.Command{
		Name:        "find",
		Usage:       "look up a stream's messages by id, key or time",
		ArgsUsage:   "NAME",
		Description: "Prints the offset, arrival time and body of each message that meets every condition, oldest first.",
		Flags: withTargetFlags(
			&cli.StringFlag{Name: "id", Usage: "messages whose message_id property is `ID`"},
			&cli.StringFlag{Name: "key", Usage: "messages with this `KEY`; a final * makes it a prefix"},
			&cli.StringFlag{Name: "from", Usage: "messages that arrived at or after `TIME`, or an interval ago such as 1h"},
			&cli.StringFlag{Name: "to", Usage: "messages that arrived before `TIME`, or an interval ago"},
			&cli.StringFlag{Name: "offset", Usage: "messages from `OFFSET` on"},
			&cli.StringFlag{Name: "tags", Usage: "messages with one of these `TAGS`, as in 'TagA || TagC'"},
			&cli.StringFlag{Name: "sql", Usage: "messages that meet a `CONDITION`, as in 'amount > 100'"},
			countFlag("limit", "stop after `N` messages"),
			switchFlag("json", "print each message as a line of JSON"),
		),
		Action: withAPI(find),
	}
}

type foundMessage struct {
	Offset, Timestamp int64
	Payload           string
	PayloadEncoding   string `json:"payload_encoding"`
}

type foundPage struct {
	Messages []answer[foundMessage]
	Next     *int64
}

func find(c *cli.Context, a *api) error {
	query, out := findQuery(c), newOutput(c.App.Writer)
	for wanted := cmp.Or(countOf(c, "limit"), math.MaxInt64); wanted > 0; {
		query.Set("limit", strconv.FormatInt(min(wanted, maxPageMessages), 10))
		page, err := get[foundPage](a, route("streams", a.vhost, c.Args().First(), "messages")+"?"+query.Encode())
		if err != nil {
			return err
		}
		for _, message := range page.Messages {
			text, err := formatFound(message, c.Bool("json"))
			if err != nil {
				return err
			}
			out.line(text)
		}
		if err := out.Flush(); err != nil || page.Next == nil {
			return ignoreClosedPipe(err)
		}
		query.Set("offset", strconv.FormatInt(*page.Next, 10))
		wanted -= int64(len(page.Messages))
	}
	return nil
}

func findQuery(c *cli.Context) url.Values {
	query := url.Values{}
	for _, flag := range []string{"id", "key", "from", "to", "offset", "tags", "sql"} {
		if !c.IsSet(flag) {
			continue
		}
		value := c.String(flag)
		if flag == "from" || flag == "to" {
			value = moment(value)
		}
		query.Set(flag, value)
	}
	return query
}

func formatFound(message answer[foundMessage], asJSON bool) (_ []byte, err error) {
	if asJSON {
		var text bytes.Buffer
		err = json.Compact(&text, message.whole)
		return text.Bytes(), err
	}
	m := message.fields
	body := []byte(m.Payload)
	if m.PayloadEncoding == "base64" {
		body, err = base64.StdEncoding.DecodeString(m.Payload)
	}
	return fmt.Appendf(nil, "%d\t%s\t%s", m.Offset, showTime(m.Timestamp), body), err
}
