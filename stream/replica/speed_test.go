package replica

import (
	"context"
	"net"
	"testing"

	"github.com/runnel/runnel/stream"
)

// leadOnLoopback founds three nodes on real disks and sockets, and returns the leader's store.
func leadOnLoopback(b *testing.B) *stream.Store {
	members, listeners := map[string]string{}, map[string]net.Listener{}
	for _, name := range []string{"a", "b", "c"} {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		check(b, err)
		members[name], listeners[name] = listener.Addr().String(), listener
	}
	stores := make(chan *stream.Store)
	for name, listener := range listeners {
		node, err := Open(Options{
			Name: name, Members: members, Secret: secret, Listener: listener, Store: stream.Options{Dir: b.TempDir()},
			Lead: func(ctx context.Context, store *stream.Store) {
				select {
				case stores <- store:
				case <-ctx.Done():
				}
				<-ctx.Done()
			},
		})
		check(b, err)
		b.Cleanup(func() { check(b, node.Close()) })
	}
	return <-stores
}

// BenchmarkCommit times a message's way to a majority's disks, with all three nodes in this process.
func BenchmarkCommit(b *testing.B) {
	for _, shape := range []struct {
		name                       string
		bytes, perCommit, inFlight int
	}{
		{"serial", 128, 1, 1},
		{"bulk", 128, 250, 32},
		{"large", 16 << 20, 1, 2},
	} {
		b.Run(shape.name, func(b *testing.B) {
			store := leadOnLoopback(b)
			var batch stream.Batch
			log := store.CreateLog(&batch, stream.LogOptions{})
			entry := &stream.Entry{Body: make([]byte, shape.bytes), Size: int64(shape.bytes)}
			tickets := make([]stream.Ticket, shape.inFlight)
			b.SetBytes(int64(shape.bytes * shape.perCommit))
			b.ReportAllocs()
			for i := 0; b.Loop(); i++ {
				for range shape.perCommit {
					batch.Append(log, entry)
				}
				ticket, err := store.Commit(&batch)
				check(b, err)
				tickets[i%len(tickets)] = ticket
				check(b, store.Await(tickets[(i+1)%len(tickets)]))
			}
		})
	}
}
