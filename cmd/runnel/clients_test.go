//go:build clients

package main_test

import (
	"bufio"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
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
	clientsDirectory = "../../testdata/clients"
	// The python3 on PATH may be one that does not see Debian's packages.
	clientsPython    = "/usr/bin/python3"
	clientsJar       = "/usr/share/java/amqp-client.jar"
	clientsClassPath = clientsJar + ":/usr/share/java/slf4j-api.jar:/usr/share/java/slf4j-simple.jar"

	// clientsRestartLine is what a program prints when it wants the server restarted.
	clientsRestartLine = "ready for the restart"

	// Both are generous, for a busy machine: a program takes a few seconds.
	clientsProgramTimeout = 2 * time.Minute
	clientsServerTimeout  = 30 * time.Second
)

// clientsProgram is one of the programs in testdata/clients. Each checks what
// it receives, and prints "ok" when it has reached its end.
type clientsProgram struct {
	name        string
	probe       []string // succeeds if the client is installed
	command     []string
	restarts    bool // takes --restart, and then prints clientsRestartLine
	needsStream bool // cannot declare a stream, so takes the name of one
}

var clientsPrograms = []clientsProgram{
	{
		name:     "java",
		probe:    []string{"javap", "-cp", clientsJar, "com.rabbitmq.client.Channel"},
		command:  []string{"java", "-cp", clientsClassPath, "ChatRoom.java"},
		restarts: true,
	},
	{
		name:    "pika",
		probe:   []string{clientsPython, "-c", "import pika"},
		command: []string{clientsPython, "pika_orders.py"},
	},
	{
		name:    "aio-pika",
		probe:   []string{clientsPython, "-c", "import aio_pika"},
		command: []string{clientsPython, "aio_pika_orders.py"},
	},
	{
		name:    "celery",
		probe:   []string{clientsPython, "-c", "import celery"},
		command: []string{clientsPython, "celery_task.py"},
	},
	{
		name:    "amqplib",
		probe:   []string{"node", "-e", "require('amqplib')"},
		command: []string{"node", "amqplib_orders.js"},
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
// or against the broker at RUNNEL_TEST_PEER_URL.
func TestClients(t *testing.T) {
	// Several clients read a final slash as the vhost "", not "/".
	peerURL := strings.TrimSuffix(os.Getenv("RUNNEL_TEST_PEER_URL"), "/")
	var binary string
	if peerURL == "" {
		binary = clientsBuildServer(t)
	}
	for _, program := range clientsPrograms {
		t.Run(program.name, func(t *testing.T) {
			program.requireInstalled(t)
			if peerURL != "" {
				program.run(t, peerURL, nil)
				return
			}
			server := clientsStartServer(t, binary)
			program.run(t, "amqp://guest:guest@"+server.amqpAddress, server)
		})
	}
}

func (p clientsProgram) requireInstalled(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), clientsProgramTimeout)
	defer cancel()
	output, err := clientsCommand(ctx, p.probe).CombinedOutput()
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
func (p clientsProgram) run(t *testing.T, url string, server *clientsServer) {
	arguments := slices.Clone(p.command)
	wantRestart := p.restarts && server != nil
	if wantRestart {
		arguments = append(arguments, "--restart")
	}
	if p.needsStream {
		arguments = append(arguments, clientsDeclareStream(t, url))
	}

	ctx, cancel := context.WithTimeout(t.Context(), clientsProgramTimeout)
	defer cancel()
	command := clientsCommand(ctx, arguments)
	command.Env = append(command.Env, "AMQP_URL="+url)
	command.Stderr = t.Output()
	stdout, err := command.StdoutPipe()
	if err != nil {
		t.Fatal(err)
	}
	if err := command.Start(); err != nil {
		t.Fatal(err)
	}

	var lastLine string
	var restarted bool
	for lines := bufio.NewScanner(stdout); lines.Scan(); {
		lastLine = lines.Text()
		t.Log(lastLine)
		if wantRestart && lastLine == clientsRestartLine {
			restarted = true
			if err := errors.Join(server.stop(), server.start()); err != nil {
				t.Errorf("restarting the server: %v", err)
				cancel()
			}
		}
	}
	switch err := command.Wait(); {
	case err != nil:
		t.Errorf("%s: %v", command, errors.Join(err, ctx.Err()))
	case lastLine != "ok":
		t.Errorf("%s ended without printing ok", command)
	case wantRestart && !restarted:
		t.Errorf("%s never printed %q", command, clientsRestartLine)
	}
}

func clientsCommand(ctx context.Context, arguments []string) *exec.Cmd {
	// .ci/install-clients puts amqplib here.
	cache := os.Getenv("XDG_CACHE_HOME")
	if cache == "" {
		cache = filepath.Join(os.Getenv("HOME"), ".cache")
	}
	command := exec.CommandContext(ctx, arguments[0], arguments[1:]...)
	command.Dir = clientsDirectory
	command.Env = append(command.Environ(),
		"NODE_PATH="+filepath.Join(cache, "runnel-clients", "node_modules"),
		"PYTHONDONTWRITEBYTECODE=1",
	)
	// A timeout must end the program's children too, such as Celery's worker.
	command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	command.Cancel = func() error { return syscall.Kill(-command.Process.Pid, syscall.SIGKILL) }
	return command
}

// clientsDeclareStream returns the name of a stream that lasts as long as the test.
func clientsDeclareStream(t *testing.T, url string) string {
	connection, err := amqp091.Dial(url)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = connection.Close() })
	channel, err := connection.Channel()
	if err != nil {
		t.Fatal(err)
	}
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

