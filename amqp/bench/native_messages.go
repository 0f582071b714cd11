package bench

import (
	"fmt"

	"github.com/runnel/runnel/amqp/internal/wire"
)

// writeBytes makes a system call cheap per message, yet keeps the broker fed.
const writeBytes = 64 << 10

func (c *native) prepare(load load) error {
	for _, route := range load.routes {
		properties := wire.Properties(wire.NoProperties)
		if route.persistent {
			properties = properties.With(wire.DeliveryMode, []byte{persistentMode})
		}
		var headers wire.Headers
		if route.filterValue != "" {
			headers = headers.Append(wire.FilterValueHeader, route.filterValue)
		}
		head := wire.AppendMethod(nil, nativeChannel, &wire.BasicPublish{RoutingKey: route.queue})
		c.heads = append(c.heads, wire.AppendContentHeader(head, nativeChannel, load.bodyBytes, properties, headers))
	}
	if load.window == 0 {
		return nil
	}
	c.confirms.confirmed = make([]bool, load.count)
	return call[*wire.ConfirmSelectOk](c, &wire.ConfirmSelect{})
}

func (c *native) publish(route int, body []byte) error {
	c.confirms.published++
	c.out = wire.AppendBody(append(c.out, c.heads[route]...), nativeChannel, body, c.frameMax)
	if len(c.out) < writeBytes {
		return nil
	}
	return c.flush()
}

func (c *native) awaitConfirms() (int, error) {
	if err := c.flush(); err != nil {
		return 0, err
	}
	payload, err := c.next(wire.FrameMethod)
	if err == nil {
		err = c.noteConfirm(payload)
	}
	// Take all that have arrived, so that the next write is a large one.
	for err == nil {
		frame, ok, frameErr := c.reader.Buffered()
		if !ok {
			return c.confirms.count, frameErr
		}
		if frame.Type != wire.FrameHeartbeat {
			err = c.noteConfirm(frame.Payload)
		}
	}
	return 0, err
}

func (c *native) noteConfirm(payload []byte) error {
	if wire.PeekMethod(payload) != wire.IDBasicAck {
		return unexpected(payload)
	}
	ack, err := wire.ParseAck(payload)
	if err != nil {
		return err
	}
	return c.confirms.add(ack)
}

func (c *native) receive() (delivery, error) {
	payload, err := c.next(wire.FrameMethod)
	if err != nil {
		return delivery{}, err
	}
	if wire.PeekMethod(payload) != wire.IDBasicDeliver {
		return delivery{}, unexpected(payload)
	}
	tag, err := wire.ParseDeliveryTag(payload)
	if err != nil {
		return delivery{}, err
	}
	payload, err = c.next(wire.FrameHeader)
	if err != nil {
		return delivery{}, err
	}
	size, properties, err := wire.ParseContentHeader(payload)
	if err != nil {
		return delivery{}, err
	}
	offset, ok := properties.Headers().Get(offsetHeader).Integer()
	if !ok {
		offset = noOffset
	}
	body, err := c.receiveBody(size)
	return delivery{tag, offset, body}, err
}

func (c *native) receiveBody(size uint64) ([]byte, error) {
	if size > largeBodyBytes {
		return nil, fmt.Errorf("the broker announced a body of %d bytes, larger than any that was published", size)
	}
	for c.joined = c.joined[:0]; uint64(len(c.joined)) < size; {
		piece, err := c.next(wire.FrameBody)
		if err != nil || len(c.joined) == 0 && uint64(len(piece)) == size {
			return piece, err
		}
		c.joined = append(c.joined, piece...)
	}
	return c.joined, nil
}

func (c *native) ack(tag uint64) error {
	c.out = wire.AppendAck(c.out, nativeChannel, tag, true)
	return c.flush()
}

// confirms counts confirmed messages. Those of different queues may come in any order.
type confirms struct {
	published, count int
	// confirmed is indexed by delivery tag less one, and is all true below floor.
	confirmed []bool
	floor     int
}

func (c *confirms) add(ack wire.BasicAck) error {
	if ack.DeliveryTag == 0 || ack.DeliveryTag > uint64(c.published) {
		return fmt.Errorf("the broker confirmed tag %d when %d messages had been published", ack.DeliveryTag, c.published)
	}
	start, end := int(ack.DeliveryTag)-1, int(ack.DeliveryTag)
	if ack.Multiple {
		start, c.floor = c.floor, max(c.floor, end)
	} else if c.confirmed[start] {
		return fmt.Errorf("the broker confirmed tag %d twice", ack.DeliveryTag)
	}
	for index := start; index < end; index++ {
		if !c.confirmed[index] {
			c.confirmed[index] = true
			c.count++
		}
	}
	return nil
}
