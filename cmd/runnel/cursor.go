package main

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"github.com/urfave/cli/v2"
)

func cursorCommand() *cli.Command {
	return &cli.Command{
		Name:  "cursor",
		Usage: "show, set and delete the places that a stream remembers for its readers",
		Subcommands: []*cli.Command{
			{Name: "show", ArgsUsage: "STREAM CURSOR", Usage: "print the last offset that was read, or -1 for none", Flags: withTargetFlags(jsonFlag()), Action: withAPI(showCursor)},
			{
				Name: "set", ArgsUsage: "STREAM CURSOR OFFSET", Action: withAPI(setCursor),
				Usage: "say which offset was read last, or none",
				Flags: withTargetFlags(switchFlag("force", "move the cursor backwards if need be")),
			},
			{Name: "delete", ArgsUsage: "STREAM CURSOR", Usage: "delete a cursor", Flags: withTargetFlags(), Action: withAPI(deleteCursor)},
		},
	}
}

type cursorFields struct{ Offset int64 }

func cursorRoute(c *cli.Context, a *api) string {
	return route("streams", a.vhost, c.Args().Get(0), "cursors", c.Args().Get(1))
}

func showCursor(c *cli.Context, a *api) error {
	cursor, err := get[answer[cursorFields]](a, cursorRoute(c, a))
	if err != nil {
		return err
	}
	if c.Bool("json") {
		return printJSON(c.App.Writer, cursor)
	}
	_, err = fmt.Fprintln(c.App.Writer, cursor.fields.Offset)
	return err
}

func setCursor(c *cli.Context, a *api) error {
	offset, err := parseReadOffset(c.Args().Get(2))
	if err != nil {
		return err
	}
	if err := a.change(http.MethodPut, cursorRoute(c, a), map[string]any{"offset": offset, "force": c.Bool("force")}); err != nil {
		return err
	}
	after, err := get[cursorFields](a, cursorRoute(c, a))
	if err == nil && after.Offset > offset && !c.Bool("force") {
		return fmt.Errorf("the cursor stays at %d: add --force to move it back to %d", after.Offset, offset)
	}
	return err
}

func parseReadOffset(text string) (int64, error) {
	if strings.EqualFold(text, "none") {
		return -1, nil
	}
	offset, err := strconv.ParseInt(strings.ReplaceAll(text, ",", ""), 10, 64)
	if err != nil {
		return 0, fmt.Errorf("invalid offset %q: give the last offset that was read, or none", text)
	}
	return offset, nil
}

func deleteCursor(c *cli.Context, a *api) error {
	return a.change(http.MethodDelete, cursorRoute(c, a), nil)
}
