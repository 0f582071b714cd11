package broker

import (
	"strconv"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/runnel/runnel/amqp/internal/auth"
	"github.com/runnel/runnel/amqp/internal/memory"
	"github.com/runnel/runnel/amqp/internal/refusal"
	"github.com/runnel/runnel/amqp/internal/wire"
	"github.com/runnel/runnel/stream"
)

func TestDefinitionsAreLimitedByCountAndBySize(t *testing.T) {
	succeed := func(errs ...error) {
		t.Helper()
		for _, err := range errs {
			if err != nil {
				t.Fatal(err)
			}
		}
	}
	store, err := stream.Open(stream.Options{Dir: "data", FS: vfs.NewMem()})
	succeed(err)
	defer store.Close()
	b, err := Open(store, Options{})
	succeed(err)
	defer b.Stop()
	s, err := b.Open(&auth.User{Name: auth.Guest}, DefaultVHost, nil)
	succeed(err)
	v := s.vhost
	_, err = s.DeclareQueue(QueueDefinition{Name: "s", Durable: true, Arguments: wire.Table{"x-queue-type": "stream"}})
	succeed(err)

	large := strings.Repeat("x", 10_000)
	definitions := map[string]func(name string) error{
		"queues": func(name string) error {
			_, err := s.DeclareQueue(QueueDefinition{Name: name, Arguments: wire.Table{"x-max-priority": int64(9)}})
			return err
		},
		"exchanges": func(name string) error {
			_, err := s.DeclareExchange(ExchangeDefinition{Name: name, Type: "direct", Arguments: wire.Table{"note": large}})
			return err
		},
		"bindings": func(name string) error {
			return s.Bind(BindingDefinition{Source: "amq.headers", Destination: "s", Arguments: wire.Table{name: large}})
		},
		"groups": func(name string) error {
			member, err := s.Consume(&ConsumerOptions{
				Queue: "s", Prefetch: 1, Window: &Window{}, Wake: func() {}, Arguments: wire.Table{"x-stream-group": name, "x-stream-filter": large},
			})
			if err == nil {
				member.Cancel()
			}
			return err
		},
	}
	wantFull := func(text func(kind string) string) {
		t.Helper()
		for kind, define := range definitions {
			if err := define("new"); refusal.KindOf(err) != refusal.Invalid || !strings.Contains(err.Error(), text(kind)) {
				t.Errorf("one more of the %s got %v", kind, err)
			}
			succeed(define("old"))
		}
	}
	for _, define := range definitions {
		succeed(define("old"))
	}

	v.memory.Add(memory.MaxDefinitionBytes)
	wantFull(func(string) string { return "512 MiB" })
	v.memory.Add(-memory.MaxDefinitionBytes)

	// The tables are padded, since making so many in earnest would take minutes.
	v.mu.Lock()
	unpad := pad(&v.queues["s"].groups, MaxGroups)
	v.omitted.queues, v.omitted.exchanges = MaxQueues-len(v.queues), MaxExchanges-len(v.exchanges)
	v.bindings += MaxBindings
	v.mu.Unlock()
	wantFull(func(kind string) string { return "000 " + kind })
	v.mu.Lock()
	unpad()
	v.mu.Unlock()

	_, queueErr := s.DeleteQueue("old", Conditions{})
	_, streamErr := s.DeleteQueue("s", Conditions{})
	succeed(queueErr, streamErr, s.DeleteExchange("old", false))
	if left := v.memory.Bytes(); left != 0 {
		t.Errorf("%d bytes are counted with nothing defined", left)
	}
}

func pad[Value any](table *map[string]*Value, size int) (undo func()) {
	original, padded := *table, make(map[string]*Value, size)
	for name, value := range original {
		padded[name] = value
	}
	for len(padded) < size {
		padded[strconv.Itoa(len(padded))] = nil
	}
	*table = padded
	return func() { *table = original }
}
