package streamconnection

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/runnel/runnel/amqp/internal/auth"
	"github.com/runnel/runnel/amqp/internal/streamwire"
	"github.com/runnel/runnel/amqp/internal/transport"
)

const (
	handshakeTime = 10 * time.Second
	// handshakeFrameBytes is all that a peer can make the server hold before it has logged in.
	handshakeFrameBytes = 16 << 10
	heartbeatSeconds    = 60
	// minFrameMax is the least that a client's frame size counts as.
	minFrameMax = 4096

	plainMechanism    = "PLAIN"
	externalMechanism = "EXTERNAL"
)

// terms are what the handshake settles.
type terms struct {
	connectedAt time.Time
	// tls is nil if the client uses none.
	tls              *tls.ConnectionState
	clientProperties streamwire.Properties
	mechanism        string
	// frameMax bounds deliveries of more than one message.
	frameMax  int
	heartbeat time.Duration
	address   Address
}

// handshake is the state of a connection that is not yet open.
type handshake struct {
	*Connection
	// shown is nil until the client has logged in.
	shown *auth.Credentials
}

// open goes through the handshake.
func (c *Connection) open() error {
	defer transport.AfterSilence(handshakeTime, func() {
		c.Interrupt(brokenError{fmt.Errorf("the handshake took over %v", handshakeTime)})
	})()
	c.terms = terms{connectedAt: time.Now(), frameMax: streamwire.FrameMax}
	h := handshake{Connection: c}
	for c.session == nil {
		frame, err := c.input.next()
		if err == nil {
			c.terms.tls = c.socket.TLS()
			err = h.handle(frame)
		}
		if err != nil {
			return err
		}
	}
	c.intake.publisher = c.session.NewPublisher()
	c.intake.publisher.SetFrugal(true)
	c.intake.publisher.WaitForRoom(c.alive, c.blocked.Store)
	c.input.maxFrameBytes = c.options.MaxMessageBytes + streamwire.FrameMax
	c.writer.startHeartbeats(c.terms.heartbeat)
	return nil
}

func (h *handshake) handle(frame streamwire.Frame) error {
	var id streamwire.Correlation
	switch key := frame.Key; {
	case key == streamwire.KeyHeartbeat:
		return nil
	case key == streamwire.KeyClose:
		return h.handleClose(frame)
	case key == streamwire.KeyPeerProperties:
		if err := streamwire.Decode(frame.Payload, &id, &h.terms.clientProperties); err != nil {
			return err
		}
		h.respond(key, id, streamwire.OK, new(streamwire.Properties(h.options.Identity())))
		return nil
	case key == streamwire.KeySASLHandshake:
		if err := streamwire.Decode(frame.Payload, &id); err != nil {
			return err
		}
		h.respond(key, id, streamwire.OK, new(h.mechanisms()))
		return nil
	case key == streamwire.KeySASLAuthenticate && h.shown == nil:
		return h.authenticate(frame)
	case key&^streamwire.Response == streamwire.KeyTune && h.shown != nil:
		return h.tune(frame)
	case key == streamwire.KeyOpen && h.shown != nil:
		return h.openVHost(frame)
	}
	return mistakef(streamwire.UnknownFrame, "command %#x is out of place in the handshake", uint16(frame.Key))
}

func (c *Connection) mechanisms() streamwire.Names {
	if c.options.Broker.Auth.AcceptsCertificate(c.terms.tls) {
		return streamwire.Names{plainMechanism, externalMechanism}
	}
	return streamwire.Names{plainMechanism}
}

func (c *Connection) credentials(request *streamwire.Authenticate) (auth.Credentials, error) {
	shown := auth.Credentials{Remote: c.socket.RemoteAddr().String(), TLS: c.terms.tls, ByCertificate: request.Mechanism == externalMechanism}
	parts := strings.SplitN(request.Response, "\x00", 3)
	switch {
	case !slices.Contains(c.mechanisms(), request.Mechanism):
		return shown, mistakef(streamwire.MechanismNotSupported, "unknown authentication mechanism '%.32s'", request.Mechanism)
	case shown.ByCertificate:
	case len(parts) == 3:
		shown.Name, shown.Password = parts[1], parts[2]
	default:
		return shown, mistakef(streamwire.SASLError, "the response is not in the form that %s takes", request.Mechanism)
	}
	return shown, nil
}

