package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"
)

const (
	// asRunnel, in the environment, makes the test binary the real program.
	asRunnel = "TEST_AS_RUNNEL=1"
	// patience bounds the life of a process, so that a hang fails its test.
	patience = 3 * time.Minute
)

func TestMain(m *testing.M) {
	if slices.Contains(os.Environ(), asRunnel) {
		main()
		return
	}
	os.Exit(m.Run())
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[Value comparable](t *testing.T, got, want Value) {
	t.Helper()
	if got != want {
		t.Errorf("got:\n%v\nwant:\n%v", got, want)
	}
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is not in:\n%s", part, text)
		}
	}
}

func decode[Value any](t *testing.T, text string) (value Value) {
	t.Helper()
	must(t, json.Unmarshal([]byte(text), &value))
	return value
}

// shell runs the program in a directory of its own. Its methods return changed copies.
type shell struct {
	t           *testing.T
	binary, dir string
	environment []string
	input       string
}

func newShell(t *testing.T) shell {
	binary, err := os.Executable()
	must(t, err)
	inherited := slices.DeleteFunc(os.Environ(), func(entry string) bool { return strings.HasPrefix(entry, "RUNNEL_") })
	// No command may fall back on a standard port, where a real server could be.
	return shell{t: t, binary: binary, dir: t.TempDir(), environment: inherited}.with(asRunnel, "GORACE=atexit_sleep_ms=0", "TZ=UTC",
		"RUNNEL_AMQP_ADDR=127.0.0.1:0", "RUNNEL_HTTP_ADDR=127.0.0.1:0", "RUNNEL_URL=amqp://127.0.0.1:0", "RUNNEL_DISK_FREE_LIMIT=0")
}

func (s shell) with(variables ...string) shell {
	s.environment = slices.Concat(s.environment, variables)
	return s
}

func (s shell) typing(input string) shell {
	s.input = input
	return s
}

func (s shell) path(name string) string { return filepath.Join(s.dir, name) }

func (s shell) write(name, text string) { must(s.t, os.WriteFile(s.path(name), []byte(text), 0o600)) }

func (s shell) read(name string) string {
	text, err := os.ReadFile(s.path(name))
	must(s.t, err)
	return string(text)
}

// files lists the shell's directory.
func (s shell) files() string {
	entries, err := os.ReadDir(s.dir)
	must(s.t, err)
	var names []string
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return strings.Join(names, " ")
}

func (s shell) command(arguments ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	command := exec.CommandContext(ctx, s.binary, arguments...)
	command.Dir, command.Env, command.Stdin = s.dir, s.environment, strings.NewReader(s.input)
	s.t.Cleanup(func() {
		cancel()
		_ = command.Wait() // most have been waited for already
	})
	return command
}

// try returns what a command printed, and its exit code.
func (s shell) try(arguments ...string) (stdout, stderr string, code int) {
	s.t.Helper()
	var out, errs bytes.Buffer
	command := s.command(arguments...)
	command.Stdout, command.Stderr = &out, &errs
	if err := command.Run(); !errors.As(err, new(*exec.ExitError)) {
		must(s.t, err)
	}
	return out.String(), errs.String(), command.ProcessState.ExitCode()
}

// run returns the output of a command that must succeed.
func (s shell) run(arguments ...string) string {
	s.t.Helper()
	stdout, stderr, code := s.try(arguments...)
	if code != 0 {
		s.t.Fatalf("%q exited with %d: %s", arguments, code, stderr)
	}
	return stdout
}

// refuses checks that a command exits with 1, and prints only one line, which it returns.
func (s shell) refuses(want string, arguments ...string) string {
	s.t.Helper()
	stdout, stderr, code := s.try(arguments...)
	if code != 1 || stdout != "" || strings.Count(stderr, "\n") != 1 || !strings.HasPrefix(stderr, "runnel: ") || !strings.Contains(stderr, want) {
		s.t.Errorf("%q exited with %d and printed %q and %q; want one line with %q", arguments, code, stdout, stderr, want)
	}
	return stderr
}

// process is a command that is still running.
type process struct {
	t *testing.T
	*exec.Cmd
	stdin  io.WriteCloser
	stdout io.ReadCloser
	lines  *bufio.Scanner
	stderr bytes.Buffer
}

