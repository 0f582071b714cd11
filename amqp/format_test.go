package amqp_test

import (
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/rabbitmq/amqp091-go"

	"github.com/runnel/runnel/amqp/internal/amqptest"
	"github.com/runnel/runnel/amqp/internal/auth"
	"github.com/runnel/runnel/amqp/internal/broker"
	"github.com/runnel/runnel/amqp/internal/wire"
	"github.com/runnel/runnel/stream"
)

var storeFormat = flag.Bool("store-format", false, "make the directory of a new format in testdata")

func formatDirectory(version int) string {
	return filepath.Join("..", "testdata", fmt.Sprint("format-", version))
}

// TestStoredFormats opens a copy of a directory that each format's first release
// wrote. Those never change. After raising stream.FormatVersion, add one with
//
//	go test ./amqp -run TestStoredFormats -store-format
//
// Both writing and reading start at synctest's fixed date, so nothing in them expires.
func TestStoredFormats(t *testing.T) {
	if newest := formatDirectory(stream.FormatVersion); *storeFormat {
		if _, err := os.Stat(newest); !errors.Is(err, fs.ErrNotExist) {
			t.Fatalf("%s exists, and must stay as it was released", newest)
		}
		files := vfs.NewMem()
		synctest.Test(t, func(t *testing.T) { writeSamples(t, files) })
		_, err := vfs.Clone(files, vfs.Default, "data", newest)
		amqptest.Check(t, err)
	}
	for version := 1; version <= stream.FormatVersion; version++ {
		t.Run(fmt.Sprint(version), func(t *testing.T) {
			files := vfs.NewMem()
			found, err := vfs.Clone(vfs.Default, files, formatDirectory(version), "data")
			if err != nil || !found {
				t.Fatalf("cannot copy %s: %v", formatDirectory(version), err)
			}
			if kinds := keyKinds(t, files); version == 1 && kinds != "#fghmprstuvwxz" {
				t.Errorf("it has only the keys %q", kinds)
			}
			synctest.Test(t, func(t *testing.T) { readSamples(t, files) })
		})
	}
}

type silentLogger struct{ pebble.Logger }

func (silentLogger) Infof(string, ...any) {}

func keyKinds(t *testing.T, files vfs.FS) string {
	db, err := pebble.Open("data/pebble", &pebble.Options{FS: files, ReadOnly: true, Logger: silentLogger{pebble.DefaultLogger}})
	amqptest.Check(t, err)
	defer db.Close()
	keys, err := db.NewIter(nil)
	amqptest.Check(t, err)
	defer keys.Close()
	var kinds []byte
	for valid := keys.First(); valid; valid = keys.Next() {
		kinds = append(kinds, keys.Key()[0])
	}
	return string(slices.Compact(kinds))
}

// sampleEvents are enough, in small chunks, for a run and a tail.
const sampleEvents = 303

func sampleEvent(index int) amqp091.Publishing {
	return amqp091.Publishing{
		MessageId: fmt.Sprint("id", index), ContentType: "text/plain", Body: fmt.Appendf(nil, "%0100d", index),
		Headers: amqp091.Table{
			"x-stream-filter-value": fmt.Sprint("tag", index/100), "x-stream-keys": fmt.Sprint("key", index),
			"x-stream-producer": "importer", "x-stream-sequence": int64(index),
		},
	}
}

var sampleLargeBody = strings.Repeat("large ", stream.LargeBody/5)

func sampleGroup(c *amqptest.Channel) <-chan amqp091.Delivery {
	return c.Subscribe("events", 10, amqp091.Table{
		"x-stream-group": "workers", "x-stream-offset": "first", "x-stream-filter-sql": "KEYS IN ('key1', 'key2', 'key3', 'key4')", "x-stream-retry-delays": "1h",
	})
}

func shopChannel(t *testing.T, server *amqptest.Server) *amqptest.Channel {
	connection, err := server.DialAs("ada", "secret", "shop")
	amqptest.Check(t, err)
	return amqptest.OpenChannel(t, connection)
}

func defineShop(t *testing.T, b *broker.Broker) {
	_, err := b.PutVHost(broker.VHostDefinition{Name: "shop", DefaultQueueType: "classic"})
	amqptest.Check(t, err)
	_, err = b.PutUser("ada", func(user *auth.User, _ bool) (err error) {
		user.Password, err = b.Auth.HashPassword("secret")
		return err
	})
	amqptest.Check(t, err)
	permission, err := auth.NewPermission("^[^!]*$", ".*", ".*")
	amqptest.Check(t, err)
	_, err = b.SetPermission("ada", "shop", permission)
	amqptest.Check(t, err)
	policy, err := broker.NewPolicy(broker.PolicyDefinition{Name: "short", Pattern: "^recent$", Definition: wire.Table{"max-length-bytes": int64(36)}})
	amqptest.Check(t, err)
	shop, err := b.VHost("shop")
	amqptest.Check(t, err)
	_, err = shop.PutPolicy(policy)
	amqptest.Check(t, err)
}

