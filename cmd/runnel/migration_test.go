package main

import (
	"crypto/rand"
	"fmt"
	"os"
	"strconv"
	"sync"
	"testing"
)

// TestMigratingFromRabbitMQ needs a RabbitMQ on which guest is an administrator. It makes a vhost there, and deletes it.
func TestMigratingFromRabbitMQ(t *testing.T) {
	addresses := map[string]string{"amqp": os.Getenv("RABBITMQ_AMQP_ADDR"), "http": os.Getenv("RABBITMQ_HTTP_ADDR"), "stream": os.Getenv("RABBITMQ_STREAM_ADDR")}
	for _, address := range addresses {
		if address == "" {
			t.Skip("set RABBITMQ_AMQP_ADDR, RABBITMQ_HTTP_ADDR and RABBITMQ_STREAM_ADDR")
		}
	}
	for _, scheme := range []string{"rabbitmq-stream", "amqp"} {
		t.Run(scheme, func(t *testing.T) { migrate(t, addresses, scheme) })
	}
}

func TestMigratingFromRunnel(t *testing.T) {
	migrate(t, startServer(t, "--stream-addr", "127.0.0.1:0").addresses, "rabbitmq-stream")
}

// migrate follows docs/migrating.md while two publishers and six services run.
func migrate(t *testing.T, addresses map[string]string, scheme string) {
	vhost := "migration-" + rand.Text()
	server := newShell(t).serve()
	oldURL, newURL := "amqp://guest:guest@"+addresses["amqp"]+"/"+vhost, server.url("guest:guest")+"/"+vhost
	old := newShell(t).with("RUNNEL_URL="+oldURL, "RUNNEL_HTTP_URL=http://"+addresses["http"])
	s := server.with("RUNNEL_URL=" + newURL)
	source, storesOffsets := oldURL, scheme != "amqp"
	if storesOffsets {
		source = "rabbitmq-stream://guest:guest@" + addresses["stream"] + "/" + vhost
	}
	old.run("vhost", "add", vhost)
	t.Cleanup(func() { old.run("vhost", "delete", vhost) })
	system := startOrderSystem(t, oldURL)
	system.awaitOrders(100)
	storeOffset(t, addresses["stream"], vhost, "audit", 41)
	system.awaitOrders(100)

	s.run("vhost", "add", vhost)
	s.typing(old.run("definitions", "export", "--vhost", vhost)).run("definitions", "import", "--vhost", vhost)
	for _, name := range serviceNames {
		_, err := system.open(newURL).QueueDelete(name, false, false, false)
		must(t, err)
	}
	following := s.follow("events-log", "--source", source)
	following.awaitNote("lag: 0 messages")

	for index, name := range serviceNames {
		s.run("group", "reset", "events-log", name, "--to", "next")
		system.moveToGroup(name, newURL)
		if index == 1 || index == 3 {
			must(t, following.Process.Kill())
			system.awaitOrders(50)
			following = s.follow("events-log", "--source", source)
			following.awaitNote("following from offset")
		}
	}

	system.stopPublishers()
	// In RabbitMQ this takes an offset, so the stream ends with something that is no message.
	storeOffset(t, addresses["stream"], vhost, "audit", 77)
	must(t, following.Process.Kill())
	if storesOffsets {
		s.run("mirror", "events-log", "--source", source, "--copy-offset", "audit")
		equal(t, s.run("cursor", "show", "events-log", "audit"), "77\n")
	} else {
		s.run("mirror", "events-log", "--source", source)
	}
	copied := system.confirmed()
	originals := system.history(oldURL, copied)
	for index, got := range system.history(newURL, copied) {
		equalMessages(t, got, originals[index])
	}
	system.startPublishers(newURL)
	system.awaitOrders(100)
	system.stopPublishers()
	system.awaitServices()
	s.refuses("holds other messages", "mirror", "events-log", "--source", source)

	// The way back, for the history.
	next := offsetOf(&originals[copied-1]) + 1
	old.typing(s.run("export", "events-log", "--from", strconv.FormatInt(next, 10))).run("import", "events-log")
	back := system.history(oldURL, system.confirmed())
	for index, want := range system.history(newURL, system.confirmed()) {
		equal(t, fmt.Sprint(back[index].MessageId, back[index].RoutingKey), fmt.Sprint(want.MessageId, want.RoutingKey))
	}
}

// tally is a set of orders that can be waited on.
type tally struct {
	mu      sync.Mutex
	ids     map[string]bool
	changed chan struct{}
}

func newTally() *tally { return &tally{ids: map[string]bool{}, changed: make(chan struct{}, 1)} }

func (y *tally) add(id string) {
	y.mu.Lock()
	defer y.mu.Unlock()
	y.ids[id] = true
	select {
	case y.changed <- struct{}{}:
	default:
	}
}

func (y *tally) size() int {
	y.mu.Lock()
	defer y.mu.Unlock()
	return len(y.ids)
}