func (s shell) start(arguments ...string) *process {
	p := &process{t: s.t, Cmd: s.command(arguments...)}
	var err error
	p.Stdin, p.Stderr = nil, &p.stderr
	p.stdin, err = p.StdinPipe()
	must(s.t, err)
	p.stdout, err = p.StdoutPipe()
	must(s.t, err)
	p.lines = bufio.NewScanner(p.stdout)
	must(s.t, p.Start())
	return p
}

func (p *process) expect(lines ...string) {
	p.t.Helper()
	for _, want := range lines {
		if !p.lines.Scan() || p.lines.Text() != want {
			p.t.Fatalf("read %q, not %q", p.lines.Text(), want)
		}
	}
}

// exits waits for the process, and returns its standard error.
func (p *process) exits(code int) string {
	p.t.Helper()
	_ = p.Wait()
	if p.ProcessState.ExitCode() != code {
		p.t.Errorf("%q ended with %s, not %d: %s", p.Args[1:], p.ProcessState, code, &p.stderr)
	}
	return p.stderr.String()
}

// testServer is a `runnel serve` on free ports, with a shell whose commands reach it.
type testServer struct {
	shell
	process *exec.Cmd
	logs    chan map[string]any
	// addresses are by scheme.
	addresses map[string]string
}

func startServer(t *testing.T, arguments ...string) *testServer {
	t.Parallel()
	return newShell(t).serve(arguments...)
}

func (s shell) serve(arguments ...string) *testServer {
	s.t.Helper()
	server := &testServer{logs: make(chan map[string]any, 10_000), addresses: map[string]string{}}
	server.process = s.command(append([]string{"serve", "--log-format", "json"}, arguments...)...)
	stderr, err := server.process.StderrPipe()
	must(s.t, err)
	must(s.t, server.process.Start())
	go func() {
		defer close(server.logs)
		for lines := bufio.NewScanner(stderr); lines.Scan(); {
			var entry map[string]any
			s.t.Log(lines.Text())
			if json.Unmarshal(lines.Bytes(), &entry) == nil {
				server.logs <- entry
			}
		}
	}()
	server.shell = s
	s.t.Cleanup(func() { server.stop(syscall.SIGTERM) })

	for name, value := range server.awaitLog("serving") {
		server.addresses[name], _ = value.(string)
	}
	server.shell = s.with("RUNNEL_URL="+server.url("guest:guest"), "RUNNEL_HTTP_URL=http://"+server.addresses["http"])
	return server
}

func (s *testServer) url(login string) string { return "amqp://" + login + "@" + s.addresses["amqp"] }

func (s *testServer) awaitLog(message string) map[string]any {
	s.t.Helper()
	for entry := range s.logs {
		if entry["msg"] == message {
			return entry
		}
	}
	s.t.Fatalf("the server ended without logging %q", message)
	return nil
}

// stop requires a clean exit, which shows too that the race detector found nothing.
func (s *testServer) stop(signal syscall.Signal) {
	s.t.Helper()
	if s.process.ProcessState != nil {
		return
	}
	_ = s.process.Process.Signal(signal)
	for range s.logs {
	}
	if err := s.process.Wait(); err != nil {
		s.t.Errorf("the server ended with: %v", err)
	}
}

func (s *testServer) kill() {
	must(s.t, s.process.Process.Kill())
	for range s.logs {
	}
	_ = s.process.Wait() // it was killed
}

// fill makes a stream with a message for each line.
func (s shell) fill(name, lines string) {
	s.t.Helper()
	s.run("stream", "create", name)
	s.typing(lines).run("publish", name)
}

func (s shell) bodies(name string) string {
	s.t.Helper()
	return s.run("tail", name, "--until", "now")
}

func (s *testServer) channel() *amqp091.Channel {
	s.t.Helper()
	connection, err := amqp091.Dial(s.url("guest:guest"))
	must(s.t, err)
	s.t.Cleanup(func() { _ = connection.Close() })
	channel, err := connection.Channel()
	must(s.t, err)
	return channel
}

// numbers gives a line for each number from first up to end.
func numbers(first, end int) string {
	var lines []byte
	for number := first; number < end; number++ {
		lines = fmt.Appendln(lines, number)
	}
	return string(lines)
}
