package amqp_test

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/runnel/runnel/amqp/internal/amqptest"
	"github.com/runnel/runnel/amqp/internal/auth"
	"github.com/runnel/runnel/amqp/internal/broker"
	"github.com/runnel/runnel/amqp/internal/wire"
)

// everyMethod finds the methods by asking the codec, so a new one cannot be left out.
func everyMethod(t *testing.T) (methods []wire.Method) {
	for id := range uint32(100 << 8) {
		payload := binary.BigEndian.AppendUint32(nil, id>>8<<16|id&0xff)
		method, err := wire.ParseMethod(payload)
		for ; errors.Is(err, wire.ErrSyntax) && len(payload) < 64; method, err = wire.ParseMethod(payload) {
			payload = append(payload, 0)
		}
		if err == nil {
			methods = append(methods, method)
		}
	}
	if len(methods) < 60 {
		t.Fatalf("found only %d methods", len(methods))
	}
	return methods
}

func TestEveryMethodIsRefusedBeforeTheConnectionIsOpen(t *testing.T) {
	server := amqptest.InMemory(t)
	handshake := []wire.Method{amqptest.StartOk("guest", "guest"), &wire.ConnectionTuneOk{}, &wire.ConnectionOpen{VirtualHost: "/"}}
	for _, method := range everyMethod(t) {
		for done, expected := range handshake {
			for channel, want := range []uint16{503, 505} {
				if _, closing := method.(*wire.ConnectionClose); channel == 0 && (closing || method.ID() == expected.ID()) {
					continue
				}
				raw := amqptest.NewRaw(t, server.Socket())
				raw.Greet()
				for _, step := range handshake[:done] {
					raw.Send(0, step)
				}
				raw.Send(uint16(channel), method)
				if done > 0 {
					amqptest.Expect[*wire.ConnectionTune](raw)
				}
				if got := amqptest.Expect[*wire.ConnectionClose](raw); got.Code != want {
					t.Errorf("%v on channel %d in place of %v: %d %s, want %d", method.ID(), channel, expected.ID(), got.Code, got.Text, want)
				}
				raw.Socket.Close()
			}
		}
	}
}

// guarded lists what each method needs, as a right and a name. A passive declare needs nothing.
var guarded = []struct {
	method wire.Method
	needs  []string
}{
	{&wire.ExchangeDeclare{Exchange: "new", Type: "direct"}, []string{"configure new"}},
	{&wire.ExchangeDeclare{Exchange: "new2", Type: "direct", Arguments: wire.Table{"alternate-exchange": "x"}}, []string{"configure new2", "read new2", "write x"}},
	{&wire.ExchangeDeclare{Exchange: "x", Passive: true}, nil},
	{&wire.ExchangeBind{Destination: "new", Source: "x"}, []string{"write new", "read x"}},
	{&wire.ExchangeUnbind{Destination: "new", Source: "x"}, []string{"write new", "read x"}},
	{&wire.ExchangeDelete{Exchange: "new"}, []string{"configure new"}},
	{&wire.QueueDeclare{Queue: "new"}, []string{"configure new"}},
	{&wire.QueueDeclare{Exclusive: true}, []string{"configure amq.gen-"}},
	{&wire.QueueDeclare{Queue: "new2", Arguments: wire.Table{"x-dead-letter-exchange": "x"}}, []string{"configure new2", "read new2", "write x"}},
	{&wire.QueueDeclare{Queue: "q", Passive: true}, nil},
	{&wire.QueueBind{Queue: "q", Exchange: "x"}, []string{"write q", "read x"}},
	{&wire.QueueUnbind{Queue: "q", Exchange: "x"}, []string{"write q", "read x"}},
	{&wire.QueuePurge{Queue: "q"}, []string{"read q"}},
	{&wire.QueueDelete{Queue: "new"}, []string{"configure new"}},
	{&wire.BasicGet{Queue: "q"}, []string{"read q"}},
	{&wire.BasicConsume{Queue: "q"}, []string{"read q"}},
	{&wire.BasicConsume{Queue: "s"}, []string{"read s"}},
	{&wire.BasicConsume{Queue: "s", Arguments: wire.Table{"x-stream-group": "g"}}, []string{"read s"}},
	{&wire.BasicPublish{Exchange: "x"}, []string{"write x"}},
	{&wire.BasicPublish{RoutingKey: "s"}, []string{"write amq.default"}},
}

