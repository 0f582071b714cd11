package bench

import (
	"net"
	"testing"

	"github.com/runnel/runnel/amqp"
	"github.com/runnel/runnel/stream"
)

// startBroker runs a Runnel until the test ends, and returns its URL.
func startBroker(t *testing.T) string {
	t.Helper()
	store, err := stream.Open(stream.Options{Dir: t.TempDir()})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := store.Close(); err != nil {
			t.Error(err)
		}
	})
	server, err := amqp.NewServer(store, amqp.Options{})
	if err != nil {
		t.Fatal(err)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { _ = server.Close() })
	return "amqp://guest:guest@" + listener.Addr().String() + "/"
}
