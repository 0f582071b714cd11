// Package streamclient is a small client of the stream protocol, for the mirror,
// benchmarks and tests. It starts no goroutine, and neither sends nor asks for heartbeats.
package streamclient

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"net"
	"slices"

	"github.com/runnel/runnel/amqp/internal/streamwire"
)

const (
	// readBytes is the least that one read asks for.
	readBytes = 256 << 10
	// maxFrameBytes has room for the largest message of any server.
	maxFrameBytes = 513 << 20
)

// Login is who a client is.
type Login struct{ User, Password, VHost string }

// Refusal is an answer with a code other than OK, or a close from the server.
type Refusal struct {
	Key  streamwire.Key
	Code streamwire.Code
	// Reason is given only with a close.
	Reason string
}

func (r *Refusal) Error() string {
	if r.Key == streamwire.KeyClose {
		return fmt.Sprintf("the server closed the connection: %v: %s", r.Code, r.Reason)
	}
	return fmt.Sprintf("the server refused command %d: %v", r.Key, r.Code)
}

// Client is one connection. One goroutine at a time may use it, and closing its socket makes any call return.
type Client struct {
	// Out is frames to send. They go at the next Flush, or before the next wait.
	Out []byte
	// FrameMax is the size that was agreed. Server and Connection are the properties that the server gave.
	FrameMax           int
	Server, Connection streamwire.Properties

	socket      net.Conn
	buffer      []byte
	start, end  int
	correlation streamwire.Correlation
	// early are frames that came while a call awaited its answer.
	early []streamwire.Frame
}

// New returns a client that has sent nothing.
func New(socket net.Conn) *Client { return &Client{socket: socket} }

// Open goes through the handshake.
func (c *Client) Open(login Login) error {
	if err := c.Call(streamwire.KeyPeerProperties, &streamwire.Properties{"product": "Runnel"}, &c.Server); err != nil {
		return err
	}
	if err := c.Call(streamwire.KeySASLHandshake, nil, nil); err != nil {
		return err
	}
	if err := c.Authenticate(login); err != nil {
		return err
	}
	var offered streamwire.Tune
	if err := c.Expect(streamwire.KeyTune, &offered); err != nil {
		return err
	}
	c.FrameMax = int(min(cmp.Or(offered.FrameMax, streamwire.FrameMax), streamwire.FrameMax))
	c.Out = streamwire.Append(c.Out, streamwire.KeyTune|streamwire.Response, &streamwire.Tune{FrameMax: uint32(c.FrameMax)})
	return c.Call(streamwire.KeyOpen, new(streamwire.Name(login.VHost)), &c.Connection)
}

// Authenticate logs in, or on an open connection gives a new secret.
func (c *Client) Authenticate(login Login) error {
	response := "\x00" + login.User + "\x00" + login.Password
	return c.Call(streamwire.KeySASLAuthenticate, &streamwire.Authenticate{Mechanism: "PLAIN", Response: response}, nil)
}

// Call sends a request and waits for its answer. Either content may be nil.
func (c *Client) Call(key streamwire.Key, request, answer streamwire.Content) error {
	c.correlation++
	c.Out = streamwire.Append(c.Out, key, &c.correlation, request)
	for {
		frame, err := c.read()
		if err != nil {
			return err
		}
		if frame.Key != key|streamwire.Response {
			frame.Payload = bytes.Clone(frame.Payload)
			c.early = append(c.early, frame)
			continue
		}
		var id streamwire.Correlation
		if key == streamwire.KeyMetadata {
			return streamwire.Decode(frame.Payload, &id, answer)
		}
		var code streamwire.Code
		err = streamwire.Decode(frame.Payload, &id, &code, answer)
		if code != streamwire.OK && code != 0 {
			return &Refusal{Key: key, Code: code}
		}
		return err
	}
}

// Next returns the next frame that is no answer to a call. It is valid until the client is next used.
func (c *Client) Next() (streamwire.Frame, error) {
	if len(c.early) == 0 {
		return c.read()
	}
	frame := c.early[0]
	c.early = c.early[1:]
	return frame, nil
}

// Expect decodes the next frame, which must have that key.
func (c *Client) Expect(key streamwire.Key, contents ...streamwire.Content) error {
	frame, err := c.Next()
	if err != nil {
		return err
	}
	if frame.Key != key {
		return fmt.Errorf("the server sent command %#x, not %#x", uint16(frame.Key), uint16(key))
	}
	return streamwire.Decode(frame.Payload, contents...)
}

// Early is how many frames Next has from before the answer to the latest call.
func (c *Client) Early() int { return len(c.early) }

// Ready reports whether Next would not wait.
func (c *Client) Ready() bool {
	return len(c.early) > 0 || streamwire.FrameBytes(c.buffer[c.start:c.end]) <= int64(c.end-c.start)
}

// Flush sends Out.
func (c *Client) Flush() error {
	if len(c.Out) == 0 {
		return nil
	}
	_, err := c.socket.Write(c.Out)
	c.Out = c.Out[:0]
	return err
}

// Close says goodbye, and closes the socket.
func (c *Client) Close() error {
	err := c.Call(streamwire.KeyClose, &streamwire.Notice{Code: streamwire.OK}, nil)
	return cmp.Or(err, c.socket.Close())
}

func (c *Client) read() (streamwire.Frame, error) {
	for {
		unread := c.buffer[c.start:c.end]
		needed := streamwire.FrameBytes(unread)
		if needed > maxFrameBytes {
			return streamwire.Frame{}, fmt.Errorf("the server does not speak the stream protocol: it sent a frame of %d bytes", needed)
		}
		if needed <= int64(len(unread)) {
			c.start += int(needed)
			return parse(unread[:needed])
		}
		if err := c.Flush(); err != nil {
			return streamwire.Frame{}, err
		}
		c.start, c.end = 0, copy(c.buffer, unread)
		if len(c.buffer) < int(needed) {
			c.buffer = slices.Grow(c.buffer[:c.end], int(needed)+readBytes)[:int(needed)+readBytes]
		}
		count, err := io.ReadAtLeast(c.socket, c.buffer[c.end:], 1)
		c.end += count
		if err != nil {
			return streamwire.Frame{}, err
		}
	}
}

func parse(data []byte) (streamwire.Frame, error) {
	frame, err := streamwire.ParseFrame(data)
	if err != nil || frame.Key != streamwire.KeyClose {
		return frame, err
	}
	var notice streamwire.Notice
	err = streamwire.Decode(frame.Payload, new(streamwire.Correlation), &notice)
	return frame, cmp.Or[error](err, &Refusal{frame.Key, notice.Code, notice.Text})
}
