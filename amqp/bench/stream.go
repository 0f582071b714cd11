package bench

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"strings"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/runnel/runnel/amqp/internal/streamclient"
	"github.com/runnel/runnel/amqp/internal/streamwire"
	"github.com/runnel/runnel/amqp/internal/wire"
)

const (
	streamScheme      = "rabbitmq-stream"
	defaultStreamPort = "5552"
	// frameMessages fill a publish frame, and chunkCredit chunks may be in flight, much as the libraries have it.
	frameMessages = 250
	chunkCredit   = 10
	// maxUnread is how many confirms a load that waits for none may leave in the socket.
	maxUnread = 1000
)

// dataSection starts an AMQP 1.0 message that is only a body. The body's size follows.
var dataSection = []byte{0x00, 0x53, 0x75, 0xB0}

// streamNative is the Native client over the stream protocol. Like native, it never has to read while it writes.
type streamNative struct {
	*streamclient.Client

	load load
	// publishers has one for each stream, and routes the one for each of the load's routes.
	publishers, routes   []*streamPublisher
	version              uint16
	entry                streamwire.Entry
	published, confirmed int

	// received is what is left of the latest chunk. RabbitMQ may start one before from.
	received []delivery
	next     int
	from     int64
}

// streamPublisher gathers one frame.
type streamPublisher struct {
	id    streamwire.ID
	frame []byte
	list  streamwire.List
}

func openStream(socket net.Conn, broker amqp091.URI) (client, error) {
	c := &streamNative{Client: streamclient.New(socket), version: 1}
	return c, c.Open(streamclient.Login{User: broker.Username, Password: broker.Password, VHost: broker.Vhost})
}

func (c *streamNative) declare(queue string, arguments wire.Table) error {
	if arguments["x-queue-type"] != "stream" {
		return errors.New("the stream protocol has no ordinary queues")
	}
	request := streamwire.Create{Stream: queue, Arguments: streamwire.Properties{}}
	for name, value := range arguments {
		request.Arguments[strings.TrimPrefix(name, "x-")] = fmt.Sprint(value)
	}
	return c.Call(streamwire.KeyCreate, &request, nil)
}

func (c *streamNative) remove(queue string) error {
	err := c.Call(streamwire.KeyDelete, new(streamwire.Name(queue)), nil)
	if refusal, ok := errors.AsType[*streamclient.Refusal](err); ok && refusal.Code == streamwire.StreamDoesNotExist {
		return nil
	}
	return err
}

func (c *streamNative) prepare(load load) error {
	c.load = load
	byStream := map[string]*streamPublisher{}
	for _, route := range load.routes {
		if byStream[route.queue] == nil {
			p := &streamPublisher{id: streamwire.ID(len(c.publishers))}
			byStream[route.queue], c.publishers = p, append(c.publishers, p)
			request := streamwire.DeclarePublisher{ID: p.id, Reference: streamwire.Reference{Stream: route.queue}}
			if err := c.Call(streamwire.KeyDeclarePublisher, &request, nil); err != nil {
				return err
			}
		}
		c.routes = append(c.routes, byStream[route.queue])
		if route.filterValue != "" {
			c.version = 2
		}
	}
	return nil
}

func (c *streamNative) publish(route int, body []byte) error {
	p, e := c.routes[route], &c.entry
	if p.list.Count == 0 {
		p.frame = p.list.Start(p.frame[:0], streamwire.KeyPublish, c.version, p.id)
	}
	c.published++
	e.ID, e.FilterValue = uint64(c.published), append(e.FilterValue[:0], c.load.routes[route].filterValue...)
	e.Data = append(binary.BigEndian.AppendUint32(append(e.Data[:0], dataSection...), uint32(len(body))), body...)
	p.frame = p.list.AppendEntry(p.frame, e)
	if p.list.Count == frameMessages {
		return c.flush()
	}
	return nil
}

func (c *streamNative) flush() error {
	for _, p := range c.publishers {
		if p.list.Count > 0 {
			c.Out = append(c.Out, p.list.Finish(p.frame)...)
			p.list.Count = 0
		}
	}
	err := c.Flush()
	if err == nil && c.load.window == 0 && c.published-c.confirmed > maxUnread {
		err = c.readConfirms()
	}
	return err
}

func (c *streamNative) awaitConfirms() (int, error) {
	if err := c.flush(); err != nil {
		return 0, err
	}
	err := c.readConfirms()
	return c.confirmed, err
}

// readConfirms waits for one frame of them, and takes any others that have come.
func (c *streamNative) readConfirms() (refused error) {
	for before := c.confirmed; refused == nil && (c.confirmed == before || c.Ready()); {
		frame, err := c.Next()
		if err != nil {
			return err
		}
		if frame.Key != streamwire.KeyConfirm && frame.Key != streamwire.KeyPublishError {
			return errUnexpected(frame)
		}
		err = streamwire.ParseOutcomes(frame, func(_ streamwire.ID, _ uint64, code streamwire.Code) {
			c.confirmed++
			if code != streamwire.OK {
				refused = fmt.Errorf("the broker refused a message: %v", code)
			}
		})
		if err != nil {
			return err
		}
	}
	if c.confirmed > c.published {
		return errors.New("the broker confirmed more messages than were published")
	}
	return refused
}

func errUnexpected(frame streamwire.Frame) error {
	if frame.Key == streamwire.KeyMetadataUpdate {
		return errors.New("the broker says that the stream is no longer available")
	}
	return fmt.Errorf("the broker sent command %#x unasked", uint16(frame.Key))
}

func (c *streamNative) consume(queue string, arguments wire.Table) error {
	request := streamwire.Subscribe{Stream: queue, Position: streamwire.Position{Anchor: streamwire.Next}, Credit: chunkCredit}
	switch start := arguments[offsetHeader].(type) {
	case string:
		request.Position.Anchor = streamwire.First
	case int64:
		request.Position = streamwire.Position{Anchor: streamwire.AtOffset, Value: start}
	}
	if value, ok := arguments["x-stream-filter"].(string); ok {
		request.Properties = streamwire.Properties{"filter.0": value}
	}
	c.from = request.Position.Value
	return c.Call(streamwire.KeySubscribe, &request, nil)
}

func (c *streamNative) receive() (delivery, error) {
	for c.next == len(c.received) {
		if err := c.receiveChunk(); err != nil {
			return delivery{}, err
		}
	}
	c.next++
	return c.received[c.next-1], nil
}

func (c *streamNative) receiveChunk() error {
	frame, err := c.Next()
	if err != nil {
		return err
	}
	if frame.Key != streamwire.KeyDeliver {
		return errUnexpected(frame)
	}
	c.Out = streamwire.AppendCredit(c.Out, 0, 1)
	if err := c.Flush(); err != nil {
		return err
	}
	c.received, c.next = c.received[:0], 0
	return new(streamwire.Chunk).ParseDeliver(frame, func(offset int64, message []byte) {
		if bodyAt := len(dataSection) + 4; len(message) >= bodyAt && bytes.HasPrefix(message, dataSection) {
			message = message[bodyAt:] // any other fails its check
		}
		if offset >= c.from {
			c.received = append(c.received, delivery{offset: offset, body: message})
		}
	})
}

// ack has nothing to do, since credit goes back as each chunk comes.
func (*streamNative) ack(uint64) error { return nil }

func (c *streamNative) cancel() error {
	err := c.Call(streamwire.KeyUnsubscribe, new(streamwire.ID), nil)
	if err == nil && (c.next < len(c.received) || c.Early() > 0) {
		return errSurplus
	}
	return err
}

func (c *streamNative) close() error { return c.Close() }
