package amqp_test

import (
	"crypto/tls"
	"encoding/binary"
	"io"
	"net"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/runnel/runnel/amqp/internal/amqptest"
	"github.com/runnel/runnel/amqp/internal/streamwire"
)

// streamLogin is a client of the stream protocol that only asks whether it may.
type streamLogin struct {
	t      *testing.T
	socket net.Conn
}

// listenForStreams returns the address of a listener of the stream protocol, over TLS.
func (s *site) listenForStreams() string {
	config := &tls.Config{Certificates: []tls.Certificate{s.certificates["server"]}, ClientCAs: s.trusted, ClientAuth: tls.RequireAndVerifyClientCert}
	listener, err := tls.Listen("tcp", "127.0.0.1:0", config)
	amqptest.Check(s.t, err)
	server := s.AMQP
	var serving sync.WaitGroup
	serving.Go(func() { _ = server.ServeStream(listener, "") }) // It ends with its listener.
	s.t.Cleanup(func() {
		listener.Close()
		serving.Wait()
	})
	return listener.Addr().String()
}

// await returns the payload of the next frame that has the key.
func (c streamLogin) await(key streamwire.Key) []byte {
	c.t.Helper()
	amqptest.Check(c.t, c.socket.SetReadDeadline(time.Now().Add(amqptest.Patience)))
	for {
		data := make([]byte, streamwire.SizeBytes)
		_, err := io.ReadFull(c.socket, data)
		amqptest.Check(c.t, err)
		data = append(data, make([]byte, binary.BigEndian.Uint32(data))...)
		_, err = io.ReadFull(c.socket, data[streamwire.SizeBytes:])
		amqptest.Check(c.t, err)
		frame, err := streamwire.ParseFrame(data)
		amqptest.Check(c.t, err)
		if frame.Key == key {
			return frame.Payload
		}
	}
}

func (c streamLogin) want(want streamwire.Code, key streamwire.Key, request streamwire.Content) {
	c.t.Helper()
	_, err := c.socket.Write(streamwire.Append(nil, key, new(streamwire.Correlation(1)), request))
	amqptest.Check(c.t, err)
	const correlationBytes = 4
	if got := streamwire.Code(binary.BigEndian.Uint16(c.await(key | streamwire.Response)[correlationBytes:])); got != want {
		c.t.Errorf("command %d with %.80v: got %v, want %v", key, request, got, want)
	}
}

func TestTokensAndCertificatesOverTheStreamProtocol(t *testing.T) {
	t.Parallel() // A refusal is slow.
	s := newSite(t)
	address := s.listenForStreams()
	withToken := func(token string) *streamwire.Authenticate {
		return &streamwire.Authenticate{Mechanism: "PLAIN", Response: "\x00any\x00" + token}
	}
	logIn := func(want streamwire.Code, login *streamwire.Authenticate) streamLogin {
		t.Helper()
		c := streamLogin{t, s.connect(entrance{secure: true}, address, "ada")}
		c.want(want, streamwire.KeySASLAuthenticate, login)
		if want == streamwire.OK {
			c.want(streamwire.OK, streamwire.KeyOpen, new(streamwire.Name("/")))
		}
		return c
	}
	publisher := func(name string) *streamwire.DeclarePublisher {
		return &streamwire.DeclarePublisher{Reference: streamwire.Reference{Name: name, Stream: "room"}}
	}
	subscription := &streamwire.Subscribe{Stream: "room", Position: streamwire.Position{Anchor: streamwire.First}, Credit: 1}

	logIn(streamwire.AuthenticationFailure, withToken(amqptest.NewIssuer(t).Sign("bob", "read:*/*")))
	ada := logIn(streamwire.OK, &streamwire.Authenticate{Mechanism: "EXTERNAL"})
	ada.want(streamwire.OK, streamwire.KeySubscribe, subscription)
	ada.want(streamwire.AccessRefused, streamwire.KeyDeclarePublisher, publisher(""))

	// A message has no routing key here, so a scope's key must allow the stream's name.
	logIn(streamwire.OK, withToken(s.issuer.Sign("bob", "write:*/*/other"))).want(streamwire.AccessRefused, streamwire.KeyDeclarePublisher, publisher(""))
	logIn(streamwire.OK, withToken(s.issuer.Sign("bob", "write:*/*/room"))).want(streamwire.OK, streamwire.KeyDeclarePublisher, publisher(""))

	bob := logIn(streamwire.OK, withToken(s.issuer.Sign("bob", "read:*/room", "write:*/room")))
	bob.want(streamwire.AccessRefused, streamwire.KeyDeclarePublisher, publisher("ada"))
	bob.want(streamwire.OK, streamwire.KeyDeclarePublisher, publisher("bob/phone"))
	bob.want(streamwire.AccessRefused, streamwire.KeyQuerySequence, &streamwire.Reference{Name: "ada", Stream: "room"})
	bob.want(streamwire.AccessRefused, streamwire.KeyQueryOffset, &streamwire.Reference{Name: "ada", Stream: "room"})
	bob.want(streamwire.NoOffset, streamwire.KeyQueryOffset, &streamwire.Reference{Name: "bob", Stream: "room"})
	bob.want(streamwire.OK, streamwire.KeySubscribe, subscription)

	bob.want(streamwire.OK, streamwire.KeySASLAuthenticate, withToken(s.issuer.Sign("bob", "read:*/other")))
	bob.await(streamwire.KeyMetadataUpdate)
	bob.want(streamwire.AccessRefused, streamwire.KeySubscribe, subscription)
	bob.want(streamwire.CannotChangeUser, streamwire.KeySASLAuthenticate, withToken(s.issuer.Sign("eve", "read:*/*")))
}

func TestATokenCannotHideAUserIDInAnInvalidMessage(t *testing.T) {
	withTokens(t, func(t *testing.T, s tokenServer) {
		from := func(user string) []byte { return append([]byte("\x00\x53\x73\xc0\x07\x02\x40\xa0\x03"), user...) }
		noProperties, data := []byte("\x00\x53\x73\x45"), amqptest.Data("hello")
		c, err := s.StreamAs("", s.Sign("ada", "write:*/room"), "/")
		amqptest.Check(t, err)
		c.DeclarePublisher(0, "", "room")
		c.Queue(0,
			streamwire.Entry{ID: 1, Data: slices.Concat(from("ada"), data)},
			streamwire.Entry{ID: 2, Data: slices.Concat(from("bob"), data)},
			streamwire.Entry{ID: 3, Data: slices.Concat(data, from("bob"))},
			streamwire.Entry{ID: 4, Data: slices.Concat(from("bob"), noProperties, data)},
		)
		refused := streamwire.AccessRefused
		amqptest.WantEqual(t, c.Outcomes(4), map[uint64]streamwire.Code{1: streamwire.OK, 2: refused, 3: refused, 4: refused})
	})
}
