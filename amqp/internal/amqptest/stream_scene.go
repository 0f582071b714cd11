package amqptest

import (
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/runnel/runnel/amqp"
	"github.com/runnel/runnel/amqp/internal/streamclient"
	"github.com/runnel/runnel/amqp/internal/streamwire"
	"github.com/runnel/runnel/stream"
)

// StreamScene is a server on pipes with the stream "room", and a client of the stream protocol.
type StreamScene struct {
	*StreamClient
	Server *Server
}

// WithStream runs a test on a new scene, under testing/synctest.
func WithStream(t *testing.T, options amqp.Options, test func(*testing.T, StreamScene)) {
	synctest.Test(t, func(t *testing.T) {
		test(t, Start(t, Options{Store: stream.Options{FS: vfs.NewMem()}, Server: options, Pipes: true}).StreamScene())
	})
}

// StreamScene creates "room", through a client that then has publisher 0 on it.
func (s *Server) StreamScene() StreamScene {
	s.t.Helper()
	scene := StreamScene{s.Stream(), s}
	scene.Must(streamwire.KeyCreate, &streamwire.Create{Stream: "room"}, nil)
	scene.DeclarePublisher(0, "", "room")
	return scene
}

// Another is the same scene through a new client, which has no publisher.
func (s StreamScene) Another() StreamScene { return StreamScene{s.Server.Stream(), s.Server} }

// Send publishes one frame, which gets a time of its own.
func (s StreamScene) Send(entries ...streamwire.Entry) {
	s.t.Helper()
	time.Sleep(time.Second)
	s.Publish(0, entries...)
}

// Subscribe starts a subscription to "room".
func (s StreamScene) Subscribe(id streamwire.ID, position streamwire.Position, credit uint16, properties streamwire.Properties) {
	s.t.Helper()
	s.Must(streamwire.KeySubscribe, &streamwire.Subscribe{ID: id, Stream: "room", Position: position, Credit: credit, Properties: properties}, nil)
}

// WantChunks takes chunks that are each a first offset and a count, and then nothing.
func (s StreamScene) WantChunks(want ...[2]int) {
	s.t.Helper()
	for _, each := range want {
		got := s.Chunk()
		WantEqual(s.t, [2]int{int(got.Offset), got.Messages}, each)
	}
	s.WantQuiet()
}

// WantQuiet requires that the server has nothing more to send.
func (s StreamScene) WantQuiet() {
	s.t.Helper()
	Check(s.t, s.Flush())
	synctest.Wait()
	s.Must(streamwire.KeyMetadata, &streamwire.Names{}, &streamwire.Metadata{})
	WantEqual(s.t, s.Early(), 0)
}

// WantEqual ends the test unless the values are deeply equal.
func WantEqual[Value any](t testing.TB, got, want Value) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("got %.1000s, want %.1000s", fmt.Sprint(got), fmt.Sprint(want))
	}
}

// WantCode ends the test unless the error is a refusal with that code of the stream protocol.
func WantCode(t testing.TB, err error, want streamwire.Code) {
	t.Helper()
	if refusal, ok := errors.AsType[*streamclient.Refusal](err); !ok || refusal.Code != want {
		t.Fatalf("got %v, want %v", err, want)
	}
}

// Entries makes messages whose IDs count from first, each padded by that many bytes.
func Entries(first, count, padding int) (all []streamwire.Entry) {
	for id := first; id < first+count; id++ {
		all = append(all, streamwire.Entry{ID: uint64(id), Data: Data(strconv.Itoa(id) + strings.Repeat(".", padding))})
	}
	return all
}
