package amqp_test

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"log/slog"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/runnel/runnel/amqp"
	"github.com/runnel/runnel/amqp/internal/amqptest"
	"github.com/runnel/runnel/amqp/internal/auth"
	"github.com/runnel/runnel/amqp/internal/broker"
	"github.com/runnel/runnel/amqp/internal/memory"
	"github.com/runnel/runnel/amqp/internal/streamclient"
	sw "github.com/runnel/runnel/amqp/internal/streamwire"
)

func TestStreamRequestsGetRabbitMQsCodes(t *testing.T) {
	withStream(t, amqp.Options{}, func(t *testing.T, s streamScene) {
		s.server.Channel().DeclareQueue("queue", nil)
		s.DeclarePublisher(1, "ada", "room")
		s.subscribe(1, fromFirst, 1, nil)
		publisher := func(id sw.ID, name, stream string) sw.Content {
			return &sw.DeclarePublisher{ID: id, Reference: sw.Reference{Name: name, Stream: stream}}
		}
		for _, each := range []struct {
			key     sw.Key
			request sw.Content
			code    sw.Code
		}{
			{sw.KeyCreate, &sw.Create{Stream: "room"}, sw.StreamAlreadyExists},
			{sw.KeyCreate, &sw.Create{Stream: "room", Arguments: sw.Properties{"max-age": "1h"}}, sw.PreconditionFailed},
			{sw.KeyCreate, &sw.Create{Stream: "new", Arguments: sw.Properties{"max-length-bytes": "lots"}}, sw.PreconditionFailed},
			{sw.KeyCreate, &sw.Create{Stream: "amq.new"}, sw.PreconditionFailed},
			{sw.KeyCreate, &sw.Create{}, sw.PreconditionFailed},
			{sw.KeyCreateSuperStream, &sw.CreateSuperStream{Name: "s", Partitions: []string{"a", "a"}, BindingKeys: []string{"0", "1"}}, sw.PreconditionFailed},
			{sw.KeyDelete, new(sw.Name("queue")), sw.StreamDoesNotExist},
			{sw.KeyDeclarePublisher, publisher(0, "", "room"), sw.PreconditionFailed},
			{sw.KeyDeclarePublisher, publisher(2, "ada", "room"), sw.PreconditionFailed},
			{sw.KeyDeclarePublisher, publisher(2, strings.Repeat("a", 256), "room"), sw.PreconditionFailed},
			{sw.KeyDeclarePublisher, publisher(2, "", "queue"), sw.StreamDoesNotExist},
			{sw.KeyDeletePublisher, new(sw.ID(9)), sw.PublisherDoesNotExist},
			{sw.KeySubscribe, &sw.Subscribe{ID: 1, Stream: "room", Position: fromFirst}, sw.SubscriptionAlreadyExists},
			{sw.KeySubscribe, &sw.Subscribe{Stream: "room", Position: fromFirst, Properties: sw.Properties{"single-active-consumer": "true"}}, sw.PreconditionFailed},
			{sw.KeyUnsubscribe, new(sw.ID(9)), sw.SubscriptionDoesNotExist},
			{sw.KeyQueryOffset, &sw.Reference{Name: "ada", Stream: "room"}, sw.NoOffset},
			{sw.KeyQueryOffset, &sw.Reference{Name: "ada", Stream: "none"}, sw.StreamDoesNotExist},
		} {
			wantCode(t, s.Call(each.key, each.request, nil), each.code)
		}
		s.Queue(9, entries(0, 1, 0)...)
		wantEqual(t, s.Outcomes(1)[0], sw.PublisherDoesNotExist)

		var offset sw.Number
		reference := &sw.Reference{Name: "ada", Stream: "room"}
		s.Out = sw.Append(sw.Append(s.Out, sw.KeyStoreOffset, reference, new(sw.Number(8))), sw.KeyStoreOffset, reference, new(sw.Number(2)))
		s.Must(sw.KeyQueryOffset, reference, &offset)
		wantEqual(t, offset, 2)
	})
}

