package bench

import (
	"cmp"
	"fmt"
	"net"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/runnel/runnel/amqp/internal/wire"
)

const nativeChannel = 1

// native is the Native client. It starts no goroutine: the confirms of a whole
// window fit in the socket's buffers, so it never has to read while it writes.
type native struct {
	socket   net.Conn
	reader   *wire.Reader
	frameMax int
	out      []byte

	// heads holds, for each route, the frames that come before the body.
	heads    [][]byte
	confirms confirms
	// joined holds a body that came in several frames.
	joined []byte
}

func openNative(socket net.Conn, broker amqp091.URI) (client, error) {
	c := &native{socket: socket, reader: wire.NewReader(socket), out: []byte(wire.ProtocolHeader)}
	if _, err := await[*wire.ConnectionStart](c); err != nil {
		return nil, err
	}
	c.out = wire.AppendMethod(c.out, 0, &wire.ConnectionStartOk{
		ClientProperties: wire.Table{"product": "runnel bench", "capabilities": wire.Table{
			"authentication_failure_close": true, "basic.nack": true, "connection.blocked": true, "consumer_cancel_notify": true,
		}},
		Mechanism: "PLAIN",
		Response:  broker.PlainAuth().Response(),
		Locale:    "en_US",
	})
	tune, err := await[*wire.ConnectionTune](c)
	if err != nil {
		return nil, err
	}
	c.frameMax = int(min(cmp.Or(tune.FrameMax, wire.MaxFrameMax), wire.MaxFrameMax))
	if c.frameMax < wire.MinFrameMax {
		return nil, fmt.Errorf("the broker's frame-max of %d is below the protocol's least, %d", c.frameMax, wire.MinFrameMax)
	}
	// The run's timeout does the work of heartbeats.
	c.out = wire.AppendMethod(c.out, 0, &wire.ConnectionTuneOk{ChannelMax: nativeChannel, FrameMax: uint32(c.frameMax)})
	if err := call[*wire.ConnectionOpenOk](c, &wire.ConnectionOpen{VirtualHost: broker.Vhost}); err != nil {
		return nil, err
	}
	if err := call[*wire.ChannelOpenOk](c, &wire.ChannelOpen{}); err != nil {
		return nil, err
	}
	return c, call[*wire.BasicQosOk](c, &wire.BasicQos{PrefetchCount: prefetch})
}

func (c *native) declare(queue string, arguments wire.Table) error {
	return call[*wire.QueueDeclareOk](c, &wire.QueueDeclare{Queue: queue, Durable: true, Arguments: arguments})
}

func (c *native) remove(queue string) error {
	return call[*wire.QueueDeleteOk](c, &wire.QueueDelete{Queue: queue})
}

func (c *native) consume(queue string, arguments wire.Table) error {
	return call[*wire.BasicConsumeOk](c, &wire.BasicConsume{Queue: queue, ConsumerTag: consumerTag, Arguments: arguments})
}

func (c *native) cancel() error {
	return call[*wire.BasicCancelOk](c, &wire.BasicCancel{ConsumerTag: consumerTag})
}

func (c *native) close() error {
	return call[*wire.ConnectionCloseOk](c, &wire.ConnectionClose{Code: amqpSuccess})
}

const amqpSuccess = 200

func (c *native) flush() error {
	if len(c.out) == 0 {
		return nil
	}
	_, err := c.socket.Write(c.out)
	c.out = c.out[:0]
	return err
}

// next returns the payload of the next frame but for heartbeats, which must be of that type.
func (c *native) next(want wire.FrameType) ([]byte, error) {
	for {
		frame, err := c.reader.Next()
		switch {
		case err != nil:
			return nil, fmt.Errorf("reading from the broker: %w", err)
		case frame.Type == want:
			return frame.Payload, nil
		case frame.Type == wire.FrameMethod:
			return nil, unexpected(frame.Payload)
		case frame.Type != wire.FrameHeartbeat:
			return nil, fmt.Errorf("the broker sent a frame of type %d in place of type %d", frame.Type, want)
		}
	}
}

// call sends a method and waits for its reply.
func call[Reply wire.Method](c *native, method wire.Method) error {
	var channel uint16 = nativeChannel
	if method.ID().IsConnection() {
		channel = 0
	}
	c.out = wire.AppendMethod(c.out, channel, method)
	_, err := await[Reply](c)
	return err
}

// await flushes, and reads a method that must be a Reply.
func await[Reply wire.Method](c *native) (reply Reply, err error) {
	if err := c.flush(); err != nil {
		return reply, err
	}
	payload, err := c.next(wire.FrameMethod)
	if err != nil {
		return reply, err
	}
	method, _ := wire.ParseMethod(payload) // unexpected reports the error
	reply, ok := method.(Reply)
	if !ok {
		return reply, unexpected(payload)
	}
	return reply, nil
}

// unexpected explains a method that came in place of another.
func unexpected(payload []byte) error {
	method, err := wire.ParseMethod(payload)
	if err != nil {
		return err
	}
	switch method := method.(type) {
	case *wire.ConnectionClose:
		return fmt.Errorf("the broker closed the connection: %d %s", method.Code, method.Text)
	case *wire.ChannelClose:
		return fmt.Errorf("the broker closed the channel: %d %s", method.Code, method.Text)
	case *wire.ConnectionBlocked:
		return fmt.Errorf("the broker blocked publishing: %s", method.Reason)
	case *wire.BasicNack:
		return errRefused
	case *wire.BasicCancel:
		return errCancelled
	case *wire.BasicDeliver:
		return errSurplus
	}
	return fmt.Errorf("the broker sent an unexpected %v", method.ID())
}