func clientsBuildServer(t *testing.T) string {
	binary := filepath.Join(t.TempDir(), "runnel")
	if output, err := exec.CommandContext(t.Context(), "go", "build", "-o", binary, ".").CombinedOutput(); err != nil {
		t.Fatalf("building the server: %v\n%s", err, output)
	}
	return binary
}

// clientsServer is a `runnel serve` that keeps its ports and directory across restarts.
type clientsServer struct {
	t           *testing.T
	command     []string
	amqpAddress string
	process     *os.Process // nil while stopped
	exited      chan error
}

func clientsStartServer(t *testing.T, binary string) *clientsServer {
	amqpAddress, httpAddress := clientsFreeAddresses(t)
	server := &clientsServer{
		t:           t,
		command:     []string{binary, "serve", "--data-dir", t.TempDir(), "--amqp-addr", amqpAddress, "--http-addr", httpAddress},
		amqpAddress: amqpAddress,
	}
	t.Cleanup(func() {
		if err := server.stop(); err != nil {
			t.Error(err)
		}
	})
	if err := server.start(); err != nil {
		t.Fatal(err)
	}
	return server
}

// start returns once the server accepts connections.
func (s *clientsServer) start() error {
	command := exec.Command(s.command[0], s.command[1:]...)
	command.Stdout = s.t.Output()
	command.Stderr = command.Stdout
	if err := command.Start(); err != nil {
		return err
	}
	exited := make(chan error, 1)
	go func() { exited <- command.Wait() }()
	s.process, s.exited = command.Process, exited

	deadline := time.After(clientsServerTimeout)
	for {
		connection, err := net.Dial("tcp", s.amqpAddress)
		if err == nil {
			return connection.Close()
		}
		select {
		case exitErr := <-exited:
			s.process = nil
			return errors.Join(errors.New("the server ended before it listened"), exitErr)
		case <-deadline:
			return fmt.Errorf("the server did not listen within %s: %w", clientsServerTimeout, err)
		case <-time.After(20 * time.Millisecond):
		}
	}
}

// stop sends SIGTERM, and reports any end but a clean one.
func (s *clientsServer) stop() error {
	process := s.process
	if process == nil {
		return nil
	}
	s.process = nil
	signalErr := process.Signal(syscall.SIGTERM)
	select {
	case exitErr := <-s.exited:
		if err := errors.Join(signalErr, exitErr); err != nil {
			return fmt.Errorf("the server did not stop cleanly: %w", err)
		}
		return nil
	case <-time.After(clientsServerTimeout):
		_ = process.Kill()
		return fmt.Errorf("the server did not stop within %s of SIGTERM: %w", clientsServerTimeout, <-s.exited)
	}
}

// clientsFreeAddresses holds both ports at once, so that they differ.
func clientsFreeAddresses(t *testing.T) (amqpAddress, httpAddress string) {
	var addresses [2]string
	for i := range addresses {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		defer listener.Close()
		addresses[i] = listener.Addr().String()
	}
	return addresses[0], addresses[1]
}
