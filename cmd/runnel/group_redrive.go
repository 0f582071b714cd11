package main

import (
	"encoding/json"
	"fmt"
	"net/http"

	"github.com/urfave/cli/v2"
)

func redriveCommand() *cli.Command {
	return &cli.Command{
		Name: "redrive", ArgsUsage: "STREAM GROUP", Action: withAPI(redriveGroup),
		Usage: "move a group's dead letters back to that group alone",
		Flags: withTargetFlags(
			&cli.StringFlag{Name: "sql", Usage: "only letters that meet a `CONDITION`, as in 'amount > 100'"},
			countFlag("limit", "only the oldest `N` letters"),
			switchFlag("dry-run", "count the letters, and move none"),
		),
	}
}

func redriveGroup(c *cli.Context, a *api) error {
	var which struct {
		SQL    *string `json:"sql,omitempty"`
		Limit  int64   `json:"limit,omitempty"`
		DryRun bool    `json:"dry_run"`
	}
	which.Limit, which.DryRun = countOf(c, "limit"), c.Bool("dry-run")
	if c.IsSet("sql") {
		which.SQL = new(c.String("sql"))
	}
	request, err := json.Marshal(which)
	if err != nil {
		return err
	}
	reply, err := call[struct{ Redriven int64 }](a, http.MethodPost, groupRoute(c, a)+"/redrive", request)
	if err != nil {
		return err
	}
	verb := "redrove"
	if which.DryRun {
		verb = "would redrive"
	}
	_, err = fmt.Fprintln(c.App.Writer, verb, plural(reply.Redriven, "dead letter"))
	return err
}
