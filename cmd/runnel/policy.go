package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"github.com/urfave/cli/v2"
)

func policyCommand() *cli.Command {
	return &cli.Command{
		Name:  "policy",
		Usage: "list, set and delete policies, which give settings to all that a pattern matches",
		Subcommands: []*cli.Command{
			{Name: "list", Usage: "list the policies of a vhost, by falling priority", Flags: withTargetFlags(jsonFlag()), Action: withAPI(listPolicies)},
			{
				Name: "set", ArgsUsage: "NAME PATTERN SETTING...", Action: withAPI(setPolicy),
				Usage: "add a policy, or replace the one of that name",
				Description: "PATTERN is a regular expression that may match anywhere in a name. A SETTING is KEY=VALUE,\n" +
					"such as max-age=30D or max-length-bytes=2GiB, or a JSON object as rabbitmqctl takes it.",
				Flags: withTargetFlags(
					&cli.StringFlag{Name: "apply-to", Value: "all", Usage: "the `KIND` to match: all, queues, classic_queues, quorum_queues, streams or exchanges"},
					&cli.StringFlag{Name: "priority", Value: "0", Usage: "of the policies that match a name, only that of the highest `NUMBER` applies"},
					switchFlag("strict", "pass over a queue whose type lacks one of the keys, as RabbitMQ does; --strict=false undoes that"),
				),
			},
			{Name: "delete", ArgsUsage: "NAME", Usage: "delete a policy", Flags: withTargetFlags(), Action: withAPI(deletePolicy)},
		},
	}
}

type policyFields struct {
	Name, Pattern string
	ApplyTo       string `json:"apply-to"`
	Priority      int64
	Strict        bool
	Definition    settings
}

func listPolicies(c *cli.Context, a *api) error {
	policies, err := get[[]answer[policyFields]](a, route("policies", a.vhost))
	if err != nil {
		return err
	}
	return printList(c, policies, []string{"NAME", "PATTERN", "APPLIES TO", "PRIORITY", "STRICT", "DEFINITION"}, func(p policyFields) []string {
		return []string{p.Name, p.Pattern, p.ApplyTo, strconv.FormatInt(p.Priority, 10), strconv.FormatBool(p.Strict), p.Definition.String()}
	})
}

func setPolicy(c *cli.Context, a *api) error {
	priority, err := strconv.ParseInt(strings.TrimSpace(c.String("priority")), 10, 64)
	if err != nil {
		return fmt.Errorf("invalid value %q for --priority: use a whole number", c.String("priority"))
	}
	definition := settings{}
	for _, text := range c.Args().Slice()[2:] {
		if err := addPolicySetting(definition, text); err != nil {
			return fmt.Errorf("invalid setting %q: %w", text, err)
		}
	}
	fields := map[string]any{"pattern": c.Args().Get(1), "apply-to": c.String("apply-to"), "priority": priority, "definition": definition}
	if c.IsSet("strict") {
		fields["strict"] = c.Bool("strict")
	}
	return a.change(http.MethodPut, route("policies", a.vhost, c.Args().First()), fields)
}

func addPolicySetting(definition settings, text string) error {
	if strings.HasPrefix(strings.TrimSpace(text), "{") {
		return json.Unmarshal([]byte(text), &definition)
	}
	key, valueText, found := strings.Cut(text, "=")
	if !found {
		return errors.New("use KEY=VALUE, such as max-age=30D")
	}
	key = strings.TrimSpace(key)
	value, err := policyValue(key, valueText)
	if err != nil {
		return err
	}
	definition[key], err = json.Marshal(value)
	return err
}

// policyValue makes a number of what is one, since RabbitMQ takes no text in its place. A name may be all digits.
func policyValue(key, text string) (any, error) {
	if strings.HasSuffix(key, "-bytes") {
		return parseSize(text)
	}
	number, err := strconv.ParseInt(strings.TrimSpace(text), 10, 64)
	isName := strings.HasSuffix(key, "-exchange") || strings.HasSuffix(key, "-routing-key")
	if err == nil && !isName {
		return number, nil
	}
	return text, nil
}

func deletePolicy(c *cli.Context, a *api) error {
	return a.change(http.MethodDelete, route("policies", a.vhost, c.Args().First()), nil)
}
