package main

import (
	"cmp"
	"net/http"

	"github.com/urfave/cli/v2"

	"github.com/runnel/runnel/stream"
	"github.com/runnel/runnel/stream/replica"
)

func clusterCommand() *cli.Command {
	return &cli.Command{
		Name:  "cluster",
		Usage: "show a cluster's nodes, move its lead, and remove or detach a node",
		Subcommands: []*cli.Command{
			{Name: "status", Usage: "list the nodes, with their roles and lag", Flags: withTargetFlags(jsonFlag()), Action: withAPI(showCluster)},
			{Name: "transfer", ArgsUsage: "NODE", Usage: "hand the lead to a node, which closes every client's connection", Flags: withTargetFlags(), Action: withAPI(transferLead)},
			{Name: "remove", ArgsUsage: "NODE", Usage: "remove a node from the cluster", Flags: withTargetFlags(), Action: withAPI(removeNode)},
			{
				Name: "detach", Usage: "make a stopped node's directory a single server's", Action: detachNode,
				Description: "For a cluster's last member, nothing is lost. Any other may lack the newest confirmed\n" +
					"messages, and needs --accept-loss; its streams then go on 2^40 offsets later.",
				Flags: []cli.Flag{dataDirFlag(), switchFlag("accept-loss", "detach a node although the cluster has other members")},
			},
		},
	}
}

type clusterFields struct {
	Leader string
	// Waiting is why the node that answered has no leader.
	Waiting string
	Nodes   []struct {
		Name, Role, Address, Version string
		LagBytes                     int64 `json:"lag_bytes"`
	}
}

func showCluster(c *cli.Context, a *api) error {
	status, err := get[answer[clusterFields]](a, route("cluster"))
	if err != nil {
		return err
	}
	if c.Bool("json") {
		return printJSON(c.App.Writer, status)
	}
	rows := [][]string{{"NAME", "ROLE", "LAG", "ADDRESS", "VERSION"}}
	for _, node := range status.fields.Nodes {
		rows = append(rows, []string{node.Name, node.Role, byteSize(node.LagBytes).String(), cmp.Or(node.Address, "-"), cmp.Or(node.Version, "-")})
	}
	if status.fields.Leader == "" {
		note(c, "%s knows of no leader: %s", a.base, status.fields.Waiting)
	}
	return printTable(c.App.Writer, rows)
}

func transferLead(c *cli.Context, a *api) error {
	return a.change(http.MethodPost, route("cluster", "leader"), map[string]any{"node": c.Args().First()})
}

func removeNode(c *cli.Context, a *api) error {
	return a.change(http.MethodDelete, route("cluster", "nodes", c.Args().First()), nil)
}

func detachNode(c *cli.Context) error {
	dir := c.String("data-dir")
	err := replica.Detach(stream.Options{Dir: dir}, c.Bool("accept-loss"))
	if err == nil {
		note(c, "%s is now a single server's: serve it without --node and --cluster", dir)
	}
	return err
}
