package streamconnection_test

import (
	"cmp"
	"io"
	"net"
	"strconv"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/runnel/runnel/amqp"
	"github.com/runnel/runnel/amqp/internal/amqptest"
	"github.com/runnel/runnel/amqp/internal/streamclient"
	sw "github.com/runnel/runnel/amqp/internal/streamwire"
)

// TestMain fails if any goroutine outlives the servers that the tests close.
func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestStreamRequestsGetRabbitMQsCodes(t *testing.T) {
	amqptest.WithStream(t, amqp.Options{}, func(t *testing.T, s amqptest.StreamScene) {
		s.Server.Channel().DeclareQueue("queue", nil)
		s.DeclarePublisher(1, "ada", "room")
		s.Subscribe(1, fromFirst, 1, nil)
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
			amqptest.WantCode(t, s.Call(each.key, each.request, nil), each.code)
		}
		s.Queue(9, amqptest.Entries(0, 1, 0)...)
		amqptest.WantEqual(t, s.Outcomes(1)[0], sw.PublisherDoesNotExist)

		var offset sw.Number
		reference := &sw.Reference{Name: "ada", Stream: "room"}
		s.Out = sw.Append(sw.Append(s.Out, sw.KeyStoreOffset, reference, new(sw.Number(8))), sw.KeyStoreOffset, reference, new(sw.Number(2)))
		s.Must(sw.KeyQueryOffset, reference, &offset)
		amqptest.WantEqual(t, offset, 2)
	})
}

func TestABadFrameClosesItsConnectionAlone(t *testing.T) {
	amqptest.WithStream(t, amqp.Options{}, func(t *testing.T, s amqptest.StreamScene) {
		for frame, code := range map[string]sw.Code{
			"\x7f\xff\xff\xff": sw.FrameTooLarge, "\x00\x00\x00\x00": sw.UnknownFrame, "\x00\x00\x00\x04\x00\x63\x00\x01": sw.UnknownFrame,
			"\x00\x00\x00\x05\x00\x07\x00\x01\x00": sw.UnknownFrame,
			// A whole message, and then one that is cut short.
			"\x00\x00\x00\x21\x00\x02\x00\x01\x00\x00\x00\x00\x02" + strings.Repeat("\x00", 23) + "\x09": sw.UnknownFrame,
		} {
			other := s.Another()
			other.DeclarePublisher(0, "", "room")
			other.Out = append(other.Out, frame...)
			_, err := other.Next()
			amqptest.WantCode(t, err, code)
		}
		early := streamclient.New(s.Server.StreamSocket())
		amqptest.WantCode(t, early.Call(sw.KeyOpen, new(sw.Name("/")), nil), sw.UnknownFrame)
		s.Send(amqptest.Entries(0, 1, 0)...)
		amqptest.WantEqual(t, s.Server.Channel().Count("room"), 1)
	})
}

// A frame with this many entries is answered in parts, while confirms of the frame before it are waiting.
func TestALongFrameThatIsRefusedGetsAnErrorForEachEntry(t *testing.T) {
	const count = 17_000
	amqptest.WithStream(t, amqp.Options{}, func(t *testing.T, s amqptest.StreamScene) {
		s.Send(amqptest.Entries(0, 100, 100)...) // which gives the connection its large buffer
		s.Queue(0, amqptest.Entries(count, 1, 0)...)
		s.Queue(9, amqptest.Entries(0, count, 0)...)
		codes := s.Outcomes(count + 1)
		amqptest.WantEqual(t, []sw.Code{codes[0], codes[count-1], codes[count]}, []sw.Code{sw.PublisherDoesNotExist, sw.PublisherDoesNotExist, sw.OK})
		s.WantQuiet()
	})
}

func TestStreamHeartbeats(t *testing.T) {
	amqptest.WithStream(t, amqp.Options{}, func(t *testing.T, s amqptest.StreamScene) {
		c, start := streamclient.New(s.Server.StreamSocket()), time.Now()
		amqptest.Check(t, c.Authenticate(streamclient.Login{User: "guest", Password: "guest"}))
		amqptest.Check(t, c.Expect(sw.KeyTune))
		c.Out = sw.Append(c.Out, sw.KeyTune, &sw.Tune{HeartbeatSeconds: 4})
		amqptest.Check(t, c.Call(sw.KeyOpen, new(sw.Name("/")), nil))
		heard := 0
		for c.Expect(sw.KeyHeartbeat) == nil {
			heard++
		}
		amqptest.WantEqual(t, heard >= 2 && time.Since(start).Round(time.Second) == 8*time.Second, true)

		_, err := s.Server.StreamSocket().Read(make([]byte, 1))
		amqptest.WantEqual(t, []any{err, time.Since(start).Round(time.Second)}, []any{io.EOF, 18 * time.Second})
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
		amqptest.WantEqual(t, []string{c.Connection["advertised_host"], c.Connection["advertised_port"], c.Server["version"]}, want)
		amqptest.WantEqual(t, []string{metadata.Brokers[0].Host, strconv.Itoa(int(metadata.Brokers[0].Port))}, want[:2])
		amqptest.WantEqual(t, []sw.Code{metadata.Streams[0].Code, metadata.Streams[1].Code}, []sw.Code{sw.OK, sw.StreamDoesNotExist})
		amqptest.Check(t, c.Close())
	}
}

func TestOnlyTheAnswerThatLeavesAConnectionUnusedIsHeldBack(t *testing.T) {
	amqptest.WithStream(t, amqp.Options{}, func(t *testing.T, s amqptest.StreamScene) {
		held := func(key sw.Key) bool {
			start := time.Now()
			s.Must(key, new(sw.ID(0)), nil)
			return time.Since(start) > 0
		}
		s.Subscribe(0, fromFirst, 1, nil)
		amqptest.WantEqual(t, []bool{held(sw.KeyUnsubscribe), held(sw.KeyDeletePublisher)}, []bool{false, true})
		s.DeclarePublisher(0, "", "room")
		s.Subscribe(0, fromFirst, 1, nil)
		amqptest.WantEqual(t, []bool{held(sw.KeyDeletePublisher), held(sw.KeyUnsubscribe)}, []bool{false, true})
	})
}
