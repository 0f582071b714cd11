package mirror_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"reflect"
	"strings"
	"sync"
	"testing"

	"github.com/rabbitmq/amqp091-go"

	"github.com/runnel/runnel/amqp/internal/amqptest"
	"github.com/runnel/runnel/amqp/internal/auth"
	"github.com/runnel/runnel/amqp/internal/broker"
	"github.com/runnel/runnel/amqp/internal/streamwire"
	"github.com/runnel/runnel/amqp/mirror"
)

type fixture struct {
	*testing.T
	source, target *amqptest.Server
	from, to       *amqptest.Channel
	options        mirror.Options
}

func asGuest(address string) []mirror.Server {
	return []mirror.Server{{Address: address, User: "guest", Password: "guest", VHost: "/"}}
}

func newFixture(t *testing.T, streamProtocol bool) *fixture {
	t.Parallel()
	f := &fixture{T: t, source: amqptest.InMemory(t), target: amqptest.InMemory(t)}
	f.from, f.to = f.source.Channel(), f.target.Channel()
	f.options = mirror.Options{Target: asGuest(f.target.Address()), StreamProtocol: streamProtocol}
	f.findSource()
	return f
}

func (f *fixture) findSource() {
	f.options.Source = asGuest(f.source.Address())
	if f.options.StreamProtocol {
		f.options.Source = asGuest(f.source.StreamAddress())
	}
}

func forProtocols(t *testing.T, test func(*fixture)) {
	t.Run("amqp", func(t *testing.T) { test(newFixture(t, false)) })
	t.Run("stream", func(t *testing.T) { test(newFixture(t, true)) })
}

func (f *fixture) run(stream string) (mirror.Progress, error) {
	f.options.Stream = stream
	return mirror.Run(f.Context(), f.options)
}

func (f *fixture) copies(stream string, want int64) {
	f.Helper()
	if progress, err := f.run(stream); err != nil || progress.Copied != want {
		f.Fatalf("copied %d messages, not %d: %v", progress.Copied, want, err)
	}
}

func (f *fixture) fails(stream, want string) {
	f.Helper()
	if _, err := f.run(stream); err == nil || !strings.Contains(err.Error(), want) {
		f.Errorf("mirroring %s gave %v, not %q", stream, err, want)
	}
}

func contents(c *amqptest.Channel, stream string) (all []amqp091.Delivery) {
	for d := range c.Subscribe(stream, 10_000, amqp091.Table{"x-stream-offset": "first", "x-stream-until": "now", "x-stream-timestamps": true}) {
		d.Acknowledger, d.ConsumerTag, d.DeliveryTag = nil, "", 0
		all = append(all, d)
	}
	return all
}

func (f *fixture) wantSame(stream string) {
	f.Helper()
	if got, want := contents(f.to, stream), contents(f.from, stream); !reflect.DeepEqual(got, want) {
		f.Errorf("the copy of %d messages differs:\n%.2000v\nwant:\n%.2000v", len(want), fmt.Sprint(got), fmt.Sprint(want))
	}
}

func placed(offset int64, body string) amqp091.Publishing {
	return amqp091.Publishing{Headers: amqp091.Table{"x-stream-at-offset": offset}, Body: []byte(body), DeliveryMode: 2}
}

func TestACopyKeepsEverythingAndResumes(t *testing.T) {
	forProtocols(t, func(f *fixture) {
		f.from.DeclareStream("s", nil)
		f.copies("s", 0)
		amqptest.Check(f, f.from.QueueBind("s", "#", "amq.topic", false, nil))
		f.from.Send("", "s", placed(5, "after a hole"))
		f.from.Send("amq.topic", "order.paid", amqp091.Publishing{
			MessageId: "id", UserId: "guest", ContentType: "text/plain", DeliveryMode: 2, Body: make([]byte, 300<<10),
			Headers: amqp091.Table{"amount": int32(3), "x-stream-filter-value": "TagA"},
		})
		f.from.Send("amq.topic", "", amqp091.Publishing{DeliveryMode: 2})
		f.copies("s", 3)
		f.from.Send("", "s", placed(1<<40, "after a wide hole"))
		f.copies("s", 1)
		f.copies("s", 0)
		f.wantSame("s")
		tagged := f.to.Subscribe("s", 1, amqp091.Table{"x-stream-offset": "first", "x-stream-filter": "TagA"})
		if id := amqptest.Await(f, tagged).MessageId; id != "id" {
			f.Errorf("the filter found %q", id)
		}
	})
}

