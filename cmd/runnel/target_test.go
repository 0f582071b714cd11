package main

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"testing"
)

func TestAURLFlagTakesSeveralAddresses(t *testing.T) {
	for text, want := range map[string]string{
		"amqp://a:p,q@one/x,y":                    "[amqp://a:p,q@one/x,y]",
		"amqp://a:p@one/, amqps://b:q@two:1/v":    "[amqp://a:p@one/ amqps://b:q@two:1/v]",
		"amqp://a:p@one:1 amqp://a:p@two:2":       "[amqp://a:p@one:1 amqp://a:p@two:2]",
		"amqp://a:p@one:1,[::1]:2, three/v?x=1,2": "[amqp://a:p@one:1/v?x=1,2 amqp://a:p@[::1]:2/v?x=1,2 amqp://a:p@three/v?x=1,2]",
		"one:1,two:2,":                            "[amqp://one:1 amqp://two:2]",
	} {
		urls, err := parseURLs("url", text, "amqp", false)
		must(t, err)
		equal(t, fmt.Sprint(urls), want)
	}
}

// relay passes connections on to a server, and can cut them.
type relay struct {
	address string
	mu      sync.Mutex
	sockets []net.Conn
}

// newRelay gives what the server sends to edit, which returns what the client gets.
func newRelay(t *testing.T, server string, edit func([]byte) []byte) *relay {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	r := &relay{address: listener.Addr().String()}
	t.Cleanup(func() {
		listener.Close()
		r.cut()
	})
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go r.pass(client, server, edit)
		}
	}()
	return r
}

func (r *relay) pass(client net.Conn, address string, edit func([]byte) []byte) {
	defer client.Close()
	server, err := net.Dial("tcp", address)
	if err != nil {
		return
	}
	defer server.Close()
	r.mu.Lock()
	r.sockets = append(r.sockets, client, server)
	r.mu.Unlock()
	go func() {
		_, _ = io.Copy(server, client)
		server.Close()
	}()
	for buffer := make([]byte, 64<<10); ; {
		size, err := server.Read(buffer)
		if err != nil {
			return
		}
		_, _ = client.Write(edit(buffer[:size]))
	}
}

func (r *relay) cut() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, socket := range r.sockets {
		socket.Close()
	}
	r.sockets = nil
}

func TestWhatAnotherServerWouldIgnoreIsRefused(t *testing.T) {
	s := startServer(t)
	s.fill("log", numbers(0, 5))
	other := newRelay(t, s.addresses["amqp"], func(sent []byte) []byte {
		return bytes.Replace(sent, []byte("productS\x00\x00\x00\x06Runnel"), []byte("productS\x00\x00\x00\x06Warren"), 1)
	})
	there := s.with("RUNNEL_URL=amqp://" + other.address)
	equal(t, there.run("tail", "log", "--from", "first", "--limit", "2"), numbers(0, 2))
	there.refuses("export needs a Runnel server, and this one is Warren", "export", "log")
	for flag, value := range map[string]string{"--until": "now", "--last": "2", "--sql": "a = 1", "--tags": "a", "--filter": "a"} {
		there.refuses(flag+" needs a Runnel server", "tail", "log", flag, value)
	}
}

func TestPublishAndTailCarryOnThroughAnotherAddress(t *testing.T) {
	const rounds, lines = 4, 300
	s := startServer(t)
	s.fill("log", "old\n")
	flaky := newRelay(t, s.addresses["amqp"], func(sent []byte) []byte { return sent })
	several := s.with("RUNNEL_URL=amqp://127.0.0.1:0,"+flaky.address, "RUNNEL_HTTP_URL=127.0.0.1:0,"+s.addresses["http"])
	contains(t, several.run("stream", "list"), "log")

	limit := fmt.Sprint(1 + rounds*lines)
	readers := []*process{
		several.start("tail", "log", "--last", "1", "--limit", limit),
		several.start("tail", "log", "--from", "first", "--group", "g", "--limit", limit),
	}
	writer := several.start("publish", "log")
	for _, reader := range readers {
		reader.expect("old")
	}
	for round := range rounds {
		text := numbers(round*lines, (round+1)*lines)
		_, err := io.WriteString(writer.stdin, text)
		must(t, err)
		wanted := strings.Fields(text)
		readers[0].expect(wanted[0])
		flaky.cut()
		readers[0].expect(wanted[1:]...)
	}
	writer.stdin.Close()
	contains(t, writer.exits(0), "connecting again")
	readers[0].exits(0)
	equal(t, s.bodies("log"), "old\n"+numbers(0, rounds*lines))

	// A message that was out when the connection broke counts a failure, so a group's order may change.
	distinct := map[string]bool{}
	for readers[1].lines.Scan() {
		distinct[readers[1].lines.Text()] = true
	}
	equal(t, len(distinct), rounds*lines)
	readers[1].exits(0)
}
