package main

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"
)

// knownTags are the ones that grant something. Refusing others catches "admin".
var knownTags = []string{"administrator", "monitoring", "policymaker", "management", "impersonator"}

func userCommand() *cli.Command {
	const passwordHelp = "Asks for the password on a terminal, or else reads it from the first line of standard input."
	return &cli.Command{
		Name:  "user",
		Usage: "manage users, their passwords and their permissions",
		Subcommands: []*cli.Command{
			{
				Name: "add", ArgsUsage: "NAME", Usage: "add a user, with no permissions", Description: passwordHelp, Action: withAPI(addUser),
				Flags: withTargetFlags(textsFlag("tags", "give the user `TAGS`, such as management")),
			},
			{Name: "list", Usage: "list the users", Flags: withTargetFlags(jsonFlag()), Action: withAPI(listUsers)},
			{Name: "password", ArgsUsage: "NAME", Usage: "change a user's password", Description: passwordHelp, Flags: withTargetFlags(), Action: withAPI(changePassword)},
			{
				Name: "tags", ArgsUsage: "NAME TAG...", Usage: "replace a user's tags", Flags: withTargetFlags(), Action: withAPI(changeTags),
				Description: "A tag is " + strings.Join(knownTags, ", ") + ", or none.",
			},
			{
				Name: "permissions", ArgsUsage: "NAME", Usage: "show a user's permissions, or change those in one vhost", Action: withAPI(permissions),
				Description: "A pattern is a regular expression for the names of streams, queues and exchanges; an empty\none allows nothing. Those that are not given stay as they are.",
				Flags: withTargetFlags(
					&cli.StringFlag{Name: "configure", Usage: "allow declaring and deleting what matches `PATTERN`"},
					&cli.StringFlag{Name: "write", Usage: "allow publishing to the exchanges that match `PATTERN`; amq.default reaches every stream and queue by name"},
					&cli.StringFlag{Name: "read", Usage: "allow consuming what matches `PATTERN`"},
					switchFlag("all", "allow everything, but for the patterns given"),
					switchFlag("clear", "take away all access to the vhost"),
					jsonFlag(),
				),
			},
			{Name: "delete", ArgsUsage: "NAME", Usage: "delete a user, and close their connections", Flags: withTargetFlags(), Action: withAPI(deleteUser)},
		},
	}
}

type userFields struct {
	Name string
	Tags []string
}

// parseTags takes tags as separate words or between commas.
func parseTags(words []string) ([]string, error) {
	tags := []string{}
	for tag := range strings.FieldsSeq(strings.ToLower(strings.ReplaceAll(strings.Join(words, " "), ",", " "))) {
		if slices.Contains(knownTags, tag) {
			tags = append(tags, tag)
		} else if tag != "none" {
			return nil, fmt.Errorf("unknown tag %q: use %s, or none", tag, strings.Join(knownTags, ", "))
		}
	}
	return tags, nil
}

func addUser(c *cli.Context, a *api) error {
	name := c.Args().First()
	tags, err := parseTags(textsOf(c, "tags"))
	if err != nil {
		return err
	}
	// The route that adds a user would as readily overwrite one.
	if _, err := get[userFields](a, route("users", name)); err == nil {
		return fmt.Errorf("the user %q exists: change it with `runnel user password` or `runnel user tags`", name)
	} else if !isNotFound(err) {
		return err
	}
	return putUser(c, a, userFields{Name: name, Tags: tags})
}

func changePassword(c *cli.Context, a *api) error {
	user, err := get[userFields](a, route("users", c.Args().First()))
	if err != nil {
		return err
	}
	return putUser(c, a, user)
}

func putUser(c *cli.Context, a *api, user userFields) error {
	password, err := readPassword(c)
	if err != nil {
		return err
	}
	return a.change(http.MethodPut, route("users", user.Name), map[string]any{"password": password, "tags": user.Tags})
}

func changeTags(c *cli.Context, a *api) error {
	tags, err := parseTags(c.Args().Tail())
	if err != nil {
		return err
	}
	path := route("users", c.Args().First())
	if _, err := get[userFields](a, path); err != nil {
		return err
	}
	return a.change(http.MethodPut, path, map[string]any{"tags": tags})
}

func listUsers(c *cli.Context, a *api) error {
	users, err := get[[]answer[userFields]](a, route("users"))
	if err != nil {
		return err
	}
	return printList(c, users, []string{"NAME", "TAGS"}, func(u userFields) []string {
		return []string{u.Name, cmp.Or(strings.Join(u.Tags, ", "), "-")}
	})
}

func deleteUser(c *cli.Context, a *api) error {
	return a.change(http.MethodDelete, route("users", c.Args().First()), nil)
}

type permissionFields struct{ VHost, Configure, Write, Read string }

func permissions(c *cli.Context, a *api) error {
	name := c.Args().First()
	path := route("permissions", a.vhost, name)
	switch granting := c.Bool("all") || slices.ContainsFunc([]string{"configure", "write", "read"}, c.IsSet); {
	case granting && c.Bool("clear"):
		return errors.New("--clear takes every permission away, so it cannot go with one that is granted")
	case granting:
		return grant(c, a, path)
	case c.Bool("clear"):
		return a.change(http.MethodDelete, path, nil)
	}
	granted, err := get[[]answer[permissionFields]](a, route("users", name, "permissions"))
	if err != nil {
		return err
	}
	return printList(c, granted, []string{"VHOST", "CONFIGURE", "WRITE", "READ"}, func(p permissionFields) []string {
		return []string{p.VHost, cmp.Or(p.Configure, "-"), cmp.Or(p.Write, "-"), cmp.Or(p.Read, "-")}
	})
}

func grant(c *cli.Context, a *api, path string) error {
	current, err := get[permissionFields](a, path)
	if err != nil && !isNotFound(err) {
		return err
	}
	patterns := map[string]any{"configure": current.Configure, "write": current.Write, "read": current.Read}
	for kind := range patterns {
		if c.IsSet(kind) {
			patterns[kind] = c.String(kind)
		} else if c.Bool("all") {
			patterns[kind] = ".*"
		}
	}
	return a.change(http.MethodPut, path, patterns)
}