func TestTheStreamProtocolCopiesEveryByte(t *testing.T) {
	f := newFixture(t, true)
	f.from.DeclareStream("s", nil)
	// AMQP 0-9-1 has no place for a subject.
	withSubject := "\x00\x53\x73\xc0\x07\x04\x40\x40\x40\xa1\x01x" + string(amqptest.Data("body"))
	publisher := f.source.Stream()
	publisher.DeclarePublisher(0, "", "s")
	for index, message := range []string{withSubject, "not AMQP 1.0"} {
		publisher.Publish(0, streamwire.Entry{ID: uint64(index), Data: []byte(message)})
		f.copies("s", 1)
		reader := f.target.Stream()
		reader.Must(streamwire.KeySubscribe, &streamwire.Subscribe{Stream: "s", Position: streamwire.Position{Anchor: streamwire.Last}, Credit: 1}, nil)
		if got := reader.Chunk().Data; got[len(got)-1] != message {
			t.Errorf("got %q, not %q", got, message)
		}
	}
	f.copies("s", 0)
}

func TestWhatCannotBeMirroredChangesNothing(t *testing.T) {
	forProtocols(t, func(f *fixture) {
		f.from.DeclareQueue("queue", nil)
		f.from.SendText("queue", "kept")
		f.fails("queue", "stream")
		f.fails("missing", `missing`)
		for _, name := range []string{"queue", "missing"} {
			_, err := amqptest.OpenChannel(f, f.to.Connection).QueueDeclarePassive(name, true, false, false, false, nil)
			amqptest.WantRefusal(f, err, 404)
		}
		for name, held := range map[string]amqp091.Publishing{
			"published": {Body: []byte("a")}, "different": placed(1, "other"), "longer": placed(3, "d"),
		} {
			f.from.DeclareStream(name, nil)
			f.from.SendText(name, "a", "b", "c")
			f.to.DeclareStream(name, nil)
			f.to.Send("", name, held)
			if _, err := f.run(name); !errors.Is(err, mirror.ErrOtherMessages) || f.to.Count(name) != 1 {
				f.Errorf("%s: got %v, and %d messages", name, err, f.to.Count(name))
			}
		}
		f.from.DeclareStream("s", nil)
		f.to.DeclareQueue("s", nil)
		f.fails("s", "not a stream")
		f.options.Source[0].Password = "wrong"
		f.fails("s", "answered")
		if f.from.Count("queue") != 1 {
			f.Error("the queue lost its message")
		}
	})
}

func TestASourceThatIsTrimmedPastTheMirror(t *testing.T) {
	forProtocols(t, func(f *fixture) {
		f.from.DeclareStream("s", amqp091.Table{"x-max-length": 2})
		f.from.SendText("s", "0", "1", "2")
		f.copies("s", 2)
		f.from.SendText("s", "3", "4")
		f.copies("s", 2)
		f.from.SendText("s", "5", "6", "7", "8")
		if _, err := f.run("s"); !errors.Is(err, mirror.ErrTrimmed) || !strings.Contains(err.Error(), "offsets 5 to 6") || f.to.Count("s") != 4 {
			f.Errorf("got %v, and %d messages", err, f.to.Count("s"))
		}
		f.options.AcceptGaps = true
		f.copies("s", 2)
	})
}

func TestStreamsThatRetentionHasEmptied(t *testing.T) {
	forProtocols(t, func(f *fixture) {
		expired := func(offset int64) amqp091.Publishing {
			m := placed(offset, "old")
			m.Headers["x-stream-at-time"] = 1000
			return m
		}
		hourly := amqp091.Table{"x-max-age": "1h"}
		f.from.DeclareStream("target", nil)
		f.to.DeclareStream("target", hourly)
		f.from.Send("", "target", expired(0), expired(1))
		f.copies("target", 2)
		f.copies("target", 0)

		f.from.DeclareStream("source", hourly)
		f.to.DeclareStream("source", nil)
		f.to.Send("", "source", expired(0))
		f.from.Send("", "source", expired(0))
		f.copies("source", 0)
		f.from.Send("", "source", expired(1), expired(2))
		f.fails("source", "offsets 1 to 2")

		// The way back exports from the offset that the last copy gave.
		f.options.AcceptGaps = true
		if progress, err := f.run("source"); err != nil || progress.Next != 1 {
			f.Errorf("the next offset is given as %d, and a publish would get 1: %v", progress.Next, err)
		}
	})
}

