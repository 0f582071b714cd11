package main

import (
	"cmp"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"
)

// flagsFirst rewrites a command line as commands, then flags, then names: the
// only order that package cli reads. After "--", every word is a name.
func flagsFirst(app *cli.App, words []string) []string {
	path, flags, names := slices.Clone(words[:1]), []string{}, []string{}
	command := &cli.Command{Subcommands: app.Commands}
	for rest := words[1:]; len(rest) > 0; rest = rest[1:] {
		switch word := rest[0]; {
		case command.SkipFlagParsing:
			return words
		case word == "--":
			names, rest = append(names, rest[1:]...), rest[len(rest)-1:]
		case word == "-1" && len(names) > 0: // It is the offset of a cursor that has read nothing.
			names = append(names, word)
		case isFlag(word):
			flags = append(flags, word)
			if !takesValue(app.Commands, word) {
				continue
			}
			if len(rest) == 1 {
				return slices.Concat(path, flags) // for cli to report the missing value
			}
			flags, rest = append(flags, rest[1]), rest[1:]
		case word == "help" && len(command.Subcommands) > 0:
			flags = append(flags, "--help")
		case len(names) == 0 && command.Command(word) != nil:
			path, command = append(path, word), command.Command(word)
		default:
			names = append(names, word)
		}
	}
	switch {
	case len(names) == 0:
		return slices.Concat(path, flags)
	case len(command.Subcommands) > 0:
		return slices.Concat(path, names) // a mistyped command, whose flags would hide the mistake
	case slices.Contains(flags, "--help") || slices.Contains(flags, "-h"):
		return slices.Concat(path, flags)
	}
	return slices.Concat(path, flags, []string{"--"}, names)
}

func isFlag(word string) bool { return len(word) > 1 && word[0] == '-' }

// takesValue looks in every command, as a flag may come before its own.
func takesValue(commands []*cli.Command, word string) bool {
	for command := range allCommands(commands) {
		for _, flag := range command.Flags {
			if slices.Contains(flag.Names(), strings.TrimLeft(word, "-")) {
				_, isSwitch := flag.(*cli.BoolFlag)
				return !isSwitch
			}
		}
	}
	return false
}

func allCommands(commands []*cli.Command) iter.Seq[*cli.Command] {
	return func(yield func(*cli.Command) bool) {
		for rest := slices.Clone(commands); len(rest) > 0 && yield(rest[0]); {
			rest = append(rest[1:], rest[0].Subcommands...)
		}
	}
}

// checkUsage makes each command answer a mistake with one line, instead of its help.
func checkUsage(commands []*cli.Command) {
	for command := range allCommands(commands) {
		command.OnUsageError, command.HideHelpCommand = explainUsageError, true
		if len(command.Subcommands) > 0 {
			command.Action = refuseUnknownCommand
		} else if !command.SkipFlagParsing {
			command.Before = func(c *cli.Context) error { return cmp.Or(checkNames(c), refuseEmptyFlags(c)) }
		}
	}
}

// checkNames holds a command to its ArgsUsage, in which [NAME] is optional and NAME... repeats.
func checkNames(c *cli.Context) error {
	wanted, given := strings.Fields(c.Command.ArgsUsage), c.Args().Slice()
	usage := strings.TrimSpace(c.Command.HelpName + " [options] " + c.Command.ArgsUsage)
	for index, name := range wanted {
		if index >= len(given) && !strings.HasPrefix(name, "[") || index < len(given) && given[index] == "" {
			return fmt.Errorf("%s is missing: use %s", strings.Trim(name, "[.]"), usage)
		}
	}
	if len(given) > len(wanted) && !strings.HasSuffix(c.Command.ArgsUsage, "...") {
		return fmt.Errorf("unexpected argument %q: use %s", given[len(wanted)], usage)
	}
	return nil
}

func refuseUnknownCommand(c *cli.Context) error {
	if !c.Args().Present() {
		if c.Command.Name == c.App.Name {
			return cli.ShowAppHelp(c)
		}
		return cli.ShowSubcommandHelp(c)
	}
	return fmt.Errorf("unknown command %q: use one of %s", c.Args().First(), strings.Join(commandNames(c.Command), ", "))
}

func commandNames(parent *cli.Command) (names []string) {
	for _, command := range parent.VisibleCommands() {
		names = append(names, command.Name)
	}
	return names
}

// flagSpelling mends the errors of package flag, which give every flag one dash.
var flagSpelling = strings.NewReplacer("flag provided but not defined: -", "unknown flag --", "for flag -", "for --", "flag needs an argument: -", "a value must follow --")

func explainUsageError(c *cli.Context, err error, _ bool) error {
	return fmt.Errorf("%s (see %s --help)", flagSpelling.Replace(err.Error()), c.Command.HelpName)
}
