package mirror

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/runnel/runnel/amqp/internal/argument"
	"github.com/runnel/runnel/amqp/internal/wire"
)

const (
	// RabbitMQ holds a consumer's whole prefetch in memory, and Runnel only what its socket takes.
	rabbitMQPrefetch = 1000
	runnelPrefetch   = 32 << 10
	// emptyAfter is how long RabbitMQ must deliver nothing, while it counts no
	// messages, for a stream to be taken as empty. Its count is up to 5 seconds old.
	emptyAfter = 6 * time.Second
)

// amqpSource reads over AMQP 0-9-1.
type amqpSource struct {
	stream        string
	asker, reader *client
}

func openAMQPSource(ctx context.Context, servers []Server, stream string) (_ source, err error) {
	s := &amqpSource{stream: stream}
	s.asker, err = openClient(ctx, "source", servers)
	if err != nil {
		return nil, err
	}
	s.reader, err = openClient(ctx, "source", servers)
	return s, err
}

func (s *amqpSource) close() {
	s.asker.close()
	s.reader.close()
}

func (s *amqpSource) givesArrivalTimes() bool { return s.asker.isRunnel() }

// RabbitMQ passes over compressed sub-entries, and nothing tells their offsets from those of its own bookkeeping.
func (s *amqpSource) mayOmitMessages() bool { return !s.asker.isRunnel() }

func (s *amqpSource) storedOffset(string) (int64, error) { return 0, errors.ErrUnsupported }

func (s *amqpSource) extent() (extent, error) {
	if !s.asker.isRunnel() {
		end, err := s.rabbitMQEnd()
		return extent{held: end, next: end}, err
	}
	newest, next, err := s.asker.peek(s.stream, "last")
	if newest == nil {
		return extent{next: next}, err
	}
	return extent{held: newest.offset + 1, next: next}, err
}

// rabbitMQEnd finds the offset after the newest message, which RabbitMQ cannot be asked for.
// A consumer from "last" gets the newest chunk in one step, as far as its prefetch allows.
// So once any of that has come, the rest comes before the answer to a cancel.
func (s *amqpSource) rabbitMQEnd() (end int64, err error) {
	c := s.asker
	for from := any("last"); ; from = end - 1 {
		m, err := s.rabbitMQFirst(from, math.MaxUint16)
		if m == nil {
			return end, err
		}
		c.send(&wire.BasicCancel{ConsumerTag: consumerTag})
		for err == nil {
			end = m.offset + 1
			m, err = c.receive(answerTimeout)
		}
		if !errors.Is(err, errCancelled) {
			return 0, err
		}
		if err := c.closeChannel(); err != nil || c.tag < math.MaxUint16 {
			return end, err
		}
	}
}

// rabbitMQFirst starts a consumer, and returns its first message. If the stream is empty it closes the channel.
func (s *amqpSource) rabbitMQFirst(from any, prefetch uint16) (*message, error) {
	c := s.asker
	for _, patience := range []time.Duration{emptyAfter, answerTimeout} {
		if err := c.consume(s.stream, prefetch, wire.Table{offsetHeader: from}); err != nil {
			return nil, err
		}
		m, err := c.receive(patience)
		switch {
		case isSilence(err):
			return nil, fmt.Errorf("%s counts messages in %q, and delivers none: use its stream protocol, which also reads compressed ones", c.socket.peer, s.stream)
		case err != nil:
			return nil, err
		case m != nil:
			return m, s.checkOffset(m)
		}
		if count, err := s.rabbitMQCount(); err != nil || count == 0 {
			return nil, err
		}
	}
	return nil, nil
}

// rabbitMQCount closes the channel of a consumer that has had nothing, and asks how many messages there are.
func (s *amqpSource) rabbitMQCount() (uint32, error) {
	c := s.asker
	if err := c.closeChannel(); err != nil {
		return 0, err
	}
	if err := call[*wire.ChannelOpenOk](c, &wire.ChannelOpen{}); err != nil {
		return 0, err
	}
	c.send(&wire.QueueDeclare{Queue: s.stream, Passive: true})
	declared, err := await[*wire.QueueDeclareOk](c)
	if err != nil {
		return 0, err
	}
	return declared.Messages, c.closeChannel()
}

func (s *amqpSource) checkOffset(m *message) error {
	if m.offset < 0 {
		return fmt.Errorf("%q is not a stream: %s delivers its messages without offsets", s.stream, s.asker.socket.peer)
	}
	return nil
}

func (s *amqpSource) holdsBefore(offset int64) (bool, error) {
	if s.asker.isRunnel() {
		oldest, _, err := s.asker.peek(s.stream, "first")
		return oldest != nil && oldest.offset < offset, err
	}
	oldest, err := s.rabbitMQFirst("first", 1)
	if oldest == nil || err != nil {
		return false, err
	}
	return oldest.offset < offset, s.asker.closeChannel()
}

func (s *amqpSource) start(offset int64) error {
	if s.reader.isRunnel() {
		return s.reader.consume(s.stream, runnelPrefetch, wire.Table{offsetHeader: offset, "x-stream-timestamps": true})
	}
	return s.reader.consume(s.stream, rabbitMQPrefetch, wire.Table{offsetHeader: offset})
}

func (s *amqpSource) read(visit func(*message)) error {
	c := s.reader
	m, err := c.receive(idleInterval)
	if m == nil {
		return err
	}
	for bytes := 0; err == nil; {
		if err := s.checkOffset(m); err != nil {
			return err
		}
		s.takeServerHeaders(m)
		visit(m)
		bytes += len(m.envelope) + len(m.body)
		m, err = s.nextBuffered(bytes)
		if m == nil && err == nil {
			c.out = wire.AppendAck(c.out, onlyChannel, c.tag, true)
			return c.flush()
		}
	}
	return err
}

// nextBuffered returns a message that has begun to arrive, unless a batch's worth has been read.
func (s *amqpSource) nextBuffered(bytesRead int) (*message, error) {
	for bytesRead < batchBytes {
		frame, ok, err := s.reader.frames.Buffered()
		if !ok {
			return nil, err
		}
		if frame.Type != wire.FrameHeartbeat {
			return s.reader.readDelivery(frame)
		}
	}
	return nil, nil
}

// A copy lacks the headers that came with the delivery. RabbitMQ may also have stored some that would direct the target.
var (
	rabbitMQHeaders = append([]string{offsetHeader}, argument.PlacementHeaders...)
	runnelHeaders   = []string{offsetHeader, timestampHeader}
)

// takeServerHeaders gives a message its time, and says which of its headers are not copied.
func (s *amqpSource) takeServerHeaders(m *message) {
	properties := m.envelope.Properties()
	if s.reader.isRunnel() {
		milliseconds, _ := properties.Headers().Get(timestampHeader).Integer()
		m.arrived, m.unwanted = time.UnixMilli(milliseconds), runnelHeaders
		return
	}
	m.unwanted = rabbitMQHeaders
	// Some publishers give 0 for no time, and some give milliseconds, which the target takes for now.
	if seconds := properties.Number(wire.Timestamp); seconds > 0 && seconds < math.MaxInt64/1000 {
		m.arrived = time.Unix(seconds, 0)
	}
}
