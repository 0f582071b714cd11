package mirror

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/runnel/runnel/amqp/internal/streamclient"
	"github.com/runnel/runnel/amqp/internal/streamwire"
)

// chunkCredit keeps a source of tiny chunks busy. With large ones, the socket holds it back.
const chunkCredit = 256

// everyChunk has RabbitMQ also deliver the chunks in which it stores offsets. They use
// up offsets of the stream, which would otherwise look like messages that have been trimmed.
var everyChunk = streamwire.Properties{"chunk_selector": "all"}

// streamSource reads over the stream protocol.
type streamSource struct {
	stream        string
	asker, reader *streamClient
	delivered     message
}

type streamClient struct {
	*streamclient.Client
	socket *socket
}

func openStreamSource(ctx context.Context, servers []Server, stream string) (_ source, err error) {
	s := &streamSource{stream: stream}
	s.asker, err = s.open(ctx, servers)
	if err != nil {
		return nil, err
	}
	s.reader, err = s.open(ctx, servers)
	return s, err
}

// open connects to a node that can deliver the stream. In RabbitMQ that is one with a replica of it.
func (s *streamSource) open(ctx context.Context, servers []Server) (c *streamClient, err error) {
	err = connect(ctx, "source", servers, func(socket *socket, server Server) error {
		c = &streamClient{streamclient.New(socket), socket}
		err := c.Open(streamclient.Login{User: server.User, Password: server.Password, VHost: server.VHost})
		if _, refused := errors.AsType[*streamclient.Refusal](err); err != nil && !refused {
			return lostError{fmt.Errorf("%s does not answer in the stream protocol: check its port, and whether it needs TLS", socket.peer)}
		}
		if err == nil {
			err = s.subscribe(c, streamwire.Position{Anchor: streamwire.Next}, 0)
		}
		if err == nil {
			err = c.unsubscribe()
		}
		return s.explain(c, err)
	})
	return c, err
}

func (s *streamSource) explain(c *streamClient, err error) error {
	refusal, refused := errors.AsType[*streamclient.Refusal](err)
	switch {
	case !refused:
		return err
	case refusal.Key == streamwire.KeyClose:
		c.socket.failed = true
		return lostError{fmt.Errorf("%s closed the connection: %s", c.socket.peer, refusal.Reason)}
	case refusal.Code == streamwire.StreamDoesNotExist:
		return fmt.Errorf("%s has no stream %q", c.socket.peer, s.stream)
	case refusal.Code == streamwire.StreamNotAvailable:
		return lostError{fmt.Errorf("%s has no running replica of %q", c.socket.peer, s.stream)}
	}
	return fmt.Errorf("%s answered: %v", c.socket.peer, refusal.Code)
}

func (s *streamSource) subscribe(c *streamClient, from streamwire.Position, credit uint16) error {
	return c.Call(streamwire.KeySubscribe, &streamwire.Subscribe{Stream: s.stream, Position: from, Credit: credit, Properties: everyChunk}, nil)
}

func (c *streamClient) unsubscribe() error {
	err := c.Call(streamwire.KeyUnsubscribe, new(streamwire.ID), nil)
	for err == nil && c.Early() > 0 {
		_, err = c.Next()
	}
	return err
}

func (s *streamSource) close() {
	for _, c := range []*streamClient{s.asker, s.reader} {
		if !c.socket.failed {
			c.socket.patience = closeTimeout
			_ = c.Close() // the socket is closed either way
		}
	}
}

func (s *streamSource) givesArrivalTimes() bool { return true }

func (s *streamSource) mayOmitMessages() bool { return false }

// stats has the first offsets of the oldest and the newest chunk, or -1 for both.
func (s *streamSource) stats() (stats streamwire.Stats, err error) {
	err = s.asker.Call(streamwire.KeyStats, new(streamwire.Name(s.stream)), &stats)
	return stats, s.explain(s.asker, err)
}

func (s *streamSource) extent() (extent, error) {
	c := s.asker
	stats, err := s.stats()
	newest := stats["committed_chunk_id"]
	next, isRunnel := stats[streamwire.NextOffsetStat]
	switch {
	case err != nil:
		return extent{}, err
	case isRunnel: // whose newest chunk is its newest message
		return extent{held: newest + 1, next: next}, nil
	case newest < 0:
		return extent{}, nil
	}
	if err := s.subscribe(c, streamwire.Position{Anchor: streamwire.AtOffset, Value: newest}, 1); err != nil {
		return extent{}, s.explain(c, err)
	}
	frame, err := c.Next()
	var end int64
	if err == nil {
		err = s.visitChunk(c, frame, func(m *message) { end = m.offset + 1 })
	}
	if err == nil {
		err = c.unsubscribe()
	}
	return extent{held: end, next: end}, s.explain(c, err)
}

func (s *streamSource) holdsBefore(offset int64) (bool, error) {
	stats, err := s.stats()
	oldest := stats["first_chunk_id"]
	return oldest >= 0 && oldest < offset, err
}

func (s *streamSource) storedOffset(name string) (int64, error) {
	var offset streamwire.Number
	err := s.asker.Call(streamwire.KeyQueryOffset, &streamwire.Reference{Name: name, Stream: s.stream}, &offset)
	if refusal, refused := errors.AsType[*streamclient.Refusal](err); refused && refusal.Code == streamwire.NoOffset {
		return 0, fmt.Errorf("%s has no offset stored as %q for %q", s.asker.socket.peer, name, s.stream)
	}
	return int64(offset), s.explain(s.asker, err)
}

func (s *streamSource) start(offset int64) error {
	return s.explain(s.reader, s.subscribe(s.reader, streamwire.Position{Anchor: streamwire.AtOffset, Value: offset}, chunkCredit))
}

func (s *streamSource) read(visit func(*message)) error {
	c := s.reader
	var frame streamwire.Frame
	next := func() (err error) {
		frame, err = c.Next()
		return err
	}
	came, err := c.socket.within(idleInterval, next)
	if !came {
		return s.explain(c, err)
	}
	for bytes := 0; err == nil; err = next() {
		if err := s.visitChunk(c, frame, visit); err != nil {
			return err
		}
		c.Out = streamwire.AppendCredit(c.Out, 0, 1)
		bytes += len(frame.Payload)
		if !c.Ready() || bytes >= batchBytes {
			return c.Flush()
		}
	}
	return s.explain(c, err)
}

func (s *streamSource) visitChunk(c *streamClient, frame streamwire.Frame, visit func(*message)) error {
	if frame.Key != streamwire.KeyDeliver { // the stream has been deleted, or has moved
		return lostError{fmt.Errorf("%s stopped delivering %q", c.socket.peer, s.stream)}
	}
	var chunk streamwire.Chunk
	visited := 0
	err := chunk.ParseDeliver(frame, func(offset int64, encoded []byte) {
		s.delivered = message{offset: offset, arrived: time.UnixMilli(chunk.Milliseconds), body: encoded}
		visit(&s.delivered)
		visited++
	})
	if err != nil {
		return fmt.Errorf("%s sent a chunk that cannot be read: %w", c.socket.peer, err)
	}
	for ; visited < chunk.Messages; visited++ {
		s.delivered = message{offset: chunk.Offset + int64(visited), bookkeeping: true}
		visit(&s.delivered)
	}
	return nil
}
