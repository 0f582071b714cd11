package amqp_test

import (
	"crypto/tls"
	"net"
	"testing"

	"github.com/runnel/runnel/amqp"
	"github.com/runnel/runnel/amqp/internal/amqptest"
)

// carriedSocket is a pipe that says it is a client's connection to some other party.
type carriedSocket struct {
	net.Conn
	client net.Addr
	tls    tls.ConnectionState
}

func (s *carriedSocket) RemoteAddr() net.Addr { return s.client }

func (s *carriedSocket) ConnectionState() tls.ConnectionState { return s.tls }

func TestACarriedConnectionIsJudgedAsItsClient(t *testing.T) {
	onFakeTime(t, amqp.Options{}, func(t *testing.T, server *amqptest.Server) {
		connect := func(from string) *amqptest.Raw {
			near, far := net.Pipe()
			carried := &carriedSocket{far, &net.TCPAddr{IP: net.ParseIP(from), Port: 7}, tls.ConnectionState{HandshakeComplete: true}}
			_ = server.AMQP.Serve(&soleListener{socket: carried}) // which returns at the second accept
			return amqptest.NewRaw(t, near)
		}
		connect("127.0.0.9").Open("guest", "guest", "/")
		if info := server.AMQP.Internals().Sessions()[0].Peer().Describe(); info.RemoteAddress != "127.0.0.9:7" || !info.TLS {
			t.Errorf("it is listed as %+v", info)
		}
		for _, mechanism := range []string{"PLAIN", "ANONYMOUS"} {
			remote, login := connect("192.0.2.1"), amqptest.StartOk("guest", "guest")
			remote.Greet()
			login.Mechanism = mechanism
			remote.Send(0, login)
			wantClose(t, remote, 403, "loopback")
		}
	})
}
