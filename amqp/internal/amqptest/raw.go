package amqptest

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"net"
	"testing"
	"time"

	"github.com/runnel/runnel/amqp/internal/wire"
)

// Raw is a client that does nothing by itself: it reads only when asked, and
// sends any frame in any order.
type Raw struct {
	Socket net.Conn
	// FrameMax is what the handshake asks for, and what bodies are split to.
	FrameMax int
	// Heartbeat is what the handshake asks for, in seconds.
	Heartbeat uint16

	t      testing.TB
	frames *wire.Reader
}

// Received is a method from the server, with its content if it has any.
type Received struct {
	Channel    uint16
	Method     wire.Method
	Properties wire.Properties
	Body       []byte
}

// NewRaw wraps a socket on which nothing has been sent.
func NewRaw(t testing.TB, socket net.Conn) *Raw {
	return &Raw{Socket: socket, FrameMax: wire.MaxFrameMax, t: t, frames: wire.NewReader(socket)}
}

// Raw connects as guest, and opens channel 1.
func (s *Server) Raw() *Raw {
	s.t.Helper()
	r := NewRaw(s.t, s.Socket())
	r.Open("guest", "guest", "/")
	return r
}

// Greet sends the protocol header, and returns the answer.
func (r *Raw) Greet() *wire.ConnectionStart {
	r.t.Helper()
	r.Write([]byte(wire.ProtocolHeader))
	return Expect[*wire.ConnectionStart](r)
}

// StartOk is a PLAIN login by a client that has every capability.
func StartOk(user, password string) *wire.ConnectionStartOk {
	capabilities := wire.Table{"consumer_cancel_notify": true, "connection.blocked": true, "authentication_failure_close": true}
	return &wire.ConnectionStartOk{
		ClientProperties: wire.Table{"capabilities": capabilities}, Mechanism: "PLAIN", Response: "\x00" + user + "\x00" + password, Locale: "en_US",
	}
}

// Open goes through the whole handshake, and opens channel 1.
func (r *Raw) Open(user, password, vhost string) {
	r.t.Helper()
	r.Greet()
	tune := Call[*wire.ConnectionTune](r, 0, StartOk(user, password))
	r.Send(0, &wire.ConnectionTuneOk{ChannelMax: tune.ChannelMax, FrameMax: uint32(r.FrameMax), Heartbeat: r.Heartbeat})
	Call[*wire.ConnectionOpenOk](r, 0, &wire.ConnectionOpen{VirtualHost: vhost})
	r.frames.FrameMax = r.FrameMax
	Call[*wire.ChannelOpenOk](r, 1, &wire.ChannelOpen{})
}

// Write sends bytes as they are.
func (r *Raw) Write(data []byte) {
	r.t.Helper()
	_ = r.Socket.SetWriteDeadline(time.Now().Add(Patience)) // the write meets any failure
	_, err := r.Socket.Write(data)
	Check(r.t, err)
}

// Send sends a method.
func (r *Raw) Send(channel uint16, method wire.Method) {
	r.t.Helper()
	r.Write(wire.AppendMethod(nil, channel, method))
}

// AppendPublish appends all the frames of a publish. Nil properties are none.
func (r *Raw) AppendPublish(out []byte, channel uint16, publish *wire.BasicPublish, properties wire.Properties, body []byte) []byte {
	if properties == nil {
		properties = wire.Properties(wire.NoProperties)
	}
	// Not wire.AppendContentHeader, which leaves out the headers that receivers must not see.
	header := binary.BigEndian.AppendUint64([]byte{0, 60, 0, 0}, uint64(len(body)))
	out = wire.AppendMethod(out, channel, publish)
	out = wire.AppendFrame(out, wire.FrameHeader, channel, append(header, properties...))
	return wire.AppendBody(out, channel, body, r.FrameMax)
}

// Publish sends a message. Nil properties are none.
func (r *Raw) Publish(channel uint16, publish *wire.BasicPublish, properties wire.Properties, body []byte) {
	r.t.Helper()
	r.Write(r.AppendPublish(nil, channel, publish, properties, body))
}

// Frame reads a frame, whose payload is valid until the next read.
func (r *Raw) Frame() (wire.Frame, error) {
	_ = r.Socket.SetReadDeadline(time.Now().Add(Patience)) // the read meets any failure
	return r.frames.Next()
}

// Read reads a method with its content, passing over heartbeats.
func (r *Raw) Read() (received Received, err error) {
	payload, err := r.payload(wire.FrameMethod, &received.Channel)
	if err == nil {
		received.Method, err = wire.ParseMethod(payload)
	}
	switch received.Method.(type) {
	case *wire.BasicDeliver, *wire.BasicGetOk, *wire.BasicReturn:
	default:
		return received, err
	}
	payload, err = r.payload(wire.FrameHeader, &received.Channel)
	if err != nil {
		return received, err
	}
	size, properties, err := wire.ParseContentHeader(bytes.Clone(payload))
	received.Properties = properties
	for err == nil && uint64(len(received.Body)) < size {
		payload, err = r.payload(wire.FrameBody, &received.Channel)
		received.Body = append(received.Body, payload...)
	}
	return received, err
}

func (r *Raw) payload(want wire.FrameType, channel *uint16) ([]byte, error) {
	for {
		frame, err := r.Frame()
		switch {
		case err != nil:
			return nil, err
		case frame.Type == want:
			*channel = frame.Channel
			return frame.Payload, nil
		case frame.Type != wire.FrameHeartbeat:
			return nil, fmt.Errorf("got a frame of type %d, want %d", frame.Type, want)
		}
	}
}

// Next is Read for a method that must come.
func (r *Raw) Next() Received {
	r.t.Helper()
	received, err := r.Read()
	Check(r.t, err)
	return received
}

// Expect reads a method that must be of that type.
func Expect[Answer wire.Method](r *Raw) Answer {
	r.t.Helper()
	method := r.Next().Method
	answer, ok := method.(Answer)
	if !ok {
		r.t.Fatalf("got %v %+v, want %v", method.ID(), method, answer.ID())
	}
	return answer
}

// Call sends a method, and reads an answer that must be of that type.
func Call[Answer wire.Method](r *Raw, channel uint16, method wire.Method) Answer {
	r.t.Helper()
	r.Send(channel, method)
	return Expect[Answer](r)
}
