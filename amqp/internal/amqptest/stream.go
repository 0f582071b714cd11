package amqptest

import (
	"encoding/binary"
	"net"
	"testing"
	"time"

	"github.com/runnel/runnel/amqp/internal/streamclient"
	"github.com/runnel/runnel/amqp/internal/streamwire"
)

// serveStream starts the stream protocol's listener, the first time that a running server is asked for it.
func (s *Server) serveStream() net.Listener {
	s.t.Helper()
	s.streamMu.Lock()
	defer s.streamMu.Unlock()
	if s.streamServer == s.AMQP {
		return s.streamListener
	}
	server, listener := s.AMQP, s.listen()
	s.streamServer, s.streamListener = server, listener
	s.serving.Go(func() {
		if err := server.ServeStream(listener, ""); err != nil {
			s.t.Errorf("ServeStream: %v", err)
		}
	})
	return listener
}

// StreamAddress is the host and port for the stream protocol.
func (s *Server) StreamAddress() string { return s.serveStream().Addr().String() }

// StreamSocket connects to that port, and sends nothing.
func (s *Server) StreamSocket() net.Conn {
	s.t.Helper()
	socket := s.connect(s.serveStream())
	Check(s.t, socket.SetDeadline(time.Now().Add(Patience)))
	return socket
}

// StreamClient speaks the stream protocol.
type StreamClient struct {
	*streamclient.Client
	Socket net.Conn
	t      testing.TB
}

// Stream opens a connection of the stream protocol, as guest.
func (s *Server) Stream() *StreamClient {
	s.t.Helper()
	c, err := s.StreamAs("guest", "guest", "/")
	Check(s.t, err)
	return c
}

// StreamAs opens a connection of the stream protocol, or says why not.
func (s *Server) StreamAs(user, password, vhost string) (*StreamClient, error) {
	s.t.Helper()
	socket := s.StreamSocket()
	c := &StreamClient{streamclient.New(socket), socket, s.t}
	return c, c.Open(streamclient.Login{User: user, Password: password, VHost: vhost})
}

// Must makes a request that must succeed. Either content may be nil.
func (c *StreamClient) Must(key streamwire.Key, request, answer streamwire.Content) {
	c.t.Helper()
	Check(c.t, c.Call(key, request, answer))
}

// DeclarePublisher starts a publisher, whose reference may be empty.
func (c *StreamClient) DeclarePublisher(id streamwire.ID, reference, stream string) {
	c.t.Helper()
	c.Must(streamwire.KeyDeclarePublisher, &streamwire.DeclarePublisher{ID: id, Reference: streamwire.Reference{Name: reference, Stream: stream}}, nil)
}

// Queue adds a publish frame to what is sent next.
func (c *StreamClient) Queue(publisher streamwire.ID, entries ...streamwire.Entry) {
	var frame streamwire.List
	c.Out = frame.Start(c.Out, streamwire.KeyPublish, 2, publisher)
	for index := range entries {
		c.Out = frame.AppendEntry(c.Out, &entries[index])
	}
	c.Out = frame.Finish(c.Out)
}

// Outcomes waits for that many confirms and errors, and returns their codes by publishing ID. Nothing else may come.
func (c *StreamClient) Outcomes(count int) map[uint64]streamwire.Code {
	c.t.Helper()
	codes := map[uint64]streamwire.Code{}
	for count > 0 {
		frame, err := c.Next()
		Check(c.t, err)
		if frame.Key != streamwire.KeyConfirm && frame.Key != streamwire.KeyPublishError {
			c.t.Fatalf("got command %#x while waiting for a confirm", uint16(frame.Key))
		}
		Check(c.t, streamwire.ParseOutcomes(frame, func(_ streamwire.ID, id uint64, code streamwire.Code) {
			codes[id] = code
			count--
		}))
	}
	return codes
}

// Publish sends one frame, all of which must be confirmed.
func (c *StreamClient) Publish(publisher streamwire.ID, entries ...streamwire.Entry) {
	c.t.Helper()
	c.Queue(publisher, entries...)
	for id, code := range c.Outcomes(len(entries)) {
		if code != streamwire.OK {
			c.t.Fatalf("publish %d: %v", id, code)
		}
	}
}

// Chunk is a delivered chunk with its messages.
type Chunk struct {
	streamwire.Chunk
	Data []string
}

// Chunk returns the next frame, which must be a delivery.
func (c *StreamClient) Chunk() (chunk Chunk) {
	c.t.Helper()
	frame, err := c.Next()
	Check(c.t, err)
	if frame.Key != streamwire.KeyDeliver {
		c.t.Fatalf("got command %#x while waiting for a chunk", uint16(frame.Key))
	}
	Check(c.t, chunk.ParseDeliver(frame, func(_ int64, message []byte) { chunk.Data = append(chunk.Data, string(message)) }))
	return chunk
}

// Data is an AMQP 1.0 message that is only a body.
func Data(body string) []byte {
	return append(binary.BigEndian.AppendUint32([]byte{0x00, 0x53, 0x75, 0xB0}, uint32(len(body))), body...)
}
