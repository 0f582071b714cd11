package broker

import (
	"fmt"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/runnel/runnel/amqp/internal/wire"
	"github.com/runnel/runnel/stream"
)

const importedRooms = importPieceItems + 100

func largeImport(t *testing.T) Definitions {
	policy, err := NewPolicy(PolicyDefinition{Name: "rooms", Pattern: "^room", Definition: wire.Table{"max-age": "1h"}})
	if err != nil {
		t.Fatal(err)
	}
	topology := &Topology{
		Policies:  []*Policy{policy},
		Exchanges: []ExchangeDefinition{{Name: "chat", Type: "direct", Durable: true}},
		Patches:   []StreamPatch{{Stream: "room0", Changes: wire.Table{"max-age": "2h"}}},
	}
	for number := range importedRooms {
		name := fmt.Sprint("room", number)
		topology.Queues = append(topology.Queues, QueueDefinition{Name: name, Durable: true, Arguments: wire.Table{"x-queue-type": "stream"}})
		topology.Bindings = append(topology.Bindings, BindingDefinition{Source: "chat", Destination: name, Key: name})
	}
	return Definitions{VHosts: []VHostDefinition{{Name: "chat"}}, Topologies: map[string]*Topology{"chat": topology}}
}

// The store keeps commits in order, so stopping between two of them is all that a crash can do.
func TestALargeImportIsWholeOrNothingAfterACrash(t *testing.T) {
	succeed := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	stopAtStep := func(step int) func(*Broker, Definitions) {
		return func(b *Broker, d Definitions) {
			plans, err := b.validate(d)
			succeed(err)
			plans["chat"].steps[step] = func(*VHost, *change) { _ = b.store.Close() }
			if err := b.importInPieces(d, plans); err == nil {
				t.Fatal("the import went on")
			}
		}
	}
	for _, c := range []struct {
		name  string
		run   func(*Broker, Definitions)
		whole bool
	}{
		{"before the decision", func(b *Broker, d Definitions) {
			_, err := b.noteImport(d.Topologies)
			succeed(err)
		}, false},
		{"in the first piece", stopAtStep(0), true},
		{"among the queues", stopAtStep(importPieceItems), true},
		{"among the bindings", stopAtStep(2 * importPieceItems), true},
		{"with a binding of a queue that is not durable", func(b *Broker, d Definitions) {
			passing := &Topology{Queues: []QueueDefinition{{Name: "passing"}}}
			succeed(b.Import(Definitions{VHosts: d.VHosts, Topologies: map[string]*Topology{"chat": passing}}))
			chat := d.Topologies["chat"]
			chat.Bindings = append(chat.Bindings, BindingDefinition{Source: "chat", Destination: "passing"})
			stopAtStep(importPieceItems)(b, d)
		}, true},
		{"never", func(b *Broker, d Definitions) { succeed(b.Import(d)) }, true},
	} {
		files := vfs.NewMem()
		open := func() *Broker {
			store, err := stream.Open(stream.Options{Dir: "data", FS: files})
			succeed(err)
			var seed change
			seed.save(recordSetUp, nil)
			_, err = store.Commit(&seed.batch)
			succeed(err)
			b, err := Open(store, Options{})
			succeed(err)
			return b
		}
		b := open()
		c.run(b, largeImport(t))
		b.Stop()
		_ = b.store.Close() // it may be closed already

		b = open()
		if c.whole {
			checkImported(t, c.name, b)
		} else if len(b.vhosts)+len(b.store.Logs()) > 0 {
			t.Errorf("stopped %s: a part is there", c.name)
		}
		succeed(b.store.Metadata(func(key string, _ []byte) error {
			if recordKind(key[0]) == recordImport {
				t.Errorf("stopped %s: the note %q is left", c.name, key)
			}
			return nil
		}))
		b.Stop()
		succeed(b.store.Close())
	}
}

func checkImported(t *testing.T, stopped string, b *Broker) {
	t.Helper()
	v := b.vhosts["chat"]
	if len(v.queues) != importedRooms || v.bindings != importedRooms || len(b.store.Logs()) != importedRooms {
		t.Fatalf("stopped %s: %d streams, %d bindings and %d logs", stopped, len(v.queues), v.bindings, len(b.store.Logs()))
	}
	for name, q := range v.queues {
		want := time.Hour
		if name == "room0" {
			want = 2 * time.Hour
		}
		if got := q.Settings().Retention.MaxAge; got != want {
			t.Fatalf("stopped %s: %s keeps %v, want %v", stopped, name, got, want)
		}
	}
}