func TestErasingTheNewestAtTheSourceDoesNotStopTheMirror(t *testing.T) {
	forProtocols(t, func(f *fixture) {
		f.from.DeclareStream("room", nil)
		f.from.Send("", "room", placed(0, "kept"), placed(1, "erased"))
		f.copies("room", 2)
		f.source.Administer(func(b *broker.Broker) {
			session, err := b.Open(&auth.User{Name: auth.Guest}, "/", nil)
			amqptest.Check(f, err)
			defer session.Close()
			erased, err := session.Erase(f.Context(), broker.Erasure{Stream: "room", Offsets: []int64{1}})
			amqptest.Check(f, err)
			amqptest.WantEqual(f, erased.Streams["room"], 1)
		})
		f.findSource()
		f.copies("room", 0)
	})
}

func TestAHoleThatMayHideCompressedMessagesIsReported(t *testing.T) {
	f := newFixture(t, false)
	var notes []string
	f.options.Note = func(text string) { notes = append(notes, text) }
	for _, name := range []string{"runnel", "inner", "leading"} {
		f.from.DeclareStream(name, nil)
	}
	f.from.Send("", "runnel", placed(1, "a"), placed(4, "b"))
	f.copies("runnel", 2)

	f.options.Source = asGuest(proxy(f, f.source.Address(), math.MaxInt64, func(client io.Writer, server io.Reader) {
		greeting := make([]byte, 4096)
		count, _ := server.Read(greeting)
		_, _ = client.Write(bytes.ReplaceAll(greeting[:count], []byte("Runnel"), []byte("Rabbit")))
		passOn(client, server)
	}))
	f.from.Send("", "inner", placed(0, "a"), placed(4, "b"), placed(9, "c"))
	f.copies("inner", 3)
	f.from.Send("", "leading", placed(7, "a"))
	f.copies("leading", 1)
	if len(notes) != 2 || !strings.Contains(notes[0], `1 to 3 of "inner"`) || !strings.Contains(notes[1], `0 to 6 of "leading"`) {
		t.Errorf("got the notes %q", notes)
	}
}

func passOn(client io.Writer, server io.Reader) { _, _ = io.Copy(client, server) }

// proxy passes on connections, and breaks each once it has carried some bytes to the server. Answers go through answer.
func proxy(t testing.TB, address string, maxBytes int64, answer func(client io.Writer, server io.Reader)) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	amqptest.Check(t, err)
	var running sync.WaitGroup
	t.Cleanup(func() {
		_ = listener.Close()
		running.Wait()
	})
	running.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			server, err := net.Dial("tcp", address)
			if err != nil {
				t.Error(err)
				return
			}
			running.Go(func() {
				answer(client, server)
				_, _ = client.Close(), server.Close()
			})
			running.Go(func() {
				_, _ = io.CopyN(server, client, maxBytes)
				_ = server.(*net.TCPConn).CloseWrite()
			})
		}
	})
	return listener.Addr().String()
}

func TestFollowingSurvivesLostConnections(t *testing.T) {
	forProtocols(t, func(f *fixture) {
		const count = 300
		f.from.DeclareStream("s", nil)
		f.options.Follow, f.options.Stream = true, "s"
		f.options.Target = asGuest(proxy(f, f.target.Address(), 150<<10, passOn))
		ctx, stop := context.WithCancel(f.Context())
		defer stop()
		losses, published := 0, false
		f.options.Note = func(string) { losses++ }
		f.options.Progress = func(p mirror.Progress) {
			if !published {
				published = true
				messages := make([]amqp091.Publishing, count)
				for index := range messages {
					messages[index] = amqp091.Publishing{DeliveryMode: 2, Body: fmt.Appendf(nil, "%1000d", index)}
				}
				f.from.Send("", "s", messages...)
			}
			if p.Next == count {
				stop()
			}
		}
		if _, err := mirror.Run(ctx, f.options); !errors.Is(err, context.Canceled) || losses == 0 {
			f.Fatalf("ended with %v after %d losses", err, losses)
		}
		f.wantSame("s")
	})
}
