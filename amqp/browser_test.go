package amqp_test

import (
	"bytes"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/coder/websocket"
	"github.com/rabbitmq/amqp091-go"

	"github.com/runnel/runnel/amqp"
	"github.com/runnel/runnel/amqp/internal/amqptest"
	"github.com/runnel/runnel/amqp/internal/broker"
	"github.com/runnel/runnel/stream"
)

const pageOrigin = "https://chat.example"

// entrance is a listener, and how a client reaches it.
type entrance struct {
	secure, webSocket bool
	origin            string
}

// site is a server with the stream room, which the stored user ada may read.
type site struct {
	*amqptest.Server
	issuer *amqptest.Issuer
	t      *testing.T
	// certificates are by common name. Each is its own authority, and all are trusted.
	certificates map[string]tls.Certificate
	trusted      *x509.CertPool
}

func newSite(t *testing.T) *site {
	s := &site{t: t, issuer: amqptest.NewIssuer(t), certificates: map[string]tls.Certificate{}, trusted: x509.NewCertPool()}
	options := amqp.Options{Tokens: s.issuer.Tokens, CertificateLogin: true, AllowedOrigins: "http://localhost:3000, " + pageOrigin}
	s.Server = amqptest.Start(t, amqptest.Options{Store: stream.Options{FS: vfs.NewMem()}, Server: options})
	s.Channel().DeclareStream("room", nil)
	s.Administer(func(b *broker.Broker) { grant(t, b, "ada", []string{"read room"}, -1) })
	for _, name := range []string{"server", "ada", "guest", "stranger"} {
		public, private, err := ed25519.GenerateKey(nil)
		amqptest.Check(t, err)
		template := &x509.Certificate{Subject: pkix.Name{CommonName: name}, NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}
		encoded, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
		amqptest.Check(t, err)
		leaf, err := x509.ParseCertificate(encoded)
		amqptest.Check(t, err)
		s.certificates[name] = tls.Certificate{Certificate: [][]byte{encoded}, PrivateKey: private}
		s.trusted.AddCert(leaf)
	}
	return s
}

// listen returns the address of a new listener.
func (s *site) listen(e entrance) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	amqptest.Check(s.t, err)
	if e.secure {
		config := &tls.Config{Certificates: []tls.Certificate{s.certificates["server"]}, ClientCAs: s.trusted, ClientAuth: tls.RequireAndVerifyClientCert}
		listener = tls.NewListener(listener, config)
	}
	if e.webSocket {
		listener, err = amqp.NewWebSocketListener(listener, s.Options.Server)
		amqptest.Check(s.t, err)
	}
	server := s.AMQP
	var serving sync.WaitGroup
	serving.Go(func() { _ = server.Serve(listener) }) // It ends with its listener.
	s.t.Cleanup(func() {
		listener.Close()
		serving.Wait()
	})
	return listener.Addr().String()
}

func (s *site) connect(e entrance, address, certificate string) net.Conn {
	config := &tls.Config{RootCAs: s.trusted, Certificates: []tls.Certificate{s.certificates[certificate]}}
	var socket net.Conn
	var err error
	switch {
	case e.webSocket:
		options := &websocket.DialOptions{HTTPClient: &http.Client{Transport: &http.Transport{TLSClientConfig: config}}, HTTPHeader: http.Header{}}
		if e.origin != "" {
			options.HTTPHeader.Set("Origin", e.origin)
		}
		scheme := map[bool]string{false: "ws://", true: "wss://"}[e.secure]
		ws, _, err := websocket.Dial(s.t.Context(), scheme+address, options) //nolint:bodyclose // Dial closes it.
		amqptest.Check(s.t, err)
		socket = websocket.NetConn(s.t.Context(), ws, websocket.MessageBinary)
	case e.secure:
		socket, err = tls.Dial("tcp", address, config)
	default:
		socket, err = net.Dial("tcp", address)
	}
	amqptest.Check(s.t, err)
	s.t.Cleanup(func() { socket.Close() })
	return socket
}