func writeSamples(t *testing.T, files vfs.FS) {
	server := amqptest.Start(t, amqptest.Options{Store: stream.Options{FS: files, ChunkBytes: 512}, Pipes: true})
	defer server.Stop()
	defineShop(t, server.AMQP.Internals())
	c := shopChannel(t, server)
	for _, name := range []string{"events", "recent", "large"} {
		c.DeclareStream(name, nil)
	}
	c.DeclareQueue("jobs", amqp091.Table{"x-max-priority": 1})
	amqptest.Check(t, c.ExchangeDeclare("front", "topic", true, false, false, false, nil))
	amqptest.Check(t, c.ExchangeDeclare("back", "headers", false, false, true, false, nil))
	amqptest.Check(t, c.ExchangeBind("back", "order.*", "front", false, nil))
	amqptest.Check(t, c.QueueBind("recent", "", "back", false, amqp091.Table{"kind": "new"}))

	for index := range sampleEvents {
		c.Send("", "events", sampleEvent(index))
	}
	c.SendText("large", sampleLargeBody)
	c.SendText("recent", strings.Repeat("trimmed", 100), strings.Repeat("trimmed", 100), "kept", "newest")
	c.Send("front", "order.late", amqp091.Publishing{Headers: amqp091.Table{"kind": "new", "x-delay-level": 18}, Body: []byte("delayed")})

	// The acked job leaves a hole in its chunk, between one that is unacked and one that was never delivered.
	c.SendText("jobs", "unacked", strings.Repeat("acked", 40), "unread")
	for _, ack := range []bool{false, true} {
		job, _, err := c.Get("jobs", false)
		amqptest.Check(t, err)
		if ack {
			amqptest.Check(t, job.Ack(false))
		}
	}
	c.Send("", "jobs", amqp091.Publishing{Priority: 1, Body: []byte("urgent")})

	members := sampleGroup(c)
	amqptest.Check(t, amqptest.Await(t, members).Ack(false))
	amqptest.Check(t, amqptest.Await(t, members).Reject(true))
	amqptest.Check(t, amqptest.Await(t, members).Reject(false))
	amqptest.Await(t, members)
	time.Sleep(10 * time.Second) // for runs to be summarised, and holes to be cut
	amqptest.Check(t, c.Connection.Close())
	server.Restart() // which drops the write-ahead logs that are kept for reuse
}

func readSamples(t *testing.T, files vfs.FS) {
	time.Sleep(time.Minute)
	server := amqptest.Start(t, amqptest.Options{Store: stream.Options{FS: files}, Pipes: true})
	c := shopChannel(t, server)
	want := func(what string, deliveries <-chan amqp091.Delivery, bodies ...string) []amqp091.Delivery {
		t.Helper()
		all := collect(deliveries, time.Second)
		if !slices.EqualFunc(all, bodies, func(d amqp091.Delivery, body string) bool { return string(d.Body) == body }) {
			t.Fatalf("%s: got %d messages, want %d: %.300s", what, len(all), len(bodies), fmt.Sprint(all))
		}
		return all
	}
	read := func(name, condition string) <-chan amqp091.Delivery {
		return c.Subscribe(name, 1000, amqp091.Table{"x-stream-offset": "first", "x-stream-filter-sql": condition})
	}
	var events []string
	for index := range sampleEvents {
		events = append(events, string(sampleEvent(index).Body))
	}

	c.Send("", "events", sampleEvent(sampleEvents-1)) // a duplicate
	want("a stream", read("events", "p.content_type = 'text/plain'"), events...)
	want("by filter value", read("events", "TAGS = 'tag1'"), events[100:200]...)
	want("by key", read("events", "KEYS = 'key7'"), events[7])
	want("by ID", read("events", "p.message_id = 'id9'"), events[9])
	want("a large body", read("large", "TRUE"), sampleLargeBody)
	want("dead letters", read("events.dead.workers", "[x-original-offset] = 3"), events[3])
	if jobs := want("a queue", c.Subscribe("jobs", 10, nil), "urgent", "unacked", "unread"); !jobs[1].Redelivered {
		t.Error("the unacked job is not flagged")
	}
	members, recent := sampleGroup(c), read("recent", "TRUE")
	want("a group", members, events[4])
	want("a trimmed stream", recent, "kept", "newest")

	time.Sleep(2 * time.Hour)
	if retried := want("a retry", members, events[2]); retried[0].Headers["x-delivery-count"] != int64(1) {
		t.Errorf("the retry has %v", retried[0].Headers)
	}
	want("a delay, through both bindings", recent, "delayed")
	want("a policy", read("recent", "TRUE"), "newest", "delayed")
	_, err := c.QueueDeclare("!", true, false, false, false, nil)
	amqptest.WantRefusal(t, err, 403, "'ada'")
}
