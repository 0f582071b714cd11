package main

import (
	"errors"
	"net/http"
	"strconv"

	"github.com/dustin/go-humanize"
	"github.com/urfave/cli/v2"
)

func groupCommand() *cli.Command {
	return &cli.Command{
		Name:  "group",
		Usage: "list, show, move and delete a stream's consumer groups",
		Subcommands: []*cli.Command{
			{Name: "list", ArgsUsage: "STREAM", Usage: "list a stream's groups", Flags: withTargetFlags(jsonFlag()), Action: withAPI(listGroups)},
			{Name: "show", ArgsUsage: "STREAM GROUP", Usage: "describe a group", Flags: withTargetFlags(jsonFlag()), Action: withAPI(showGroup)},
			{
				Name: "reset", ArgsUsage: "STREAM GROUP", Action: withAPI(resetGroup),
				Usage: "move a group that has no members, or place a new one",
				Flags: withTargetFlags(&cli.StringFlag{Name: "to", Usage: "go on from `PLACE`: first, last, next, an offset, a time, or an interval ago such as 1h"}),
			},
			{Name: "delete", ArgsUsage: "STREAM GROUP", Usage: "delete a group that has no members", Flags: withTargetFlags(), Action: withAPI(deleteGroup)},
		},
	}
}

type groupFields struct {
	Name                                                 string
	Arguments                                            settings
	Members, Position, Unread, Unacked, Waiting, Trimmed int64
}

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
	return printTable(c.App.Writer, [][]string{
		{"name", g.Name},
		{"members", humanize.Comma(g.Members)},
		{"position", strconv.FormatInt(g.Position, 10)},
		{"unread", humanize.Comma(g.Unread)},
		{"unacked", humanize.Comma(g.Unacked)},
		{"waiting to retry", humanize.Comma(g.Waiting)},
		{"trimmed", humanize.Comma(g.Trimmed)},
		{"arguments", g.Arguments.String()},
	})
}

func resetGroup(c *cli.Context, a *api) error {
	if c.String("to") == "" {
		return errors.New("say where the group goes on, as in --to first, --to 1500 or --to 1h")
	}
	return a.change(http.MethodPut, groupRoute(c, a), map[string]any{"offset": position(c.String("to"))})
}

func deleteGroup(c *cli.Context, a *api) error {
	return a.change(http.MethodDelete, groupRoute(c, a), nil)
}