func openOver(socket net.Conn, login amqp091.Authentication) (*amqp091.Connection, error) {
	return amqp091.Open(socket, amqp091.Config{SASL: []amqp091.Authentication{login}, Vhost: "/", Locale: "en_US"})
}

func TestEveryKindOfLoginOnEveryListener(t *testing.T) {
	t.Parallel() // A refusal is slow.
	s := newSite(t)
	plain := func(name, password string) amqp091.Authentication {
		return &amqp091.PlainAuth{Username: name, Password: password}
	}
	var attempts sync.WaitGroup
	for _, e := range []entrance{{}, {secure: true}, {webSocket: true}, {webSocket: true, origin: pageOrigin}, {true, true, ""}, {true, true, pageOrigin}} {
		address := s.listen(e)
		for name, c := range map[string]struct {
			login       amqp091.Authentication
			certificate string
			allowed     bool
		}{
			"a password":                {plain("ada", "secret"), "stranger", true},
			"a wrong password":          {plain("ada", "wrong"), "ada", false},
			"guest":                     {plain("guest", "guest"), "stranger", e.origin == ""},
			"a token":                   {plain("guest", s.issuer.Sign("bob", "read:%2F/room")), "stranger", true},
			"a token in AMQPLAIN":       {&amqp091.AMQPlainAuth{Password: s.issuer.Sign("bob", "read:%2F/room")}, "stranger", true},
			"a token of another vhost":  {plain("", s.issuer.Sign("bob", "read:other/*", "tag:administrator")), "stranger", false},
			"a token of a stored user":  {plain("", s.issuer.Sign("ada", "read:*/*")), "ada", false},
			"a token of another issuer": {plain("", amqptest.NewIssuer(t).Sign("bob", "read:*/*")), "stranger", false},
			"a certificate":             {&amqp091.ExternalAuth{}, "ada", e.secure},
			"a certificate of nobody":   {&amqp091.ExternalAuth{}, "stranger", false},
			"a certificate of guest":    {&amqp091.ExternalAuth{}, "guest", false},
		} {
			socket := s.connect(e, address, c.certificate)
			attempts.Go(func() {
				connection, err := openOver(socket, c.login)
				if (err == nil) != c.allowed {
					t.Errorf("%s on %+v: got %v", name, e, err)
				}
				if err != nil {
					return
				}
				channel, err := connection.Channel()
				if err == nil {
					_, err = channel.QueueDeclare("", false, false, true, false, nil)
				}
				if (err == nil) != (name == "guest") {
					t.Errorf("%s on %+v: declaring a queue got %v", name, e, err)
				}
			})
		}
	}
	attempts.Wait()
}

func TestAWebSocketCarriesLargeBodiesButOnlySmallProperties(t *testing.T) {
	s, e := newSite(t), entrance{webSocket: true}
	connection, err := openOver(s.connect(e, s.listen(e), ""), &amqp091.PlainAuth{Username: "guest", Password: "guest"})
	amqptest.Check(t, err)
	c, body := amqptest.OpenChannel(t, connection), []byte(strings.Repeat(rand.Text(), 20_000))
	withNote := func(size int) amqp091.Publishing {
		return amqp091.Publishing{Body: body, Headers: amqp091.Table{"note": strings.Repeat("x", size)}}
	}
	c.Send("", "room", withNote(4000))
	if got := amqptest.Await(t, c.Subscribe("room", 1, amqp091.Table{"x-stream-offset": "first"})); !bytes.Equal(got.Body, body) {
		t.Error("the body has changed")
	}
	amqptest.WantRefusal(t, tryPublish(c, "", "room", withNote(4100)), 406, "WebSocket", "4096")
	s.Channel().Send("", "room", withNote(4100))

	closed := amqptest.OpenChannel(t, connection).Closed
	s.Stop()
	amqptest.WantRefusal(t, amqptest.Await(t, closed), 320, "shutdown")
}
