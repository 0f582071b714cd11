package mirror

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/runnel/runnel/amqp/internal/argument"
	"github.com/runnel/runnel/amqp/internal/wire"
)

// target is the stream that takes the copy.
type target struct {
	*client
	stream string
	note   func(string)
	// published and confirmed count the messages of the channel.
	published, confirmed uint64
	// last is the highest offset that the stream has or has been sent, or -1.
	last int64

	// opening is the frame that begins every message, and encoding the header of one in AMQP 1.0.
	opening  []byte
	encoding wire.Headers
	// headers and properties are the memory that one message leaves for the next.
	headers    wire.Headers
	properties wire.Properties
}

func openTarget(ctx context.Context, servers []Server, stream string, note func(string)) (*target, error) {
	c, err := openClient(ctx, "target", servers)
	if err != nil {
		return nil, err
	}
	if !c.isRunnel() {
		c.close()
		return nil, fmt.Errorf("%s is %s, and only Runnel can store a message at an offset", c.socket.peer, c.product)
	}
	return &target{
		client: c, stream: stream, note: note,
		opening:  wire.AppendMethod(nil, onlyChannel, &wire.BasicPublish{RoutingKey: stream}),
		encoding: wire.Headers{}.Append(argument.AtEncodingHeader, argument.AMQP10Encoding),
	}, nil
}

// begin readies the target for messages. It returns the newest that the
// stream holds, if any, and the offset that it gives next.
func (t *target) begin(mayDeclare bool) (newest *message, next int64, err error) {
	newest, next, err = t.peek(t.stream, "last")
	missing := mayDeclare && isRefusal(err, notFound)
	if err != nil && !missing {
		return nil, 0, err
	}
	if err := call[*wire.ChannelOpenOk](t.client, &wire.ChannelOpen{}); err != nil {
		return nil, 0, err
	}
	if missing {
		declare := &wire.QueueDeclare{Queue: t.stream, Durable: true, Arguments: wire.Table{"x-queue-type": "stream"}}
		if err := call[*wire.QueueDeclareOk](t.client, declare); err != nil {
			return nil, 0, err
		}
	}
	t.last = next - 1
	return newest, next, call[*wire.ConfirmSelectOk](t.client, &wire.ConfirmSelect{})
}

// wasCopied reports whether a mirror stored the stream's last offset. A message for
// that offset is never stored: it is confirmed if so, and otherwise refused.
func (t *target) wasCopied(lastOffset int64) (bool, error) {
	t.publish(&message{offset: lastOffset})
	err := t.awaitConfirms(t.published)
	if isRefusal(err, preconditionFailed) {
		return false, nil
	}
	return err == nil, err
}

// publish adds a message to what is sent next.
func (t *target) publish(m *message) {
	t.headers = t.headers[:0].AppendInteger(argument.AtOffsetHeader, m.offset)
	if !m.arrived.IsZero() {
		t.headers = t.headers.AppendInteger(argument.AtTimeHeader, m.arrived.UnixMilli())
	}
	if m.envelope == nil {
		t.headers = append(t.headers, t.encoding...)
		t.properties = append(t.properties[:0], wire.NoProperties...)
	} else {
		t.addOriginal(m)
	}
	t.out = wire.AppendContentHeader(append(t.out, t.opening...), onlyChannel, len(m.body), t.properties, t.headers)
	t.out = wire.AppendBody(t.out, onlyChannel, m.body, t.frameMax)
	t.published++
	t.last = m.offset
}

// addOriginal takes what was published of a message in AMQP 0-9-1.
func (t *target) addOriginal(m *message) {
	if exchange := m.envelope.Exchange(); len(exchange) > 0 {
		t.headers = t.headers.AppendText(argument.AtExchangeHeader, exchange)
	}
	if key := m.envelope.RoutingKey(); string(key) != t.stream {
		t.headers = t.headers.AppendText(argument.AtRoutingKeyHeader, key)
	}
	t.properties = m.envelope.Properties().AppendWithout(t.properties[:0], m.unwanted)
}

// awaitConfirms sends what is waiting, and returns once that many messages are confirmed.
func (t *target) awaitConfirms(count uint64) error {
	for t.confirmed < count {
		method, err := t.method()
		switch method := method.(type) {
		case *wire.BasicAck: // Runnel confirms in order
			t.confirmed = method.DeliveryTag
		case *wire.ConnectionBlocked:
			t.socket.patience = blockedTimeout
			t.note("waiting, as the target has blocked publishers: " + method.Reason)
		case *wire.ConnectionUnblocked:
			t.socket.patience = answerTimeout
		default:
			if err == nil {
				err = t.errUnexpected(method)
			}
		}
		if err != nil {
			return explainRefusal(err)
		}
	}
	return nil
}

// blockedTimeout is how long a target may wait for room on its disk before it is connected to again.
const blockedTimeout = time.Hour

func explainRefusal(err error) error {
	switch {
	case !isRefusal(err, preconditionFailed):
		return err
	case strings.Contains(err.Error(), "user_id"):
		return fmt.Errorf("%w; give the target's user the tag impersonator", err)
	case strings.Contains(err.Error(), "an ordinary message"):
		return fmt.Errorf("%w: %w", ErrOtherMessages, err)
	}
	return err
}
