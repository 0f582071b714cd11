package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"
)

func definitionsCommand() *cli.Command {
	return &cli.Command{
		Name:  "definitions",
		Usage: "export and import users, vhosts, streams and routes, in RabbitMQ's format",
		Subcommands: []*cli.Command{
			{Name: "export", ArgsUsage: "[FILE]", Usage: "write every definition to FILE, or to standard output", Flags: definitionsFlags(), Action: withAPI(exportDefinitions)},
			{Name: "import", ArgsUsage: "[FILE]", Usage: "apply FILE, or standard input, whole or not at all", Flags: definitionsFlags(jsonFlag()), Action: withAPI(importDefinitions)},
		},
	}
}

// definitionsFlags has a --vhost with no variable, since one that was set for
// other commands would silently change what a file means.
func definitionsFlags(flags ...cli.Flag) []cli.Flag {
	flags = slices.DeleteFunc(withTargetFlags(flags...), func(flag cli.Flag) bool { return flag.Names()[0] == "vhost" })
	return append(flags, &cli.StringFlag{Name: "vhost", Usage: "only the policies, queues, exchanges and bindings of this `VHOST`"})
}

// definitionsRoute narrows to one vhost only when asked: every URL implies one.
func definitionsRoute(c *cli.Context) string {
	if vhost := c.String("vhost"); vhost != "" {
		return route("definitions", vhost)
	}
	return route("definitions")
}

type exportFields struct {
	UsersNeedingNewPassword []string `json:"users_needing_new_password"`
}

func exportDefinitions(c *cli.Context, a *api) error {
	definitions, err := get[answer[exportFields]](a, definitionsRoute(c))
	if err != nil {
		return err
	}
	if err := writeFile(c, c.Args().First(), func(w io.Writer) error { return printJSON(w, definitions) }); err != nil {
		return err
	}
	if users := definitions.fields.UsersNeedingNewPassword; len(users) > 0 {
		note(c, "RabbitMQ cannot check bcrypt hashes, so there these users would need new passwords: %s", strings.Join(users, ", "))
	}
	return nil
}

func importDefinitions(c *cli.Context, a *api) error {
	in, err := openInput(c.Args().First())
	if err != nil {
		return err
	}
	defer in.close()
	text, err := unlessCancelled(c.Context, func() ([]byte, error) { return io.ReadAll(decodeText(in)) })
	if err != nil {
		return err
	}
	if syntax, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(text, new(json.RawMessage))); ok {
		return fmt.Errorf("line %d: it is not JSON: %w", 1+bytes.Count(text[:max(0, syntax.Offset-1)], []byte("\n")), syntax)
	}
	result, err := call[answer[struct{ Ignored []string }]](a, http.MethodPost, definitionsRoute(c), text)
	if err != nil {
		return err
	}
	if c.Bool("json") {
		return printJSON(c.App.Writer, result)
	}
	for _, ignored := range result.fields.Ignored {
		note(c, "ignored: %s", ignored)
	}
	return nil
}
