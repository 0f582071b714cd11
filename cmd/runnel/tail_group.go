package main

import (
	"cmp"
	"encoding/json"
	"fmt"

	amqp091 "github.com/rabbitmq/amqp091-go"
	"github.com/urfave/cli/v2"
)

// groupFilters are the arguments by which a member changes what its whole group gets.
var groupFilters = []string{"x-stream-filter", "x-stream-match-unfiltered", "x-stream-filter-tags", "x-stream-filter-sql"}

// groupChanges says, a line each, what joining with these arguments changes in a group.
func groupChanges(c *cli.Context, arguments amqp091.Table) ([]string, error) {
	given := settings{}
	for _, name := range groupFilters {
		if value, present := arguments[name]; present {
			text, err := json.Marshal(value)
			if err != nil {
				return nil, err
			}
			given[name] = text
		}
	}
	if len(given) == 0 {
		return nil, nil
	}
	group := c.String("group")
	var before groupFields
	err := withAPI(func(_ *cli.Context, a *api) (err error) {
		before, err = get[groupFields](a, route("streams", a.vhost, c.Args().First(), "groups", group))
		return err
	})(c)
	switch {
	case isNotFound(err):
		return nil, nil
	case err != nil: // tail needs only AMQP, and then cannot know what the group had
		return []string{fmt.Sprintf("the group %q now has %s, for all of its members", group, given)}, nil
	}
	var changes []string
	for _, name := range groupFilters {
		if from, to := before.Arguments.text(name), given.text(name); given[name] != nil && from != to {
			changes = append(changes, fmt.Sprintf("changed %s of the group %q from %s to %s, for all of its members", name, group, cmp.Or(from, "none"), to))
		}
	}
	return changes, nil
}