func (h *handshake) authenticate(frame streamwire.Frame) error {
	var id streamwire.Correlation
	var request streamwire.Authenticate
	if err := streamwire.Decode(frame.Payload, &id, &request); err != nil {
		return err
	}
	shown, err := h.credentials(&request)
	if err != nil {
		return h.refuse(frame.Key, id, err, nil)
	}
	if _, err := h.options.Broker.Auth.Login(h.alive, shown); err != nil {
		h.respond(frame.Key, id, loginCode(err), nil)
		return hangUp(err.Error()) // which the login has logged
	}
	h.shown, h.terms.mechanism = &shown, request.Mechanism
	h.respond(frame.Key, id, streamwire.OK, nil)
	h.send(streamwire.KeyTune, &streamwire.Tune{FrameMax: streamwire.FrameMax, HeartbeatSeconds: heartbeatSeconds})
	return nil
}

func loginCode(err error) streamwire.Code {
	if errors.Is(err, auth.ErrRemoteGuest) {
		return streamwire.LoopbackOnly
	}
	return streamwire.AuthenticationFailure
}

// refuse answers a request after which the connection cannot go on.
func (c *Connection) refuse(key streamwire.Key, id streamwire.Correlation, cause error, content streamwire.Content) error {
	c.log(slog.LevelWarn, "closing a connection", cause)
	c.respond(key, id, codeOf(cause), content)
	return hangUp(cause.Error())
}

func (h *handshake) tune(frame streamwire.Frame) error {
	var tuned streamwire.Tune
	err := streamwire.Decode(frame.Payload, &tuned)
	h.terms.frameMax = int(max(minFrameMax, min(cmp.Or(tuned.FrameMax, streamwire.FrameMax), streamwire.FrameMax)))
	h.terms.heartbeat = time.Duration(min(tuned.HeartbeatSeconds, math.MaxUint16)) * time.Second
	return err
}

func (h *handshake) openVHost(frame streamwire.Frame) error {
	var id streamwire.Correlation
	var vhost streamwire.Name
	if err := streamwire.Decode(frame.Payload, &id, &vhost); err != nil {
		return err
	}
	h.terms.address = h.advertised()
	// The password may have changed while the client kept the server waiting.
	user, err := h.options.Broker.Auth.Login(h.alive, *h.shown)
	err = cmp.Or(h.refused, err)
	if err == nil {
		h.session, err = h.options.Broker.Open(user, string(vhost), h.Connection)
	}
	if err != nil {
		return h.refuse(frame.Key, id, err, &streamwire.Properties{})
	}
	h.respond(frame.Key, id, streamwire.OK, &streamwire.Properties{
		"advertised_host": h.terms.address.Host, "advertised_port": strconv.Itoa(int(h.terms.address.Port)),
	})
	return nil
}

// renew takes a new secret on an open connection, and ends what that does not allow.
func (c *Connection) renew(frame streamwire.Frame) error {
	var id streamwire.Correlation
	var request streamwire.Authenticate
	if err := streamwire.Decode(frame.Payload, &id, &request); err != nil {
		return err
	}
	if err := c.checkSecret(&request); err != nil {
		return c.refuse(frame.Key, id, err, nil)
	}
	c.respond(frame.Key, id, streamwire.OK, nil)
	c.dropForbidden()
	return nil
}

func (c *Connection) checkSecret(request *streamwire.Authenticate) error {
	if request.Mechanism != c.terms.mechanism {
		return mistakef(streamwire.CannotChangeMechanism, "the mechanism must stay %s", c.terms.mechanism)
	}
	shown, err := c.credentials(request)
	if err != nil {
		return err
	}
	user, err := c.options.Broker.Auth.Login(c.alive, shown)
	if err == nil && user.Name != c.session.User().Name {
		return mistakef(streamwire.CannotChangeUser, "the user must stay '%s'", c.session.User().Name)
	}
	if err == nil {
		err = c.session.Renew(c.alive, shown.Password, shown.Remote)
	}
	if err != nil {
		return mistakef(loginCode(err), "%v", err)
	}
	return nil
}
