package main

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/urfave/cli/v2"
)

func groupCommand() *cli.Command {
	return &cli.Command{
		Name:  "group",
		Usage: "list, show, move, redrive and delete a stream's consumer groups",
		Subcommands: []*cli.Command{
			{Name: "list", ArgsUsage: "STREAM", Usage: "list a stream's groups", Flags: withTargetFlags(jsonFlag()), Action: withAPI(listGroups)},
			{Name: "show", ArgsUsage: "STREAM GROUP", Usage: "describe a group", Flags: withTargetFlags(jsonFlag()), Action: withAPI(showGroup)},
			{
				Name: "reset", ArgsUsage: "STREAM GROUP", Action: withAPI(resetGroup),
				Usage: "move a group, or place a new one",
				Flags: withTargetFlags(
					&cli.StringFlag{Name: "to", Usage: "go on from `PLACE`: first, last, next, an offset, a time, or an interval ago such as 1h"},
					switchFlag("force", "move it even while it has members, whose acks for what they hold then count for nothing"),
				),
			},
			redriveCommand(),
			{Name: "delete", ArgsUsage: "STREAM GROUP", Usage: "delete a group that has no members", Flags: withTargetFlags(), Action: withAPI(deleteGroup)},
		},
	}
}

type groupFields struct {
	Name                                                 string
	Arguments                                            settings
	Members, Position, Unread, Unacked, Waiting, Trimmed int64
	Version, Dead                                        int64
	Lag                                                  seconds        `json:"lag_seconds"`
	MemberDetails                                        []memberFields `json:"member_details"`
}

type memberFields struct {
	Connection    string
	Tag           string `json:"consumer_tag"`
	Unacked       int64
	OldestUnacked seconds `json:"oldest_unacked_seconds"`
}

// seconds is an age, shown to the second.
type seconds float64

func (s seconds) String() string { return (time.Duration(s) * time.Second).String() }

func groupRoute(c *cli.Context, a *api) string {
	return route("streams", a.vhost, c.Args().Get(0), "groups", c.Args().Get(1))
}

func listGroups(c *cli.Context, a *api) error {
	groups, err := get[[]answer[groupFields]](a, route("streams", a.vhost, c.Args().First(), "groups"))
	if err != nil {
		return err
	}
	return printList(c, groups, []string{"NAME", "MEMBERS", "POSITION", "UNREAD", "UNACKED", "WAITING", "TRIMMED"}, func(g groupFields) []string {
		return []string{g.Name, humanize.Comma(g.Members), strconv.FormatInt(g.Position, 10),
			humanize.Comma(g.Unread), humanize.Comma(g.Unacked), humanize.Comma(g.Waiting), humanize.Comma(g.Trimmed)}
	})
}

func showGroup(c *cli.Context, a *api) error {
	group, err := get[answer[groupFields]](a, groupRoute(c, a))
	if err != nil {
		return err
	}
	if c.Bool("json") {
		return printJSON(c.App.Writer, group)
	}
	g := group.fields
	err = printTable(c.App.Writer, [][]string{
		{"name", g.Name},
		{"members", humanize.Comma(g.Members)},
		{"position", strconv.FormatInt(g.Position, 10)},
		{"unread", humanize.Comma(g.Unread)},
		{"lag", g.Lag.String()},
		{"unacked", humanize.Comma(g.Unacked)},
		{"waiting to retry", humanize.Comma(g.Waiting)},
		{"trimmed", humanize.Comma(g.Trimmed)},
		{"dead", humanize.Comma(g.Dead)},
		{"version", strconv.FormatInt(g.Version, 10)},
		{"arguments", g.Arguments.String()},
	})
	if err != nil || len(g.MemberDetails) == 0 {
		return err
	}
	rows := [][]string{{"MEMBER", "CONNECTION", "UNACKED", "OLDEST"}}
	for _, m := range g.MemberDetails {
		rows = append(rows, []string{m.Tag, cmp.Or(m.Connection, "-"), humanize.Comma(m.Unacked), m.OldestUnacked.String()})
	}
	fmt.Fprintln(c.App.Writer)
	return printTable(c.App.Writer, rows)
}

func resetGroup(c *cli.Context, a *api) error {
	if c.String("to") == "" {
		return errors.New("say where the group goes on, as in --to first, --to 1500 or --to 1h")
	}
	to := position(c.String("to"))
	// The server takes any later offset for the end, so a time typed as a number would skip the whole backlog.
	if offset, isOffset := to.(int64); isOffset {
		stream, err := get[streamFields](a, route("streams", a.vhost, c.Args().First()))
		if err != nil {
			return err
		}
		if offset > stream.NextOffset {
			return fmt.Errorf("--to %d is past the stream's end, %d: give an offset up to that, next, or a time such as 2026-03-01T09:30", offset, stream.NextOffset)
		}
	}
	before, absence := get[groupFields](a, groupRoute(c, a))
	if absence != nil && !isNotFound(absence) {
		return absence
	}
	if err := a.change(http.MethodPut, groupRoute(c, a), map[string]any{"offset": to, "force": c.Bool("force")}); err != nil {
		return err
	}
	after, err := get[groupFields](a, groupRoute(c, a))
	if err != nil {
		return err
	}
	place := strconv.FormatInt(after.Position, 10)
	if after.Members > 0 { // they have read on since
		place = c.String("to")
	}
	outcome := fmt.Sprintf("moved the group %q from offset %d to %s", after.Name, before.Position, place)
	switch dropped := before.Waiting - after.Waiting; {
	case absence != nil:
		outcome = fmt.Sprintf("made the group %q at offset %d", after.Name, after.Position)
	case dropped == 1:
		outcome += ", and dropped 1 waiting retry"
	case dropped > 1:
		outcome += ", and dropped " + humanize.Comma(dropped) + " waiting retries"
	}
	_, err = fmt.Fprintln(c.App.Writer, outcome)
	return err
}

func deleteGroup(c *cli.Context, a *api) error {
	return a.change(http.MethodDelete, groupRoute(c, a), nil)
}
