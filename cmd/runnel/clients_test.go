//go:build clients && unix

package main

import (
	"bufio"
	"context"
	"crypto/rand"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/runnel/runnel/cmd/internal/porttest"
)

const (
	clientsDirectory = "../../testdata/clients"
	// The python3 on PATH may be one that does not see Debian's packages.
	debianPython  = "/usr/bin/python3"
	javaClient    = "/usr/share/java/amqp-client.jar"
	javaClassPath = javaClient + ":/usr/share/java/slf4j-api.jar:/usr/share/java/slf4j-simple.jar"

	// restartLine is what a program prints when it wants the server restarted.
	restartLine = "ready for the restart"
)

// clientProgram is one of the programs in testdata/clients. Each checks what
// it receives, and prints "ok" when it has reached its end.
type clientProgram struct {
	name        string
	probe       []string // succeeds if the client is installed
	command     []string
	restarts    bool // takes --restart, and then prints restartLine
	needsStream bool // cannot declare a stream, so takes the name of one
	streams     bool // speaks the stream protocol too, at STREAM_URL
}

var clientPrograms = []clientProgram{
	{
		name:     "java",
		probe:    []string{"javap", "-cp", javaClient, "com.rabbitmq.client.Channel"},
		command:  []string{"java", "-cp", javaClassPath, "ChatRoom.java"},
		restarts: true,
	},
	{
		name:    "pika",
		probe:   []string{debianPython, "-c", "import pika"},
		command: []string{debianPython, "pika_orders.py"},
	},
	{
		name:    "aio-pika",
		probe:   []string{debianPython, "-c", "import aio_pika"},
		command: []string{debianPython, "aio_pika_orders.py"},
	},
	{
		name:    "celery",
		probe:   []string{debianPython, "-c", "import celery"},
		command: []string{debianPython, "celery_task.py"},
	},
	{
		name:    "amqplib",
		probe:   []string{"node", "-e", "require('amqplib')"},
		command: []string{"node", "amqplib_orders.js"},
	},
	{
		name:    "amqplib-close",
		probe:   []string{"node", "-e", "require('amqplib')"},
		command: []string{"node", "amqplib_close.js"},
	},
	{
		name:    "stream-js",
		probe:   []string{"node", "-e", "require('amqplib'); require('rabbitmq-stream-js-client')"},
		command: []string{"node", "stream_orders.js"},
		streams: true,
	},
	{
		name:    "stream-go",
		probe:   []string{"go", "-C", "go_stream", "list", "-deps"},
		command: []string{"go", "-C", "go_stream", "run", "."},
		streams: true,
	},
	{
		name:    "bunny",
		probe:   []string{"ruby", "-e", "require 'bunny'"},
		command: []string{"ruby", "bunny_orders.rb"},
	},
	{
		name:    "php-amqplib",
		probe:   []string{"php", "-r", "require 'PhpAmqpLib/autoload.php';"},
		command: []string{"php", "php_amqplib_orders.php"},
	},
	{
		name:        "amqp-tools",
		probe:       []string{"amqp-publish", "--help"},
		command:     []string{"bash", "amqp_tools.sh"},
		needsStream: true,
	},
}

// TestClients runs other languages' clients, each against a server of its own,
// or against the broker at RUNNEL_TEST_PEER_URL and RUNNEL_TEST_PEER_STREAM_URL.
func TestClients(t *testing.T) {
	// Several clients read a final slash as the vhost "", not "/".
	peerURL := strings.TrimSuffix(os.Getenv("RUNNEL_TEST_PEER_URL"), "/")
	for _, program := range clientPrograms {
		t.Run(program.name, func(t *testing.T) {
			program.requireInstalled(t)
			if peerURL != "" {
				program.run(t, peerURL, nil)
				return
			}
			server := newShell(t).serve("--amqp-addr", porttest.Reserve(t), "--stream-addr", "127.0.0.1:0")
			program.run(t, server.url("guest:guest"), server)
		})
	}
}

func (p clientProgram) requireInstalled(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	output, err := clientCommand(ctx, p.probe).CombinedOutput()
	if err == nil {
		return
	}
	report := t.Skipf
	if os.Getenv("CI") != "" {
		report = t.Fatalf
	}
	report("%s is missing; .ci/install-clients installs it: %v\n%s", p.name, err, output)
}

// run runs the program to its end. With a nil server there is no restart.
func (p clientProgram) run(t *testing.T, url string, server *testServer) {
	arguments := slices.Clone(p.command)
	wantRestart := p.restarts && server != nil
	if wantRestart {
		arguments = append(arguments, "--restart")
	}
	if p.needsStream {
		arguments = append(arguments, declareTemporaryStream(t, url))
	}

	streamURL := os.Getenv("RUNNEL_TEST_PEER_STREAM_URL")
	if server != nil {
		streamURL = "rabbitmq-stream://guest:guest@" + server.addresses["stream"] + "/%2f"
	} else if p.streams && streamURL == "" {
		t.Skip("RUNNEL_TEST_PEER_STREAM_URL is not set")
	}

	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	command := clientCommand(ctx, arguments)
	command.Env = append(command.Env, "STREAM_URL="+streamURL, "AMQP_URL="+url)
	command.Stderr = t.Output()
	stdout, err := command.StdoutPipe()
	must(t, err)
	must(t, command.Start())

	var lastLine string
	var restarted bool
	for lines := bufio.NewScanner(stdout); lines.Scan(); {
		lastLine = lines.Text()
		t.Log(lastLine)
		if wantRestart && lastLine == restartLine {
			restarted = true
			server.stop(syscall.SIGTERM)
			server = server.serve("--amqp-addr", server.addresses["amqp"])
		}
	}
	switch err := command.Wait(); {
	case err != nil:
		t.Errorf("%s: %v", command, errors.Join(err, ctx.Err()))
	case lastLine != "ok":
		t.Errorf("%s ended without printing ok", command)
	case wantRestart && !restarted:
		t.Errorf("%s never printed %q", command, restartLine)
	}
}

// nodeModules is where .ci/install-clients puts the clients for JavaScript.
func nodeModules() string {
	cache := os.Getenv("XDG_CACHE_HOME")
	if cache == "" {
		cache = filepath.Join(os.Getenv("HOME"), ".cache")
	}
	return filepath.Join(cache, "runnel-clients", "node_modules")
}

func clientCommand(ctx context.Context, arguments []string) *exec.Cmd {
	command := exec.CommandContext(ctx, arguments[0], arguments[1:]...)
	command.Dir = clientsDirectory
	command.Env = append(command.Environ(),
		"NODE_PATH="+nodeModules(),
		"PYTHONDONTWRITEBYTECODE=1",
	)
	// A timeout must end the program's children too, such as Celery's worker.
	command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	command.Cancel = func() error { return syscall.Kill(-command.Process.Pid, syscall.SIGKILL) }
	return command
}

// declareTemporaryStream returns the name of a stream that lasts as long as the test.
func declareTemporaryStream(t *testing.T, url string) string {
	connection, err := amqp091.Dial(url)
	must(t, err)
	t.Cleanup(func() { _ = connection.Close() })
	channel, err := connection.Channel()
	must(t, err)
	name := "orders-" + rand.Text()
	if _, err := channel.QueueDeclare(name, true, false, false, false, amqp091.Table{"x-queue-type": "stream"}); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if _, err := channel.QueueDelete(name, false, false, false); err != nil {
			t.Errorf("deleting %s: %v", name, err)
		}
	})
	return name
}
