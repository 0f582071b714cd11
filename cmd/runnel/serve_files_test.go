//go:build unix

package main

import (
	"bufio"
	"io"
	"log/slog"
	"net"
	"net/http"
	"testing"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"
)

func TestEveryLimitOnFilesLeavesSomeForEachUse(t *testing.T) {
	for limit := 64; limit <= 1<<30; limit *= 2 {
		b := divideFiles(limit, false)
		if b.connections < 1 || b.connections >= b.sockets() || limit >= 256 && b.reserve < b.tables+otherFiles {
			t.Errorf("%+v", b)
		}
	}
	equal(t, divideFiles(1024, false), fileBudget{limit: 1024, reserve: 320, tables: 256, connections: 528})
}

// crowdOut opens connections, with a request on each, until one is not answered.
func crowdOut(t *testing.T, address string) (crowd []net.Conn) {
	for range 256 {
		socket, err := net.Dial("tcp", address)
		must(t, err)
		t.Cleanup(func() { _ = socket.Close() })
		must(t, socket.SetDeadline(time.Now().Add(patience)))
		_, _ = io.WriteString(socket, "GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n") // the read meets any failure
		response, err := http.ReadResponse(bufio.NewReader(socket), nil)
		if err != nil {
			return crowd
		}
		must(t, response.Body.Close())
		crowd = append(crowd, socket)
	}
	t.Fatal("no connection was refused")
	return nil
}

func TestConnectionsLeaveFilesForTheStore(t *testing.T) {
	t.Parallel()
	budget, s := divideFiles(256, false), newShell(t)
	// The command's first argument, serve, names this script to the shell.
	s.write("serve", `ulimit -n 256 && exec "$RUNNEL" serve "$@"`)
	limited := s.with("RUNNEL=" + s.binary)
	limited.binary = "/bin/sh"
	server := limited.serve()
	dial := func() (*amqp091.Connection, error) { return amqp091.Dial(server.url("guest:guest")) }

	var clients []*amqp091.Connection
	for range budget.connections {
		client, err := dial()
		must(t, err)
		defer client.Close()
		clients = append(clients, client)
	}
	if _, err := dial(); err == nil {
		t.Fatal("one connection too many was accepted")
	}
	// The refused one may not have been closed yet.
	web := crowdOut(t, server.addresses["http"])
	if spare := budget.sockets() - budget.connections; len(web) > spare || len(web) < spare-1 {
		t.Errorf("HTTP got %d sockets, want %d", len(web), spare)
	}
	server.awaitLog("refusing connections: raise the limit on open files (ulimit -n)")

	// This fills a memtable, so the store must open a new log and a table.
	channel, err := clients[0].Channel()
	must(t, err)
	_, err = channel.QueueDeclare("q", true, false, false, false, nil)
	must(t, err)
	for range 20 {
		must(t, channel.Publish("", "q", false, false, amqp091.Publishing{Body: make([]byte, 1<<20)}))
	}
	queue, err := channel.QueueDeclarePassive("q", true, false, false, false, nil)
	must(t, err)
	equal(t, queue.Messages, 20)
}

func TestHTTPLeavesSocketsForAMQPAndGetsItsOwnBack(t *testing.T) {
	budget := divideFiles(256, false)
	counter := &socketCounter{budget: budget, logger: slog.New(slog.DiscardHandler)}
	takeAll := func(web bool) (count int) {
		for counter.take(web) {
			count++
		}
		return count
	}
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	must(t, err)
	defer listener.Close()
	client, err := net.Dial("tcp", listener.Addr().String())
	must(t, err)
	defer client.Close()
	accepted, err := countedListener{listener, counter, true}.Accept()
	must(t, err)

	equal(t, takeAll(true), budget.connections-1)
	equal(t, takeAll(false), budget.sockets()-budget.connections)
	must(t, accepted.Close())
	_ = accepted.Close() // which must not count again
	equal(t, takeAll(true), 1)
}
