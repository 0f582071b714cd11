package main

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/runnel/runnel/cmd/runnel/internal/record"
)

var serviceNames = []string{"billing", "mail", "stock", "shipping", "fraud", "search"}

// orderInterval keeps the load of each publisher small, however long the test takes.
const orderInterval = 4 * time.Millisecond

// orderSystem is publishers, and a fanout exchange with a queue for each service and a stream for the history.
type orderSystem struct {
	t       *testing.T
	old     *amqp091.Channel
	orders  *tally
	handled map[string]*tally
	// queues are the channels on which the services read their queues.
	queues map[string]*amqp091.Channel

	numbered             atomic.Int64
	stop                 context.CancelFunc
	publishing, handling sync.WaitGroup
}

func startOrderSystem(t *testing.T, url string) *orderSystem {
	o := &orderSystem{t: t, orders: newTally(), handled: map[string]*tally{}, queues: map[string]*amqp091.Channel{}}
	t.Cleanup(o.handling.Wait) // once the connections have closed
	o.old = o.open(url)
	must(t, o.old.ExchangeDeclare("events", amqp091.ExchangeFanout, true, false, false, false, nil))
	bind := func(name string, arguments amqp091.Table) {
		_, err := o.old.QueueDeclare(name, true, false, false, false, arguments)
		must(t, err)
		must(t, o.old.QueueBind(name, "", "events", false, nil))
	}
	bind("events-log", amqp091.Table{"x-queue-type": "stream", "x-max-age": "7D"})
	for _, name := range serviceNames {
		bind(name, nil)
		o.handled[name] = newTally()
		o.queues[name] = o.serve(name, url, name, nil)
	}
	o.startPublishers(url)
	return o
}

func (o *orderSystem) open(url string) *amqp091.Channel {
	connection, err := amqp091.Dial(url)
	must(o.t, err)
	o.t.Cleanup(func() { _ = connection.Close() })
	channel, err := connection.Channel()
	must(o.t, err)
	must(o.t, channel.Qos(1000, 0, false))
	return channel
}

func (o *orderSystem) serve(name, url, queue string, arguments amqp091.Table) *amqp091.Channel {
	channel, handled := o.open(url), o.handled[name]
	deliveries, err := channel.Consume(queue, name, false, false, false, false, arguments)
	must(o.t, err)
	o.handling.Go(func() {
		for d := range deliveries {
			handled.add(d.MessageId)
			_ = d.Ack(false) // it fails only as the test ends
		}
	})
	return channel
}

// moveToGroup unbinds a service's queue, lets it drain, and has the service read its group instead.
func (o *orderSystem) moveToGroup(name, url string) {
	must(o.t, o.old.QueueUnbind(name, "", "events", nil))
	for {
		queue, err := o.old.QueueDeclarePassive(name, true, false, false, false, nil)
		must(o.t, err)
		o.awaitOrders(10)
		if queue.Messages == 0 {
			break
		}
	}
	must(o.t, o.queues[name].Cancel(name, false))
	o.serve(name, url, "events-log", amqp091.Table{"x-stream-group": name})
}

func (o *orderSystem) startPublishers(url string) {
	var ctx context.Context
	ctx, o.stop = context.WithCancel(o.t.Context())
	for range 2 {
		channel := o.open(url)
		must(o.t, channel.Confirm(false))
		o.publishing.Go(func() {
			for pace := time.Tick(orderInterval); ctx.Err() == nil; <-pace {
				if err := o.publishOrder(channel); err != nil {
					o.t.Error(err)
					return
				}
			}
		})
	}
	o.t.Cleanup(o.stopPublishers)
}

