package main

import (
	"bufio"
	"fmt"
	"io"
	"strings"
	"syscall"
	"testing"
)

// mirrorPair is a source that speaks both protocols, and a shell that reaches the target.
type mirrorPair struct {
	*testServer
	source             *testServer
	amqpURL, streamURL string
}

func startMirrorPair(t *testing.T) mirrorPair {
	source := startServer(t, "--stream-addr", "127.0.0.1:0")
	return mirrorPair{newShell(t).serve(), source, source.url("guest:guest"), "rabbitmq-stream://" + source.addresses["stream"]}
}

// follower is a running `mirror --follow`.
type follower struct {
	*process
	notes *bufio.Scanner
}

func (s shell) follow(arguments ...string) follower {
	p := &process{t: s.t, Cmd: s.command(append([]string{"mirror", "--follow"}, arguments...)...)}
	notes, err := p.StderrPipe()
	must(s.t, err)
	must(s.t, p.Start())
	return follower{p, bufio.NewScanner(io.TeeReader(notes, &p.stderr))}
}

func (f follower) awaitNote(part string) {
	f.t.Helper()
	for f.notes.Scan() {
		if strings.Contains(f.notes.Text(), part) {
			return
		}
	}
	f.t.Fatalf("the mirror ended without saying %q: %s", part, &f.stderr)
}

func TestMirrorCommand(t *testing.T) {
	p := startMirrorPair(t)
	p.source.fill("log", "a\nb\n")
	_, notes, _ := p.try("mirror", "log", "--source", p.amqpURL)
	equal(t, notes, "copied 2 messages of log; the next offset is 2; arrival times are the source's\n")
	equal(t, p.run("export", "log"), p.source.run("export", "log"))

	p.source.typing("c\n").run("publish", "log")
	p.source.run("cursor", "set", "log", "reader", "2")
	p.run("mirror", "log", "--source", p.streamURL, "--copy-offset", "reader")
	equal(t, p.run("cursor", "show", "log", "reader"), "2\n")

	p.refuses("--source", "mirror", "log")
	p.refuses("rabbitmq-stream[+tls]://", "mirror", "log", "--source", "http://127.0.0.1:0")
	p.refuses("cannot reach the source at 127.0.0.1:0", "mirror", "log", "--source", "amqp://127.0.0.1:0")
	p.refuses("--copy-offset needs", "mirror", "log", "--source", p.amqpURL, "--copy-offset", "reader")
	p.refuses(`no offset stored as "nobody"`, "mirror", "log", "--source", p.streamURL, "--copy-offset", "nobody")

	p.source.run("stream", "update", "log", "--max-messages", "1")
	p.source.typing("d\ne\n").run("publish", "log")
	p.refuses("offsets 3 to 3 of \"log\"; all before them is copied, and --accept-gaps", "mirror", "log", "--source", p.amqpURL)
	following := p.follow("log", "--source", p.amqpURL, "--accept-gaps")
	following.awaitNote("lag: 0 messages; the next offset is 5")
	must(t, following.Process.Signal(syscall.SIGTERM))
	following.awaitNote("copied 1 message")
	following.exits(0)
	equal(t, p.bodies("log"), "a\nb\nc\ne\n")
}

func TestMirrorNeedsItsRights(t *testing.T) {
	p := startMirrorPair(t)
	p.source.run("stream", "create", "log")
	p.source.typing(`{"payload":"a","properties":{"user_id":"guest"}}`).run("import", "log")
	p.run("stream", "create", "log")
	p.typing("secret\n").run("user", "add", "ada")
	configuring := func(pattern string) {
		p.run("user", "permissions", "ada", "--configure", pattern, "--write", ".*", "--read", ".*")
	}
	asAda := []string{"mirror", "log", "--url", p.url("ada:secret"), "--source"}
	configuring("log")
	p.refuses("the tag impersonator", append(asAda, p.amqpURL)...)
	p.refuses("the tag impersonator", append(asAda, p.streamURL)...)
	p.run("user", "tags", "ada", "impersonator")
	configuring("")
	p.refuses("ACCESS_REFUSED - configure access", append(asAda, p.amqpURL)...)
	configuring("log")
	p.run(append(asAda, p.amqpURL)...)
	equal(t, p.run("export", "log"), p.source.run("export", "log"))
}

func TestSourceURLs(t *testing.T) {
	for text, want := range map[string]string{
		"amqp://ada:secret@one,two:1/shop":    "false one:5672 shop false two:1 shop false",
		"amqps://one":                         "false one:5671 / true",
		"rabbitmq-stream://one/%2f":           "true one:5552 / false",
		"rabbitmq-stream+tls://one,two:1/a":   "true one:5551 a true two:1 a true",
		"rabbitmq-stream://one, amqp://two/a": "--source must use one protocol for all of its addresses",
	} {
		servers, streamProtocol, err := readSource(text, nil)
		got := fmt.Sprint(streamProtocol)
		for _, server := range servers {
			got += fmt.Sprintf(" %s %s %v", server.Address, server.VHost, server.TLS != nil)
		}
		if err != nil {
			got = err.Error()
		}
		equal(t, got, want)
	}
}

func TestMirrorCarriesOnAcrossTheDeathOfALeader(t *testing.T) {
	if testing.Short() {
		t.Skip("it starts four servers; package mirror tests the loss of a connection")
	}
	source := startServer(t)
	c := startCluster(t)
	leader := c.awaitLeader()
	source.fill("log", numbers(0, 1000))
	following := c.with("RUNNEL_URL=amqp://"+strings.Join(c.addresses("amqp", leader), ",")).follow("log", "--source", source.url("guest:guest"))
	following.awaitNote("lag: 0 messages")
	writer := source.start("publish", "log")
	_, err := io.WriteString(writer.stdin, numbers(1000, 2000))
	must(t, err)
	c.kill(leader)
	_, err = io.WriteString(writer.stdin, numbers(2000, 3000))
	must(t, err)
	writer.stdin.Close()
	following.awaitNote("connecting again")
	c.awaitLeader()
	equal(t, c.run("tail", "log", "--from", "first", "--limit", "3000"), numbers(0, 3000))
	equal(t, c.run("export", "log"), source.run("export", "log"))
}
