package main

import (
	"net/http"

	"github.com/urfave/cli/v2"
)

func probeCommand() *cli.Command {
	ask := func(path string) cli.ActionFunc {
		return withAPI(func(_ *cli.Context, a *api) error { return a.change(http.MethodGet, path, nil) })
	}
	return &cli.Command{
		Name:  "probe",
		Usage: "exit with 0 if a server is well, for containers that have no other tool",
		Subcommands: []*cli.Command{
			{Name: "live", Usage: "ask whether the process works", Flags: withTargetFlags(), Action: ask("/livez")},
			{Name: "ready", Usage: "ask whether a client that connects to it is served", Flags: withTargetFlags(), Action: ask("/readyz")},
		},
	}
}