func TestStreamRightsAreThoseOfTheStreamsName(t *testing.T) {
	withStream(t, amqp.Options{}, func(t *testing.T, s streamScene) {
		b := s.server.AMQP.Internals()
		grant(t, b, "ada", nil, 0)
		allow := func(write string) {
			permission, err := auth.NewPermission("", write, "")
			amqptest.Check(t, err)
			_, err = b.SetPermission("ada", broker.DefaultVHost, permission)
			amqptest.Check(t, err)
		}
		allow("^room$")
		_, err := s.server.StreamAs("ada", "wrong", "/")
		wantCode(t, err, sw.AuthenticationFailure)
		_, err = s.server.StreamAs("ada", "secret", "none")
		wantCode(t, err, sw.VHostAccessFailure)
		ada, err := s.server.StreamAs("ada", "secret", "/")
		amqptest.Check(t, err)
		for key, request := range map[sw.Key]sw.Content{
			sw.KeyCreate: &sw.Create{Stream: "room"}, sw.KeyDelete: new(sw.Name("room")), sw.KeyStats: new(sw.Name("room")),
			sw.KeySubscribe: &sw.Subscribe{Stream: "room", Position: fromFirst}, sw.KeyDeleteSuperStream: new(sw.Name("room")),
			sw.KeyQueryOffset: &sw.Reference{Name: "a", Stream: "room"}, sw.KeyQuerySequence: &sw.Reference{Name: "a", Stream: "room"},
		} {
			wantCode(t, ada.Call(key, request, nil), sw.AccessRefused)
		}
		ada.DeclarePublisher(0, "", "room")
		ada.Publish(0, entries(0, 1, 0)...)
		allow("^amq.default$")
		ada.Queue(0, entries(0, 1, 0)...)
		wantEqual(t, ada.Outcomes(1)[0], sw.AccessRefused)
	})
}

func TestABadFrameClosesItsConnectionAlone(t *testing.T) {
	withStream(t, amqp.Options{}, func(t *testing.T, s streamScene) {
		for frame, code := range map[string]sw.Code{
			"\x7f\xff\xff\xff": sw.FrameTooLarge, "\x00\x00\x00\x00": sw.UnknownFrame, "\x00\x00\x00\x04\x00\x63\x00\x01": sw.UnknownFrame,
			"\x00\x00\x00\x05\x00\x07\x00\x01\x00": sw.UnknownFrame,
			// A whole message, and then one that is cut short.
			"\x00\x00\x00\x21\x00\x02\x00\x01\x00\x00\x00\x00\x02" + strings.Repeat("\x00", 23) + "\x09": sw.UnknownFrame,
		} {
			other := s.another()
			other.DeclarePublisher(0, "", "room")
			other.Out = append(other.Out, frame...)
			_, err := other.Next()
			wantCode(t, err, code)
		}
		early := streamclient.New(s.server.StreamSocket())
		wantCode(t, early.Call(sw.KeyOpen, new(sw.Name("/")), nil), sw.UnknownFrame)
		s.send(entries(0, 1, 0)...)
		wantEqual(t, s.server.Channel().Count("room"), 1)
	})
}

// A frame with this many entries is answered in parts, while confirms of the frame before it are waiting.
func TestALongFrameThatIsRefusedGetsAnErrorForEachEntry(t *testing.T) {
	const count = 17_000
	withStream(t, amqp.Options{}, func(t *testing.T, s streamScene) {
		s.send(entries(0, 100, 100)...) // which gives the connection its large buffer
		s.Queue(0, entries(count, 1, 0)...)
		s.Queue(9, entries(0, count, 0)...)
		codes := s.Outcomes(count + 1)
		wantEqual(t, []sw.Code{codes[0], codes[count-1], codes[count]}, []sw.Code{sw.PublisherDoesNotExist, sw.PublisherDoesNotExist, sw.OK})
		s.wantQuiet()
	})
}

func TestStreamHeartbeats(t *testing.T) {
	withStream(t, amqp.Options{}, func(t *testing.T, s streamScene) {
		c, start := streamclient.New(s.server.StreamSocket()), time.Now()
		amqptest.Check(t, c.Authenticate(streamclient.Login{User: "guest", Password: "guest"}))
		amqptest.Check(t, c.Expect(sw.KeyTune))
		c.Out = sw.Append(c.Out, sw.KeyTune, &sw.Tune{HeartbeatSeconds: 4})
		amqptest.Check(t, c.Call(sw.KeyOpen, new(sw.Name("/")), nil))
		heard := 0
		for c.Expect(sw.KeyHeartbeat) == nil {
			heard++
		}
		wantEqual(t, heard >= 2 && time.Since(start).Round(time.Second) == 8*time.Second, true)

		_, err := s.server.StreamSocket().Read(make([]byte, 1))
		wantEqual(t, []any{err, time.Since(start).Round(time.Second)}, []any{io.EOF, 18 * time.Second})
	})
}

func TestAStalledStreamClientHoldsBoundedMemory(t *testing.T) {
	withStream(t, amqp.Options{MemoryLimit: 1 << 20}, func(t *testing.T, s streamScene) {
		for frame := range 5 {
			s.send(entries(300*frame, 300, 1000)...)
		}
		stalled := s.another()
		stalled.subscribe(0, fromFirst, 1000, nil)
		// With no buffer left to borrow, this one gets smaller chunks.
		s.subscribe(0, fromFirst, 1000, nil)
		for next := int64(0); next < 1500; {
			chunk := s.Chunk()
			wantEqual(t, chunk.Offset, next)
			next += int64(chunk.Messages)
		}
		// One that never reads its answers is no longer read from.
		stalled.Queue(9, entries(0, 50_000, 0)...)
		stalled.Queue(9, entries(0, 50_000, 0)...)
		amqptest.Check(t, stalled.Socket.SetWriteDeadline(time.Now().Add(time.Second)))
		wantEqual(t, errors.Is(stalled.Flush(), os.ErrDeadlineExceeded), true)
	})
}

