package main

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	"github.com/urfave/cli/v2"
	"golang.org/x/sys/unix"
)

// openTerminal returns the two ends of a pseudo-terminal.
func openTerminal(t *testing.T) (user, program *os.File) {
	user, err := os.OpenFile("/dev/ptmx", os.O_RDWR, 0)
	if err != nil {
		t.Skip(err)
	}
	t.Cleanup(func() { user.Close() })
	must(t, unix.IoctlSetPointerInt(int(user.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(int(user.Fd()), unix.TIOCGPTN)
	must(t, err)
	program, err = os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	must(t, err)
	return user, program
}

// screen reads a terminal until the program's end is closed.
func screen(user io.Reader) string {
	text, _ := io.ReadAll(user) // a terminal ends with an error
	return strings.ReplaceAll(string(text), "\r\n", "\n")
}

// onTerminal returns all that a command shows, when the user types the answers to its prompts.
func (s shell) onTerminal(answers []string, arguments ...string) string {
	user, program := openTerminal(s.t)
	command := s.command(arguments...)
	command.Stdin, command.Stdout, command.Stderr = program, program, program
	must(s.t, command.Start())
	must(s.t, program.Close())
	var shown string
	reader := bufio.NewReader(user)
	for _, answer := range answers {
		prompt, err := reader.ReadString(':')
		must(s.t, err)
		shown += prompt
		_, err = io.WriteString(user, answer+"\n")
		must(s.t, err)
	}
	return shown + screen(reader)
}

func TestATerminalGetsNoEscapes(t *testing.T) {
	s := startServer(t)
	const hostile = "é\x1b]0;title\a\u009b\u202e\x7f\r\tend"
	const shown = `é\u001b]0;title\u0007\u009b\u202e\u007f\u000d` + "\tend"
	s.fill("room", hostile+"\n\xff\n")
	equal(t, s.onTerminal(nil, "tail", "room", "--until", "now"), shown+"\n"+`\xff`+"\n")
	contains(t, s.onTerminal(nil, "find", "room"), shown)
	contains(t, s.onTerminal(nil, "tail", hostile), `runnel: NOT_FOUND - no queue 'é\u001b]0;`)
	contains(t, s.onTerminal(nil, "backup", "-"), "not for a terminal")

	line := s.onTerminal(nil, "export", "room", "--limit", "1")
	equal(t, decode[foundMessage](t, line).Payload, hostile)
	equal(t, strings.ContainsAny(line, "\x1b\u009b\u202e\x7f"), false)
}

func TestPasswordsAreAskedForTwice(t *testing.T) {
	s := startServer(t)
	contains(t, s.onTerminal([]string{"secret", "secert"}, "user", "add", "ada"), "New password:", "Again:", "differ")
	s.onTerminal([]string{"secret", "secret"}, "user", "add", "ada", "--tags", "administrator")
	s.run("user", "list", "--url", s.url("ada:secret"))
}

func TestProgressIsDrawnOnATerminalAndCleared(t *testing.T) {
	user, program := openTerminal(t)
	bar := byteProgress(cli.NewContext(&cli.App{ErrWriter: program}, nil, nil), "verifying", unknownTotal)
	bar.drawnAt = bar.drawnAt.Add(-redrawInterval)
	bar.set(500, 2000)
	bar.clear()
	must(t, program.Close())
	drawn := screen(user)
	contains(t, drawn, "verifying", "25%")
	if frames := strings.Split(strings.TrimSuffix(drawn, "\r"), "\r"); strings.TrimSpace(frames[len(frames)-1]) != "" {
		t.Errorf("the bar was left on the screen: %q", drawn)
	}
}
