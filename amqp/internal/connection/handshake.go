package connection

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/runnel/runnel/amqp/internal/transport"
	"github.com/runnel/runnel/amqp/internal/wire"
)

const (
	handshakeTime = 10 * time.Second
	// handshakeFrameMax is all that a peer can make the server hold before it has logged in.
	handshakeFrameMax = 16 << 10
	channelMax        = 2047
	heartbeatSeconds  = 60
)

// terms are what the handshake settles.
type terms struct {
	connectedAt time.Time
	// tls is nil if the client uses none.
	tls *tls.ConnectionState
	// origin is the site whose page has opened the WebSocket, if a page has.
	origin           string
	webSocket        bool
	clientProperties wire.Headers
	mechanism        string
	channelMax       uint16
	frameMax         int
	heartbeat        time.Duration
	// These are the client's capabilities.
	hearsCancel, hearsBlocked bool
	// adjustsPrefetch is set for Celery's client. To any product but RabbitMQ it
	// sends a basic.qos that is not global to make room beside the tasks that it
	// holds for later, so that must reach the consumers that are running.
	adjustsPrefetch bool
}

func (c *Connection) serverProperties() wire.Table {
	capabilities := wire.Table{}
	for _, name := range []string{
		"publisher_confirms", "exchange_exchange_bindings", "basic.nack", "consumer_cancel_notify", "connection.blocked",
		"consumer_priorities", "authentication_failure_close", "per_consumer_qos", "direct_reply_to",
	} {
		capabilities[name] = true
	}
	properties := wire.Table{"capabilities": capabilities}
	for name, value := range c.options.Identity() {
		properties[name] = value
	}
	return properties
}

// open goes through the handshake, or says why not.
func (c *Connection) open() bool {
	// Until there is a writer the reader writes, and an interrupt must reach it there too.
	stopWatching := context.AfterFunc(c.alive, func() { _ = c.socket.SetWriteDeadline(time.Now().Add(closeTime)) })
	defer stopWatching()
	stopTiming := transport.AfterSilence(handshakeTime, func() {
		c.Interrupt(brokenError{fmt.Errorf("the handshake took over %v", handshakeTime)})
	})
	err := c.guard(c.handshake)
	stopTiming()
	if err == nil {
		return true
	}
	// An interrupt makes reads and logins fail, and knows better why.
	if cause := context.Cause(c.alive); cause != nil && (isBroken(cause) || !isBroken(err)) {
		err = cause
	}
	c.attempt(func() { c.refuse(err) })
	return false
}

func (c *Connection) handshake() error {
	c.terms.connectedAt = time.Now()
	if err := c.greet(); err != nil {
		return brokenError{err}
	}
	c.terms.tls = c.socket.TLS()
	c.terms.origin, c.terms.webSocket = c.socket.Origin()
	shown, err := c.start()
	if err == nil {
		err = c.tune()
	}
	if err != nil {
		return err
	}
	open, err := exchangeMethods[*wire.ConnectionOpen](c, nil)
	if err != nil {
		return err
	}
	if c.refused != nil {
		return c.refused
	}
	// The password may have changed while the client kept the server waiting.
	user, err := c.logIn(shown)
	if err != nil {
		return err
	}
	c.session, err = c.broker.Open(user, open.VirtualHost, c)
	if err != nil {
		return err
	}
	c.input.frames.FrameMax = c.terms.frameMax
	c.send(0, &wire.ConnectionOpenOk{})
	c.writer.wake()
	return nil
}

func (c *Connection) greet() error {
	var header [len(wire.ProtocolHeader)]byte
	if _, err := io.ReadFull(c.socket, header[:]); err != nil {
		return err
	}
	// Some clients of 0-9-1 still announce 0-9, which RabbitMQ serves alike.
	if announced := string(header[:]); announced != wire.ProtocolHeader && announced != "AMQP\x01\x01\x00\x09" {
		_, _ = io.WriteString(c.socket, wire.ProtocolHeader)
		return errors.New("the peer does not speak AMQP 0-9-1")
	}
	return nil
}

// exchangeMethods sends a method, if there is one, and reads the answer that must follow.
func exchangeMethods[Answer wire.Method](c *Connection, question wire.Method) (answer Answer, err error) {
	if question != nil {
		if err := c.sendNow(question); err != nil {
			return answer, err
		}
	}
	for {
		frame, err := c.input.frames.Next()
		switch {
		case errors.Is(err, wire.ErrFrame):
			return answer, err
		case err != nil:
			return answer, brokenError{err}
		case frame.Type == wire.FrameHeartbeat:
			continue
		case frame.Type != wire.FrameMethod || frame.Channel != 0:
			return answer, unexpectedFrame.errorf("expected %v, got a frame of type %d on channel %d", answer.ID(), frame.Type, frame.Channel)
		}
		method, err := wire.ParseMethod(frame.Payload)
		if expected, ok := method.(Answer); ok || err != nil {
			return expected, err
		}
		if _, closing := method.(*wire.ConnectionClose); closing {
			return answer, errClosedByClient
		}
		return answer, commandInvalid.errorf("expected %v, got %v", answer.ID(), method.ID())
	}
}

func (c *Connection) tune() error {
	tuned, err := exchangeMethods[*wire.ConnectionTuneOk](c, &wire.ConnectionTune{ChannelMax: channelMax, FrameMax: wire.MaxFrameMax, Heartbeat: heartbeatSeconds})
	if err != nil {
		return err
	}
	// A client that sets no limit of its own gets the server's.
	frameMax := cmp.Or(tuned.FrameMax, wire.MaxFrameMax)
	c.terms.channelMax, c.terms.heartbeat = cmp.Or(tuned.ChannelMax, channelMax), time.Duration(tuned.Heartbeat)*time.Second
	if frameMax < wire.MinFrameMax || frameMax > wire.MaxFrameMax {
		return notAllowed.errorf("negotiated frame_max = %d is not from %d to %d", frameMax, wire.MinFrameMax, wire.MaxFrameMax)
	}
	c.terms.frameMax = int(frameMax)
	if c.terms.channelMax > channelMax {
		return notAllowed.errorf("negotiated channel_max = %d is higher than the maximum allowed value (%d)", tuned.ChannelMax, channelMax)
	}
	return nil
}
