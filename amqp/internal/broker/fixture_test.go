package broker_test

import (
	"sync/atomic"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/runnel/runnel/amqp/internal/amqptest"
	"github.com/runnel/runnel/amqp/internal/auth"
	"github.com/runnel/runnel/amqp/internal/broker"
	"github.com/runnel/runnel/amqp/internal/wire"
	"github.com/runnel/runnel/stream"
)

// fixture is a broker in memory, with a session. Its one queue or stream is named s.
type fixture struct {
	t       *testing.T
	clock   amqptest.Clock
	files   vfs.FS
	store   *stream.Store
	broker  *broker.Broker
	session *broker.Session
}

// member is a consumer with a channel of its own.
type member struct {
	broker.Consumer
	window broker.Window
	// woken is set while the contract asks for a Deliver.
	woken     atomic.Bool
	prefetch  int
	cancelled bool
	stalled   bool
	held      []holding
}

func newFixture(t *testing.T) *fixture {
	f := &fixture{t: t, files: vfs.NewMem()}
	f.start()
	return f
}

func (f *fixture) start() {
	var err error
	f.store, err = stream.Open(stream.Options{Dir: "data", FS: f.files, Now: f.clock.Now, ChunkBytes: 512})
	amqptest.Check(f.t, err)
	amqptest.Check(f.t, amqptest.Seed(f.store))
	f.broker, err = broker.Open(f.store, broker.Options{})
	amqptest.Check(f.t, err)
	f.session, err = f.broker.Open(&auth.User{Name: auth.Guest}, "/", nil)
	amqptest.Check(f.t, err)
}

func (f *fixture) stop() {
	f.broker.Stop()
	amqptest.Check(f.t, f.store.Close())
}

func (f *fixture) declare(arguments wire.Table) {
	_, err := f.session.DeclareQueue(broker.QueueDefinition{Name: "s", Durable: true, Arguments: arguments})
	amqptest.Check(f.t, err)
}

func (f *fixture) send(headers wire.Table, body string) {
	publisher, properties := f.session.NewPublisher(), wire.Properties(wire.NoProperties).WithHeaders(headers.Encode())
	_, err := publisher.Publish(&broker.Message{Envelope: wire.NewEnvelope("", "s", properties), Body: []byte(body)})
	amqptest.Check(f.t, err)
	ticket, err := publisher.Commit()
	amqptest.Check(f.t, err)
	f.store.Wait(ticket)
}

func (f *fixture) consume(queue string, prefetch int, arguments wire.Table) *member {
	m := &member{prefetch: prefetch}
	var err error
	m.Consumer, err = f.session.Consume(&broker.ConsumerOptions{
		Queue: queue, Prefetch: int64(prefetch), Window: &m.window, Arguments: arguments, Wake: func() { m.woken.Store(true) },
	})
	amqptest.Check(f.t, err)
	m.woken.Store(true)
	return m
}
