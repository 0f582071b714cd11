package main

import (
	"os/exec"
	"strings"
	"testing"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"
	"github.com/urfave/cli/v2"
)

func TestFlagsFirst(t *testing.T) {
	for typed, want := range map[string]string{
		"tail room --last 2 --json":             "tail --last 2 --json -- room",
		"tail --json room --from=first":         "tail --json --from=first -- room",
		"--url U stream --json show tail":       "stream show --url U --json -- tail",
		"tail room --from -5":                   "tail --from -5 -- room",
		"tail --filter -- room":                 "tail --filter -- -- room",
		"tail --json -- --odd":                  "tail --json -- --odd",
		"export room - --last 1":                "export --last 1 -- room -",
		"group reset help list --to first":      "group reset --to first -- help list",
		"help stream create":                    "stream create --help",
		"stream delete room -h":                 "stream delete -h",
		"tail room --last":                      "tail --last",
		"candidates stream delete room --":      "candidates stream delete room --",
		"user permissions ada --all --read ^a$": "user permissions --all --read ^a$ -- ada",
	} {
		equal(t, strings.Join(flagsFirst(newApp(), strings.Fields("runnel "+typed))[1:], " "), want)
	}
}

// flagsFirst tells by a flag's name alone whether a value follows it.
func TestFlagsOfOneNameAreOfOneKind(t *testing.T) {
	commands := newApp().Commands
	for command := range allCommands(commands) {
		for _, flag := range command.Flags {
			if name := flag.Names()[0]; takesValue(commands, name) != flag.(cli.DocGenerationFlag).TakesValue() {
				t.Errorf("--%s of %s differs from another command's", name, command.Name)
			}
		}
	}
}

func TestMistakesGetOneLine(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	s.refuses(`unknown command "strem"`, "strem", "list", "--json")
	s.refuses("create, list, show, update, delete", "stream", "remove", "room")
	s.refuses("unknown flag --form (see runnel tail --help)", "tail", "room", "--form", "first")
	s.refuses("unknown flag --form", "tail", "room", "--form", "first", "--help") // which the manual's test relies on
	s.refuses("a value must follow --last", "tail", "room", "--last")
	s.refuses("above 0", "tail", "room", "--limit", "0")
	s.refuses("give one", "tail", "room", "--last", "1", "--from", "first")
	s.refuses("GROUP is missing", "group", "show", "room")
	s.refuses("NAME is missing", "stream", "delete", "")
	s.refuses(`unexpected argument "two"`, "stream", "delete", "one", "two")
	s.refuses("NAME=TEXT", "publish", "room", "--header", "colour")
	s.refuses("--delay", "publish", "room", "--delay", "5")
	s.refuses(`--delay: "1H30M" is not an interval`, "publish", "room", "--delay", "1H30M")
	s.refuses("cannot reach 127.0.0.1:0", "tail", "room")
	s.refuses("--http-url", "stream", "list")
	for _, url := range []string{"amqp://ada:se/cret@127.0.0.1:0", "amqp://ada:se%cret@127.0.0.1:0", "http://ada:secret@127.0.0.1:0"} {
		if line := s.refuses("--url must be", "tail", "room", "--url", url); strings.Contains(line, "cret") {
			t.Errorf("the password is in %q", line)
		}
	}
}

func TestHelpAndVersion(t *testing.T) {
	t.Parallel()
	s := newShell(t).with("RUNNEL_URL=amqp://ada:secret@127.0.0.1:0")
	contains(t, s.run(), "serve", "bench")
	contains(t, s.run("help", "group"), "reset")
	contains(t, s.run("version"), "runnel ", "format 2")
	equal(t, decode[versionReport](t, s.run("version", "--json")).Format, 2)
	help := s.run("tail", "room", "--help")
	contains(t, help, "--until PLACE")
	if strings.Contains(help, "secret") {
		t.Errorf("the password is in:\n%s", help)
	}
}

func TestBashCompletion(t *testing.T) {
	t.Parallel()
	bash, err := exec.LookPath("bash")
	if err != nil {
		t.Skip(err)
	}
	s := newShell(t)
	script, program := s.run("completion", "bash"), s.binary
	s.binary = bash
	for typed, want := range map[string]string{
		"st": "stream", "group d": "delete", "stream ''": "create list show update delete", "tail room --l": "--last --limit",
		"restore ''": "", "restore backup.tar --": "--help --data-dir",
	} {
		equal(t, s.run("-c", script+`COMP_WORDS=("$0" `+typed+`); COMP_CWORD=$((${#COMP_WORDS[@]}-1)); _runnel; echo "${COMPREPLY[*]}"`, program), want+"\n")
	}
}

func TestSizes(t *testing.T) {
	for text, want := range map[string]byteSize{
		"0": 0, "4096": 4096, "500MB": 500e6, "2GiB": 2 << 30, "10 gb": 10e9, " 1.5 KiB ": 1536, "1,000,000": 1e6, "64k": 64e3,
		"": -1, "-1": -1, "1,5GB": -1, "1.5": -1, "GB": -1, "10 parsecs": -1, "9EiB": -1,
	} {
		size := byteSize(-1)
		if err := size.Set(text); size != want || (err != nil) != (want == -1) {
			t.Errorf("%q gave %d, %v", text, size, err)
		}
	}
}

func TestPositions(t *testing.T) {
	local := time.Date(2026, 3, 1, 9, 30, 0, 0, time.Local).Format(time.RFC3339)
	for text, want := range map[string]any{
		"010": int64(10), "first": "first", "7D": "7D", "2026-03-01 09:30": local, "2026-03-01t09:30:00.25+08:00": "2026-03-01T09:30:00.25+08:00",
	} {
		equal(t, position(text), want)
	}
}

func TestTheHTTPAddressFollowsAStandardURL(t *testing.T) {
	for amqpURL, want := range map[string]string{"amqp://broker.test": "http://broker.test:15672", "amqps://[::1]": "https://[::1]:15671"} {
		uri, err := amqp091.ParseURI(amqpURL)
		must(t, err)
		inferred, err := target{nodes: []targetNode{{uri: uri}}}.httpURLs("")
		must(t, err)
		equal(t, inferred[0].String(), want)
	}
}