func TestOpenAndMetadataNameTheNodeThatWasAsked(t *testing.T) {
	server := amqptest.InMemory(t)
	server.Channel().DeclareStream("room", nil)
	for _, each := range []struct{ advertise, host, port string }{
		{"", "127.0.0.1", ""}, {"runnel.example:1", "runnel.example", "1"}, {"[::1]", "::1", ""},
	} {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		amqptest.Check(t, err)
		running := server.AMQP
		go func() { _ = running.ServeStream(listener, each.advertise) }()
		socket, err := net.Dial("tcp", listener.Addr().String())
		amqptest.Check(t, err)
		c := streamclient.New(socket)
		amqptest.Check(t, c.Open(streamclient.Login{User: "guest", Password: "guest", VHost: "/"}))
		var metadata sw.Metadata
		amqptest.Check(t, c.Call(sw.KeyMetadata, &sw.Names{"room", "none"}, &metadata))
		want := []string{each.host, cmp.Or(each.port, strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)), "4.2.0"}
		wantEqual(t, []string{c.Connection["advertised_host"], c.Connection["advertised_port"], c.Server["version"]}, want)
		wantEqual(t, []string{metadata.Brokers[0].Host, strconv.Itoa(int(metadata.Brokers[0].Port))}, want[:2])
		wantEqual(t, []sw.Code{metadata.Streams[0].Code, metadata.Streams[1].Code}, []sw.Code{sw.OK, sw.StreamDoesNotExist})
		amqptest.Check(t, c.Close())
	}
}

func TestTheStreamProtocolDoesNotAllocateForEachMessage(t *testing.T) {
	const count = 2000
	c := amqptest.InMemory(t).Stream()
	c.Must(sw.KeyCreate, &sw.Create{Stream: "room"}, nil)
	c.DeclarePublisher(0, "ada", "room")
	c.Must(sw.KeySubscribe, &sw.Subscribe{Stream: "room", Position: fromFirst, Credit: 30_000}, nil)
	frame := entries(0, count, 100)
	allocations := testing.AllocsPerRun(5, func() {
		for index := range frame {
			frame[index].ID += count
		}
		c.Queue(0, frame...)
		for missing := 2 * count; missing > 0; {
			got, err := c.Next()
			if got.Key == sw.KeyDeliver {
				err = new(sw.Chunk).ParseDeliver(got, func(int64, []byte) { missing-- })
			} else if err == nil {
				err = sw.ParseOutcomes(got, func(sw.ID, uint64, sw.Code) { missing-- })
			}
			amqptest.Check(t, err)
		}
	})
	if allocations > count/10 {
		t.Errorf("%d messages took %v allocations", count, allocations)
	}
}

// FuzzStreamSession sends any bytes on an open connection. The server must not
// fail, and must have given back all its memory once the client has gone.
func FuzzStreamSession(f *testing.F) {
	seed := &amqptest.StreamClient{Client: streamclient.New(nil)}
	seed.Queue(0, append(entries(0, 2, 0), subEntry(2, entries(2, 2, 0)...))...)
	for key, request := range map[sw.Key]sw.Content{
		sw.KeySubscribe:         &sw.Subscribe{Stream: "room", Position: fromFirst, Credit: 1, Properties: sw.Properties{"filter.0": "a", "match-unfiltered": "true"}},
		sw.KeyCreateSuperStream: &sw.CreateSuperStream{Name: "s", Partitions: []string{"s-0"}, BindingKeys: []string{"0"}},
		sw.KeyDelete:            new(sw.Name("room")), sw.KeyQuerySequence: &sw.Reference{Name: "a", Stream: "room"},
	} {
		f.Add(sw.AppendCredit(sw.Append(slices.Clone(seed.Out), key, new(sw.Correlation), request), 0, 1))
	}
	f.Fuzz(func(t *testing.T, input []byte) {
		var logged bytes.Buffer
		logger := slog.New(slog.NewTextHandler(&logged, &slog.HandlerOptions{Level: slog.LevelError}))
		withStream(t, amqp.Options{Logger: logger}, func(t *testing.T, s streamScene) {
			go func() { _, _ = io.Copy(io.Discard, s.Socket) }()
			_, _ = s.Socket.Write(input) // the server may close first
			synctest.Wait()
			amqptest.Check(t, s.Socket.Close())
			time.Sleep(5 * time.Second)
			wantEqual(t, s.server.AMQP.MemoryUse(), memory.Use{})
		})
		wantEqual(t, logged.String(), "")
	})
}
