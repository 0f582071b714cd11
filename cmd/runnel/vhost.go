package main

import (
	"net/http"

	"github.com/urfave/cli/v2"
)

func vhostCommand() *cli.Command {
	return &cli.Command{
		Name:  "vhost",
		Usage: "add, list and delete vhosts",
		Subcommands: []*cli.Command{
			{
				Name: "add", ArgsUsage: "NAME", Usage: "add a vhost, unless it exists", Action: withAPI(addVHost),
				Flags: withTargetFlags(&cli.StringFlag{Name: "description", Usage: "describe it with `TEXT`"}),
			},
			{Name: "list", Usage: "list the vhosts", Flags: withTargetFlags(jsonFlag()), Action: withAPI(listVHosts)},
			{Name: "delete", ArgsUsage: "NAME", Usage: "delete a vhost, with all its streams and queues", Flags: withTargetFlags(), Action: withAPI(deleteVHost)},
		},
	}
}

type vhostFields struct{ Name, Description string }

func addVHost(c *cli.Context, a *api) error {
	fields := map[string]any{}
	if c.IsSet("description") {
		fields["description"] = c.String("description")
	}
	return a.change(http.MethodPut, route("vhosts", c.Args().First()), fields)
}

func listVHosts(c *cli.Context, a *api) error {
	vhosts, err := get[[]answer[vhostFields]](a, route("vhosts"))
	if err != nil {
		return err
	}
	return printList(c, vhosts, []string{"NAME", "DESCRIPTION"}, func(v vhostFields) []string { return []string{v.Name, v.Description} })
}

func deleteVHost(c *cli.Context, a *api) error {
	return a.change(http.MethodDelete, route("vhosts", c.Args().First()), nil)
}
