package main

import (
	"cmp"
	"fmt"
	"io"
	"strings"

	"github.com/urfave/cli/v2"
)

// completionScripts ask `runnel candidates` what can come next, and offer files
// if it names nothing. Package cli's own way adds a flag to the half-typed line
// and runs it, which carries the command out if that line ends in "--".
var completionScripts = map[string]string{
	"bash": `_runnel() {
  local word=${COMP_WORDS[COMP_CWORD]}
  COMPREPLY=($(compgen -W "$("${COMP_WORDS[0]}" candidates "${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null)" -- "$word"))
}
complete -o default -F _runnel runnel
`,
	"zsh": `#compdef runnel
_runnel() {
  compadd -- $("${words[1]}" candidates "${(@)words[2,CURRENT]}" 2>/dev/null) || _files
}
compdef _runnel runnel
`,
	"fish": `complete -c runnel -a '(runnel candidates (commandline -opc)[2..-1] (commandline -ct | string collect -a) 2>/dev/null)'
`,
}

func completionCommand() *cli.Command {
	return &cli.Command{
		Name:        "completion",
		Usage:       "print a completion script for bash, zsh or fish",
		ArgsUsage:   "SHELL",
		Description: "In ~/.bashrc or ~/.zshrc: eval \"$(runnel completion bash)\", or zsh.\nIn config.fish: runnel completion fish | source",
		Action: func(c *cli.Context) error {
			script, known := completionScripts[c.Args().First()]
			if !known {
				return fmt.Errorf("no completion for %q: use bash, zsh or fish", c.Args().First())
			}
			_, err := io.WriteString(c.App.Writer, script)
			return err
		},
	}
}

// candidatesCommand takes the words of a line, the last of which is being typed.
func candidatesCommand() *cli.Command {
	return &cli.Command{
		Name: "candidates", Hidden: true, HideHelp: true, SkipFlagParsing: true,
		Action: func(c *cli.Context) error {
			words := c.Args().Slice()
			if len(words) == 0 {
				return nil
			}
			command := &cli.Command{Subcommands: c.App.Commands}
			for _, word := range words[:len(words)-1] {
				command = cmp.Or(command.Command(word), command)
			}
			candidates := commandNames(command)
			if strings.HasPrefix(words[len(words)-1], "-") {
				candidates = []string{"--help"}
				for _, flag := range command.Flags {
					candidates = append(candidates, "--"+flag.Names()[0])
				}
			}
			out := newOutput(c.App.Writer)
			for _, candidate := range candidates {
				out.line([]byte(candidate))
			}
			return out.finish()
		},
	}
}
