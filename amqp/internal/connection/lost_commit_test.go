package connection_test

import (
	"fmt"
	"log/slog"
	"net"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/runnel/runnel/amqp/internal/amqptest"
	"github.com/runnel/runnel/amqp/internal/broker"
	"github.com/runnel/runnel/amqp/internal/connection"
	"github.com/runnel/runnel/amqp/internal/memory"
	"github.com/runnel/runnel/amqp/internal/transport"
	"github.com/runnel/runnel/amqp/internal/wire"
	"github.com/runnel/runnel/stream"
)

// deposedLeader syncs nothing, and fails every wait once it learns that it has lost the lead.
type deposedLeader struct{ learnt chan struct{} }

func (deposedLeader) Synced(ticket stream.Ticket) bool { return ticket == 0 }

func (d deposedLeader) Notify(ticket stream.Ticket, done func(error)) {
	go func() { done(d.Await(ticket)) }()
}

func (d deposedLeader) Await(stream.Ticket) error {
	<-d.learnt
	return fmt.Errorf("%w: deposed", stream.ErrClosed)
}

// connect serves one connection on a pipe, with no server around it.
func connect(t *testing.T, leader deposedLeader) *amqptest.Raw {
	store, err := stream.Open(stream.Options{Dir: "data", FS: vfs.NewMem()})
	amqptest.Check(t, err)
	amqptest.Check(t, amqptest.Seed(store))
	b, err := broker.Open(store, broker.Options{})
	amqptest.Check(t, err)
	near, far := net.Pipe()
	c := connection.New(&connection.Options{
		Broker: b, Memory: memory.NewBudget(memory.Limits{TotalBytes: 64 << 20}), Logger: slog.New(slog.DiscardHandler),
		Identity: func() map[string]string { return nil }, MaxMessageBytes: 1 << 10,
	}, transport.NewSocket(far, transport.NewPoller()), nil)
	c.WaitOn(leader)
	var serving sync.WaitGroup
	serving.Go(c.Serve)
	t.Cleanup(func() {
		_ = near.Close()
		serving.Wait()
		b.Stop()
		amqptest.Check(t, store.Close())
	})
	raw := amqptest.NewRaw(t, near)
	raw.Open("guest", "guest", "/")
	return raw
}

func TestALostCommitIsNeverVouchedFor(t *testing.T) {
	for name, c := range map[string]struct{ mode, after wire.Method }{
		"a confirm":            {mode: &wire.ConfirmSelect{}},
		"a method's answer":    {&wire.ConfirmSelect{}, &wire.BasicQos{}},
		"a channel's mistake":  {&wire.ConfirmSelect{}, &wire.BasicAck{DeliveryTag: 1}},
		"a transaction":        {&wire.TxSelect{}, &wire.TxCommit{}},
		"a channel's close":    {&wire.BasicQos{}, &wire.ChannelClose{}},
		"a connection's close": {&wire.BasicQos{}, &wire.ConnectionClose{}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				leader := deposedLeader{make(chan struct{})}
				raw := connect(t, leader)
				amqptest.Call[*wire.QueueDeclareOk](raw, 1, &wire.QueueDeclare{Queue: "q", Durable: true})
				raw.Send(1, c.mode)
				raw.Next()
				raw.Publish(1, &wire.BasicPublish{RoutingKey: "q"}, nil, nil)
				switch {
				case c.after == nil:
				case c.after.ID().IsConnection():
					raw.Send(0, c.after)
				default:
					raw.Send(1, c.after)
				}
				synctest.Wait()
				close(leader.learnt)
				if closed := amqptest.Expect[*wire.ConnectionClose](raw); closed.Code != 320 {
					t.Errorf("got %+v", closed)
				}
			})
		})
	}
}
