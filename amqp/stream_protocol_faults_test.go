package amqp_test

import (
	"bytes"
	"io"
	"log/slog"
	"slices"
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

func TestStreamRightsAreThoseOfTheStreamsName(t *testing.T) {
	amqptest.WithStream(t, amqp.Options{}, func(t *testing.T, s amqptest.StreamScene) {
		b := s.Server.AMQP.Internals()
		grant(t, b, "ada", nil, 0)
		allow := func(write string) {
			permission, err := auth.NewPermission("", write, "")
			amqptest.Check(t, err)
			_, err = b.SetPermission("ada", broker.DefaultVHost, permission)
			amqptest.Check(t, err)
		}
		allow("^room$")
		_, err := s.Server.StreamAs("ada", "wrong", "/")
		amqptest.WantCode(t, err, sw.AuthenticationFailure)
		_, err = s.Server.StreamAs("ada", "secret", "none")
		amqptest.WantCode(t, err, sw.VHostAccessFailure)
		ada, err := s.Server.StreamAs("ada", "secret", "/")
		amqptest.Check(t, err)
		for key, request := range map[sw.Key]sw.Content{
			sw.KeyCreate: &sw.Create{Stream: "room"}, sw.KeyDelete: new(sw.Name("room")), sw.KeyStats: new(sw.Name("room")),
			sw.KeySubscribe: &sw.Subscribe{Stream: "room", Position: fromFirst}, sw.KeyDeleteSuperStream: new(sw.Name("room")),
			sw.KeyQueryOffset: &sw.Reference{Name: "a", Stream: "room"}, sw.KeyQuerySequence: &sw.Reference{Name: "a", Stream: "room"},
		} {
			amqptest.WantCode(t, ada.Call(key, request, nil), sw.AccessRefused)
		}
		ada.DeclarePublisher(0, "", "room")
		ada.Publish(0, amqptest.Entries(0, 1, 0)...)
		allow("^amq.default$")
		ada.Queue(0, amqptest.Entries(0, 1, 0)...)
		amqptest.WantEqual(t, ada.Outcomes(1)[0], sw.AccessRefused)
	})
}

// FuzzStreamSession sends any bytes on an open connection. The server must not
// fail, and must have given back all its memory once the client has gone.
func FuzzStreamSession(f *testing.F) {
	seed := &amqptest.StreamClient{Client: streamclient.New(nil)}
	seed.Queue(0, append(amqptest.Entries(0, 2, 0), subEntry(2, amqptest.Entries(2, 2, 0)...))...)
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
		amqptest.WithStream(t, amqp.Options{Logger: logger}, func(t *testing.T, s amqptest.StreamScene) {
			go func() { _, _ = io.Copy(io.Discard, s.Socket) }()
			_, _ = s.Socket.Write(input) // the server may close first
			synctest.Wait()
			amqptest.Check(t, s.Socket.Close())
			time.Sleep(5 * time.Second)
			amqptest.WantEqual(t, s.Server.AMQP.MemoryUse(), memory.Use{})
		})
		amqptest.WantEqual(t, logged.String(), "")
	})
}
