package mirror

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/runnel/runnel/amqp/internal/wire"
)

const (
	onlyChannel = 1
	consumerTag = "mirror"

	replySuccess       = 200
	connectionForced   = 320
	notFound           = 404
	preconditionFailed = 406
)

// client is an AMQP 0-9-1 connection with one channel. Unlike a library's, it passes on
// properties without decoding them, so they keep every byte, and it writes many messages at once.
// It asks for no heartbeats: the copy's own questions show whether a server is alive.
type client struct {
	socket   *socket
	frames   *wire.Reader
	frameMax int
	product  string
	// out is sent before the next wait.
	out []byte

	// tag and delivered are those of the latest delivery. The buffers hold its bytes.
	tag            uint64
	delivered      message
	envelope, body []byte
}

// refusal is a server's closing of the channel or the connection.
type refusal struct {
	peer, text string
	code       uint16
}

func (r *refusal) Error() string { return r.peer + " answered: " + r.text }

func isRefusal(err error, code uint16) bool {
	r, ok := errors.AsType[*refusal](err)
	return ok && r.code == code
}

func openClient(ctx context.Context, role string, servers []Server) (c *client, err error) {
	err = connect(ctx, role, servers, func(s *socket, server Server) error {
		c = &client{socket: s, frames: wire.NewReader(s), out: []byte(wire.ProtocolHeader)}
		return c.login(server)
	})
	return c, err
}

func (c *client) login(server Server) error {
	start, err := await[*wire.ConnectionStart](c)
	if err != nil {
		return lostError{fmt.Errorf("%s does not answer in AMQP 0-9-1: check its port, and whether it needs TLS", c.socket.peer)}
	}
	c.product, _ = start.ServerProperties["product"].(string)
	c.send(&wire.ConnectionStartOk{
		ClientProperties: wire.Table{"product": "Runnel", "connection_name": "runnel mirror", "capabilities": wire.Table{
			"authentication_failure_close": true, "basic.nack": true, "connection.blocked": true, "consumer_cancel_notify": true,
		}},
		Mechanism: "PLAIN", Response: "\x00" + server.User + "\x00" + server.Password, Locale: "en_US",
	})
	tune, err := await[*wire.ConnectionTune](c)
	if err != nil {
		return err
	}
	c.frameMax = max(wire.MinFrameMax, int(min(cmp.Or(tune.FrameMax, wire.MaxFrameMax), wire.MaxFrameMax)))
	c.send(&wire.ConnectionTuneOk{ChannelMax: onlyChannel, FrameMax: uint32(c.frameMax)})
	return call[*wire.ConnectionOpenOk](c, &wire.ConnectionOpen{VirtualHost: server.VHost})
}

func (c *client) isRunnel() bool { return c.product == "Runnel" }

func (c *client) close() {
	if !c.socket.failed {
		c.socket.patience, c.out = closeTimeout, c.out[:0]
		c.send(&wire.ConnectionClose{Code: replySuccess})
		_ = skipTo[*wire.ConnectionCloseOk](c) // the socket is closed either way
	}
}

func (c *client) send(method wire.Method) {
	var channel uint16 = onlyChannel
	if method.ID().IsConnection() {
		channel = 0
	}
	c.out = wire.AppendMethod(c.out, channel, method)
}

func (c *client) flush() error {
	if len(c.out) == 0 {
		return nil
	}
	_, err := c.socket.Write(c.out)
	c.out = c.out[:0]
	return err
}

// frame returns the next frame but for heartbeats.
func (c *client) frame() (wire.Frame, error) {
	if err := c.flush(); err != nil {
		return wire.Frame{}, err
	}
	for {
		frame, err := c.frames.Next()
		if err != nil || frame.Type != wire.FrameHeartbeat {
			return frame, err
		}
	}
}

// decode returns a frame's method, or as an error the server's closing.
func (c *client) decode(frame wire.Frame) (wire.Method, error) {
	if frame.Type != wire.FrameMethod {
		return nil, fmt.Errorf("%s sent a frame of type %d in place of a method", c.socket.peer, frame.Type)
	}
	method, err := wire.ParseMethod(frame.Payload)
	switch method := method.(type) {
	case *wire.ChannelClose:
		c.send(&wire.ChannelCloseOk{})
		return nil, &refusal{c.socket.peer, method.Text, method.Code}
	case *wire.ConnectionClose:
		c.socket.failed = true
		err = &refusal{c.socket.peer, method.Text, method.Code}
		if method.Code == connectionForced {
			err = lostError{err}
		}
	}
	return method, err
}

func (c *client) method() (wire.Method, error) {
	frame, err := c.frame()
	if err != nil {
		return nil, err
	}
	return c.decode(frame)
}

func (c *client) errUnexpected(method wire.Method) error {
	return fmt.Errorf("%s sent an unexpected %v", c.socket.peer, method.ID())
}

// call sends a method and waits for its reply.
func call[Reply wire.Method](c *client, method wire.Method) error {
	c.send(method)
	_, err := await[Reply](c)
	return err
}

// await reads a method that must be a Reply.
func await[Reply wire.Method](c *client) (reply Reply, err error) {
	method, err := c.method()
	if err != nil {
		return reply, err
	}
	reply, ok := method.(Reply)
	if !ok {
		return reply, c.errUnexpected(method)
	}
	return reply, nil
}

// skipTo discards all that comes before a Reply.
func skipTo[Reply wire.Method](c *client) error {
	for {
		frame, err := c.frame()
		if err != nil {
			return err
		}
		if frame.Type != wire.FrameMethod {
			continue
		}
		method, err := c.decode(frame)
		if _, found := method.(Reply); found || err != nil {
			return err
		}
	}
}
