package amqp_test

import (
	"errors"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/runnel/runnel/amqp"
	"github.com/runnel/runnel/amqp/internal/amqptest"
	"github.com/runnel/runnel/amqp/internal/wire"
	"github.com/runnel/runnel/stream"
)

// onFakeTime runs a test with a server on pipes, where waiting takes no time.
func onFakeTime(t *testing.T, options amqp.Options, test func(*testing.T, *amqptest.Server)) {
	synctest.Test(t, func(t *testing.T) {
		test(t, amqptest.Start(t, amqptest.Options{Store: stream.Options{FS: vfs.NewMem()}, Server: options, Pipes: true}))
	})
}

func TestWhatTheServerOffers(t *testing.T) {
	raw := amqptest.NewRaw(t, amqptest.InMemory(t).Socket())
	start := raw.Greet()
	if start.VersionMajor != 0 || start.VersionMinor != 9 || start.Mechanisms != "PLAIN AMQPLAIN ANONYMOUS" || start.ServerProperties["product"] != "Runnel" {
		t.Errorf("got %+v", start)
	}
	capabilities, _ := start.ServerProperties["capabilities"].(wire.Table)
	for _, name := range []string{"publisher_confirms", "basic.nack", "consumer_cancel_notify", "per_consumer_qos", "connection.blocked"} {
		if capabilities[name] != true {
			t.Errorf("no capability %s", name)
		}
	}
	want := wire.ConnectionTune{ChannelMax: 2047, FrameMax: 131072, Heartbeat: 60}
	if got := amqptest.Call[*wire.ConnectionTune](raw, 0, amqptest.StartOk("guest", "guest")); *got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

// closeCode is the code of a connection.close, or 0 for any other method.
func closeCode(method wire.Method) uint16 {
	if closed, ok := method.(*wire.ConnectionClose); ok {
		return closed.Code
	}
	return 0
}

func TestLogin(t *testing.T) {
	onFakeTime(t, amqp.Options{}, func(t *testing.T, server *amqptest.Server) {
		for _, c := range []struct {
			mechanism, response string
			want                uint16
		}{
			{"PLAIN", "\x00guest\x00guest", 0},
			{"PLAIN", "guest\x00guest\x00guest", 0},
			{"AMQPLAIN", string(wire.Table{"LOGIN": "guest", "PASSWORD": []byte("guest")}.Encode()), 0},
			{"ANONYMOUS", "", 0},
			{"PLAIN", "\x00guest\x00wrong", 403},
			{"PLAIN", "\x00nobody\x00guest", 403},
			{"PLAIN", "guest", 403},
			{"AMQPLAIN", string(wire.Table{"LOGIN": "guest"}.Encode()), 403},
			{"AMQPLAIN", "\xff", 403},
			{"EXTERNAL", "", 503},
		} {
			raw, login := amqptest.NewRaw(t, server.Socket()), amqptest.StartOk("", "")
			raw.Greet()
			login.Mechanism, login.Response = c.mechanism, c.response
			raw.Send(0, login)
			got := raw.Next().Method
			if closeCode(got) != c.want {
				t.Fatalf("%s %q: got %+v, want code %d", c.mechanism, c.response, got, c.want)
			}
			rabbits := "ACCESS_REFUSED - Login was refused using authentication mechanism " + c.mechanism + ". "
			if c.want == 403 && !strings.HasPrefix(got.(*wire.ConnectionClose).Text, rabbits) {
				t.Errorf("%s %q: got %+v, which does not begin with RabbitMQ's text", c.mechanism, c.response, got)
			}
		}
		raw := amqptest.NewRaw(t, server.Socket())
		raw.Greet()
		raw.Send(0, &wire.ConnectionStartOk{Mechanism: "PLAIN", Response: "\x00guest\x00wrong"})
		if got, err := raw.Read(); !errors.Is(err, io.EOF) {
			t.Errorf("a client without authentication_failure_close got %+v, %v", got.Method, err)
		}
	})
}

func TestAnAnonymousLoginNeedsTheDefaultUser(t *testing.T) {
	onFakeTime(t, amqp.Options{DefaultUser: "guest", DefaultPassword: "changed"}, func(t *testing.T, server *amqptest.Server) {
		raw, login := amqptest.NewRaw(t, server.Socket()), amqptest.StartOk("", "")
		raw.Greet()
		login.Mechanism, login.Response = "ANONYMOUS", ""
		raw.Send(0, login)
		wantClose(t, raw, 403, "Login was refused")
	})
}

func TestImmediateIsRefusedInRabbitMQsWords(t *testing.T) {
	raw := amqptest.InMemory(t).Raw()
	raw.Publish(1, &wire.BasicPublish{Immediate: true}, nil, nil)
	wantClose(t, raw, 540, "NOT_IMPLEMENTED - immediate=true")
}

func TestTuning(t *testing.T) {
	server := amqptest.InMemory(t)
	for tuned, want := range map[wire.ConnectionTuneOk]uint16{
		{}: 0, {ChannelMax: 1, FrameMax: 4096}: 0, {FrameMax: 4095}: 530, {FrameMax: 131073}: 530, {ChannelMax: 2048}: 530,
	} {
		raw := amqptest.NewRaw(t, server.Socket())
		raw.Greet()
		amqptest.Call[*wire.ConnectionTune](raw, 0, amqptest.StartOk("guest", "guest"))
		raw.Send(0, &tuned)
		raw.Send(0, &wire.ConnectionOpen{VirtualHost: "/"})
		if got := raw.Next().Method; closeCode(got) != want {
			t.Errorf("%+v: got %+v, want code %d", tuned, got, want)
		}
	}
	raw := server.Raw()
	amqptest.Call[*wire.ChannelOpenOk](raw, 2047, &wire.ChannelOpen{})
	if got := amqptest.Call[*wire.ConnectionClose](raw, 2048, &wire.ChannelOpen{}); got.Code != 530 {
		t.Errorf("channel 2048: got %+v", got)
	}
}

func TestHeartbeatsGoBothWays(t *testing.T) {
	onFakeTime(t, amqp.Options{}, func(t *testing.T, server *amqptest.Server) {
		const interval = 10 * time.Second
		raw := amqptest.NewRaw(t, server.Socket())
		raw.Heartbeat = uint16(interval / time.Second)
		raw.Open("guest", "guest", "/")
		heard := time.Now()
		for range 10 {
			if frame, err := raw.Frame(); err != nil || frame.Type != wire.FrameHeartbeat || time.Since(heard) > interval {
				t.Fatalf("got %+v, %v after %v", frame, err, time.Since(heard))
			}
			heard = time.Now()
			raw.Write(wire.AppendFrame(nil, wire.FrameHeartbeat, 0, nil))
		}
		if _, err := raw.Read(); !errors.Is(err, io.EOF) || time.Since(heard).Truncate(interval) != 2*interval {
			t.Errorf("silence ended with %v after %v", err, time.Since(heard))
		}
	})
}

func TestStoppingTellsClients(t *testing.T) {
	server := amqptest.InMemory(t)
	channel := server.Channel()
	server.Stop()
	amqptest.WantRefusal(t, amqptest.Await(t, channel.Closed), 320, "shutdown")
}

func TestClientsAreToldAVersionThatTheyCanParse(t *testing.T) {
	onFakeTime(t, amqp.Options{Version: "v0.1.0-dirty"}, func(t *testing.T, server *amqptest.Server) {
		told := amqptest.NewRaw(t, server.Socket()).Greet().ServerProperties
		if told["version"] != "4.2.0" || told["runnel_version"] != "v0.1.0-dirty" || told["cluster_name"] == nil {
			t.Errorf("got %v", told)
		}
	})
}

func TestAChannelCannotBeOpenedWhileItCloses(t *testing.T) {
	raw := amqptest.InMemory(t).Raw()
	amqptest.Call[*wire.ChannelClose](raw, 1, &wire.BasicGet{Queue: "missing"})
	raw.Send(1, &wire.ChannelOpen{})
	wantClose(t, raw, 504, "second 'channel.open'")
}