// grant makes a user who has the needs but for the one at that index.
func grant(t *testing.T, b *broker.Broker, user string, needs []string, without int) {
	patterns := map[string]string{}
	for index, need := range needs {
		if right, name, _ := strings.Cut(need, " "); index != without {
			patterns[right] = "^" + name
		}
	}
	permission, err := auth.NewPermission(patterns["configure"], patterns["write"], patterns["read"])
	amqptest.Check(t, err)
	_, err = b.PutUser(user, func(user *auth.User, _ bool) error {
		user.Password = amqptest.QuickPassword("secret")
		return nil
	})
	amqptest.Check(t, err)
	_, err = b.SetPermission(user, "/", permission)
	amqptest.Check(t, err)
}

func TestEachMethodNeedsExactlyItsPermissions(t *testing.T) {
	server := amqptest.InMemory(t)
	channel := server.Channel()
	amqptest.Check(t, channel.ExchangeDeclare("x", "direct", true, false, false, false, nil))
	channel.DeclareQueue("q", nil)
	channel.DeclareStream("s", nil)
	server.Administer(func(b *broker.Broker) {
		for row, each := range guarded {
			for without := range len(each.needs) + 1 {
				grant(t, b, fmt.Sprint(row, "-", without), each.needs, without)
			}
		}
	})
	for row, each := range guarded {
		for without := range len(each.needs) + 1 {
			raw := amqptest.NewRaw(t, server.Socket())
			raw.Open(fmt.Sprint(row, "-", without), "secret", "/")
			amqptest.Call[*wire.BasicQosOk](raw, 1, &wire.BasicQos{PrefetchCount: 1})
			amqptest.Call[*wire.ConfirmSelectOk](raw, 1, &wire.ConfirmSelect{})
			if publish, ok := each.method.(*wire.BasicPublish); ok {
				raw.Publish(1, publish, nil, nil)
			} else {
				raw.Send(1, each.method)
			}
			answer := raw.Next().Method
			closed, refused := answer.(*wire.ChannelClose)
			if without == len(each.needs) {
				if refused {
					t.Errorf("%v with %q: %s", each.method.ID(), each.needs, closed.Text)
				}
			} else if right, name, _ := strings.Cut(each.needs[without], " "); !refused || closed.Code != 403 ||
				!strings.Contains(closed.Text, right+" access") || !strings.Contains(closed.Text, "'"+name) {
				t.Errorf("%v without %q: %+v", each.method.ID(), each.needs[without], answer)
			}
			raw.Socket.Close()
		}
	}
}

func TestAVHostNeedsAPermission(t *testing.T) {
	server := amqptest.InMemory(t)
	server.Administer(func(b *broker.Broker) {
		_, err := b.PutVHost(broker.VHostDefinition{Name: "private"})
		amqptest.Check(t, err)
	})
	for _, vhost := range []string{"private", "missing"} {
		raw := amqptest.NewRaw(t, server.Socket())
		raw.Greet()
		amqptest.Call[*wire.ConnectionTune](raw, 0, amqptest.StartOk("guest", "guest"))
		raw.Send(0, &wire.ConnectionTuneOk{})
		if got := amqptest.Call[*wire.ConnectionClose](raw, 0, &wire.ConnectionOpen{VirtualHost: vhost}); got.Code != 530 {
			t.Errorf("%s: %d %s", vhost, got.Code, got.Text)
		}
		raw.Socket.Close()
	}
}

func TestAHandshakeNeedsThePasswordThatHoldsAtItsEnd(t *testing.T) {
	for _, password := range []string{"guest", "new"} {
		server := amqptest.InMemory(t)
		raw := amqptest.NewRaw(t, server.Socket())
		raw.Greet()
		amqptest.Call[*wire.ConnectionTune](raw, 0, amqptest.StartOk("guest", "guest"))
		change := httptest.NewRequestWithContext(t.Context(), http.MethodPut, "http://localhost/api/users/guest",
			strings.NewReader(`{"password": "`+password+`", "tags": "monitoring"}`))
		change.RemoteAddr = "127.0.0.1:1"
		change.SetBasicAuth("guest", "guest")
		recorder := httptest.NewRecorder()
		server.AMQP.Handler().ServeHTTP(recorder, change)
		if recorder.Code != http.StatusNoContent {
			t.Fatalf("the user was not changed: %s", recorder.Body)
		}
		raw.Send(0, &wire.ConnectionTuneOk{})
		if open := (&wire.ConnectionOpen{VirtualHost: "/"}); password == "guest" {
			amqptest.Call[*wire.ConnectionOpenOk](raw, 0, open)
		} else {
			raw.Send(0, open)
			wantClose(t, raw, 403, "login refused")
		}
		raw.Socket.Close()
	}
}