func (o *orderSystem) publishOrder(channel *amqp091.Channel) error {
	number := o.numbered.Add(1)
	id := fmt.Sprint("order-", number)
	confirmation, err := channel.PublishWithDeferredConfirm("events", fmt.Sprint("order.", number%3), false, false, amqp091.Publishing{
		MessageId: id, CorrelationId: "cart-" + id, ContentType: "application/json", ContentEncoding: "identity", Type: "order", AppId: "shop",
		UserId: "guest", ReplyTo: "replies", Priority: 3, DeliveryMode: amqp091.Persistent, Timestamp: time.Now(),
		Headers: amqp091.Table{"amount": number, "city": "Oslo", "gift": true, "x-stream-filter-value": "TagA"},
		Body:    fmt.Appendf(nil, `{"order": %d}`, number),
	})
	if err != nil {
		return err
	}
	if !confirmation.Wait() {
		return fmt.Errorf("%s was not confirmed", id)
	}
	o.orders.add(id)
	return nil
}

func (o *orderSystem) stopPublishers() {
	o.stop()
	o.publishing.Wait()
}

func (o *orderSystem) confirmed() int { return o.orders.size() }

func (o *orderSystem) await(what string, y *tally, count int) {
	o.t.Helper()
	for timeout := time.After(patience); y.size() < count; {
		select {
		case <-y.changed:
		case <-timeout:
			o.t.Fatalf("%s has %d orders, not %d", what, y.size(), count)
		}
	}
}

// awaitOrders returns once that many more are confirmed.
func (o *orderSystem) awaitOrders(count int) { o.await("the exchange", o.orders, o.confirmed()+count) }

// awaitServices returns once each has handled every order.
func (o *orderSystem) awaitServices() {
	for name, handled := range o.handled {
		o.await(name, handled, o.confirmed())
	}
}

// history returns the first messages of the stream, with their offsets.
func (o *orderSystem) history(url string, count int) (messages []amqp091.Delivery) {
	deliveries, err := o.open(url).Consume("events-log", "", false, false, false, false, amqp091.Table{record.OffsetHeader: "first"})
	must(o.t, err)
	for timeout := time.After(patience); len(messages) < count; {
		select {
		case d := <-deliveries:
			must(o.t, d.Ack(false))
			d.Acknowledger, d.ConsumerTag = nil, ""
			messages = append(messages, d)
		case <-timeout:
			o.t.Fatalf("the history has %d orders, not %d", len(messages), count)
		}
	}
	return messages
}

// storeOffset stores one in events-log, as a client of the stream protocol does, and returns once it can be queried.
func storeOffset(t *testing.T, address, vhost, name string, offset uint64) {
	socket, err := net.Dial("tcp", address)
	must(t, err)
	defer socket.Close()
	must(t, socket.SetDeadline(time.Now().Add(patience)))
	text := func(s string) []byte { return append(binary.BigEndian.AppendUint16(nil, uint16(len(s))), s...) }
	long := func(n int) []byte { return binary.BigEndian.AppendUint32(nil, uint32(n)) }
	send := func(key uint16, parts ...[]byte) {
		frame := slices.Concat(binary.BigEndian.AppendUint16(nil, key), []byte{0, 1}, slices.Concat(parts...))
		_, err := socket.Write(append(long(len(frame)), frame...))
		must(t, err)
	}
	receive := func() []byte {
		var size uint32
		must(t, binary.Read(socket, binary.BigEndian, &size))
		frame := make([]byte, size)
		_, err := io.ReadFull(socket, frame)
		must(t, err)
		return frame
	}
	call := func(key uint16, parts ...[]byte) []byte {
		send(key, long(1), slices.Concat(parts...))
		return receive()
	}
	const keyStoreOffset, keyQueryOffset, keyPeerProperties, keyHandshake, keyAuthenticate, keyTune, keyOpen = 10, 11, 17, 18, 19, 20, 21
	const login = "\x00guest\x00guest"
	call(keyPeerProperties, long(0))
	call(keyHandshake)
	call(keyAuthenticate, text("PLAIN"), long(len(login)), []byte(login))
	receive()
	send(keyTune, long(1<<20), long(0))
	call(keyOpen, text(vhost))
	reference, stored := append(text(name), text("events-log")...), binary.BigEndian.AppendUint64(nil, offset)
	send(keyStoreOffset, reference, stored)
	for {
		answer := call(keyQueryOffset, reference)
		if slices.Equal(answer[len(answer)-len(stored):], stored) {
			return
		}
	}
}
