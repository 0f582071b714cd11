package manage_test

import (
	"net"
	"net/url"
	"testing"

	"github.com/runnel/runnel/amqp/internal/amqptest"
	"github.com/runnel/runnel/amqp/internal/streamclient"
	sw "github.com/runnel/runnel/amqp/internal/streamwire"
)

func TestStreamProtocolRoutes(t *testing.T) {
	f := start(t)
	f.channel()
	f.refused(400, "partitions", "PUT /api/stream/super-streams/%2F/s", `{"partitions": 0}`)
	f.refused(400, "either", "PUT /api/stream/super-streams/%2F/s", `{}`)
	f.want(201, "PUT /api/stream/super-streams/%2F/s", `{"binding-keys": "eu, us", "arguments": {"max-age": "1h", "max-length-bytes": 1000}}`)
	f.shows("/api/queues/%2F/s-us", `{"type": "stream", "arguments": {"x-max-age": "1h", "x-max-length-bytes": 1000}}`)

	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	go func() { _ = f.server.ServeStream(listener, "") }()
	socket, err := net.Dial("tcp", listener.Addr().String())
	check(t, err)
	defer socket.Close()
	c := &amqptest.StreamClient{Client: streamclient.New(socket)}
	check(t, c.Open(streamclient.Login{User: "guest", Password: "guest", VHost: "/"}))
	reference := sw.Reference{Name: "ada", Stream: "s-eu"}
	check(t, c.Call(sw.KeyDeclarePublisher, &sw.DeclarePublisher{ID: 3, Reference: reference}, nil))
	c.Queue(3, sw.Entry{ID: 6, Data: amqptest.Data("one")}, sw.Entry{ID: 7, FilterValue: []byte("red"), Data: amqptest.Data("two")})
	c.Out = sw.Append(c.Out, sw.KeyStoreOffset, &reference, new(sw.Number(1)))
	check(t, c.Call(sw.KeySubscribe, &sw.Subscribe{ID: 4, Stream: "s-eu", Position: sw.Position{Anchor: sw.First}, Properties: sw.Properties{"a": "b"}}, nil))
	check(t, c.Call(sw.KeyStats, new(sw.Name("s-eu")), nil))

	one := "/api/stream/connections/%2F/" + url.PathEscape(socket.LocalAddr().String()+" -> "+socket.RemoteAddr().String())
	f.shows("/api/stream/connections", `[{"protocol": "stream", "user": "guest", "client_properties": {"product": "Runnel"}}]`)
	f.shows(one+"/publishers", `[{"publisher_id": 3, "reference": "ada", "published": 2, "confirmed": 2, "errored": 0, "queue": {"name": "s-eu"}}]`)
	f.shows("/api/stream/publishers/%2F/s-us", `[]`)
	f.shows("/api/stream/consumers", `[{"subscription_id": 4, "credits": 0, "offset_lag": 2, "activity_status": "up", "properties": {"a": "b"}}]`)
	f.shows("/api/consumers", `[{"consumer_tag": "stream.subid-4", "ack_required": false}]`)
	f.shows("/api/stream/%2F/s-eu/tracking", `{"offsets": {"ada": 1}, "writers": {"ada": 7}}`)
	f.shows("/api/streams/%2F/s-eu/messages?tags=red", `{"messages": [{"offset": 1, "routing_key": "s-eu", "payload": "two"}]}`)

	f.want(204, "DELETE "+one)
	for err == nil {
		_, err = c.Next()
	}
	f.shows("/api/stream/connections/%2F", `[]`)
}
