package amqp_test

import (
	"bytes"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/runnel/runnel/amqp"
	"github.com/runnel/runnel/amqp/internal/amqptest"
	"github.com/runnel/runnel/amqp/internal/wire"
	"github.com/runnel/runnel/stream"
)

func TestShutdownIsPromptWhateverClientsDo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		files := vfs.NewMem()
		server := startOnFiles(t, files)
		channel := server.Channel()
		channel.DeclareStream("s", nil)
		channel.SendText("s", strings.Repeat("x", mebibyte))

		server.Socket()                             // silent
		amqptest.NewRaw(t, server.Socket()).Greet() // half-way through the handshake
		amqptest.NewRaw(t, server.Socket()).Write([]byte(wire.ProtocolHeader))
		stalled := server.Raw()
		amqptest.Call[*wire.BasicQosOk](stalled, 1, &wire.BasicQos{PrefetchCount: 1})
		stalled.Send(1, &wire.BasicConsume{Queue: "s", Arguments: wire.Table{"x-stream-offset": "first"}})
		flood(server.Raw(), bytes.Repeat(methodFrames(&wire.BasicQos{}), 100), 1000)
		for range 2 { // one holds the memory, and one waits for it
			server.Raw().Write(wire.AppendBody(announceBody(1, mebibyte), 1, []byte("x"), wire.MaxFrameMax))
		}
		setFreeSpace(files, 1)
		server.Raw().Publish(1, &wire.BasicPublish{}, nil, nil)
		synctest.Wait()

		start := time.Now()
		server.Stop()
		if time.Since(start) > 3*time.Second {
			t.Errorf("stopping took %v", time.Since(start))
		}
		amqptest.WantRefusal(t, amqptest.Await(t, channel.Closed), 320, "shutdown")
	})
}

func TestShutdownDoesNotWaitForAStalledTLSPeer(t *testing.T) {
	overPipes(t, cramped, func(t *testing.T, server *amqptest.Server) {
		public, private, err := ed25519.GenerateKey(nil)
		amqptest.Check(t, err)
		template := &x509.Certificate{DNSNames: []string{"server"}, NotAfter: time.Now().Add(time.Hour)}
		encoded, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
		amqptest.Check(t, err)
		certificate, err := x509.ParseCertificate(encoded)
		amqptest.Check(t, err)
		roots := x509.NewCertPool()
		roots.AddCert(certificate)

		near, far := net.Pipe()
		settings := &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{encoded}, PrivateKey: private}}, SessionTicketsDisabled: true}
		_ = server.AMQP.Serve(&soleListener{socket: tls.Server(far, settings)}) // which returns at the second accept
		amqptest.NewRaw(t, tls.Client(near, &tls.Config{RootCAs: roots, ServerName: "server"})).Open("guest", "guest", "/")
		start := time.Now()
		server.Stop()
		if time.Since(start) > 3*time.Second {
			t.Errorf("stopping took %v", time.Since(start))
		}
	})
}

func TestShutdownDoesNotWaitForMethodsAlreadyRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var disk gatedDisk
		server := startOnFiles(t, disk.files())
		raw, running := server.Raw(), server.AMQP
		open := disk.shut()
		raw.Write(repeatedly(20, func(out []byte, index int) []byte {
			return wire.AppendMethod(out, 1, &wire.QueueDeclare{Queue: fmt.Sprint(index), Durable: true, NoWait: true})
		}))
		synctest.Wait()
		time.AfterFunc(time.Millisecond, open)
		server.Stop()
		if declared := running.Internals().VHosts()[0].Queues(); len(declared) != 1 {
			t.Errorf("%d queues were declared, each with its fsync", len(declared))
		}
	})
}

// trappedSocket panics in every read, or every write, once it is armed.
type trappedSocket struct {
	net.Conn
	reads, writes atomic.Bool
}

func (s *trappedSocket) Read(buffer []byte) (int, error) {
	if s.reads.Load() {
		panic("trapped read")
	}
	return s.Conn.Read(buffer)
}

func (s *trappedSocket) Write(data []byte) (int, error) {
	if s.writes.Load() {
		panic("trapped write")
	}
	return s.Conn.Write(data)
}

// soleListener accepts one socket.
type soleListener struct {
	net.Listener
	socket net.Conn
}

func (l *soleListener) Accept() (socket net.Conn, err error) {
	socket, l.socket = l.socket, nil
	if socket == nil {
		return nil, net.ErrClosed
	}
	return socket, nil
}

func (*soleListener) Close() error { return nil }

func TestPanicClosesThatConnectionAlone(t *testing.T) {
	for _, place := range []string{"reader", "writer", "store", "dispatcher"} {
		t.Run(place, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var trappedClock atomic.Bool
				var log bytes.Buffer
				now := func() time.Time {
					if trappedClock.Swap(false) {
						panic("trapped clock")
					}
					return time.Now()
				}
				server := amqptest.Start(t, amqptest.Options{
					Store: stream.Options{FS: vfs.NewMem(), Now: now}, Server: amqp.Options{Logger: slog.New(slog.NewTextHandler(&log, nil))}, Pipes: true,
				})
				other := server.Channel()
				other.DeclareQueue("q", nil)
				other.SendText("q", "held")

				near, far := net.Pipe()
				trapped, raw := &trappedSocket{Conn: far}, amqptest.NewRaw(t, near)
				_ = server.AMQP.Serve(&soleListener{socket: trapped}) // which returns at the second accept
				raw.Open("guest", "guest", "/")
				amqptest.Call[*wire.BasicGetOk](raw, 1, &wire.BasicGet{Queue: "q"})
				amqptest.Call[*wire.ConfirmSelectOk](raw, 1, &wire.ConfirmSelect{})
				raw.Write(wire.AppendBody(append(wire.AppendMethod(nil, 2, &wire.ChannelOpen{}), announceBody(2, mebibyte)...), 2, []byte("x"), wire.MaxFrameMax))
				amqptest.Expect[*wire.ChannelOpenOk](raw)
				synctest.Wait()
				map[string]*atomic.Bool{"reader": &trapped.reads, "writer": &trapped.writes, "store": &trappedClock, "dispatcher": &trappedClock}[place].Store(true)
				if place == "dispatcher" {
					raw.Send(1, &wire.BasicGet{Queue: "q"})
				} else {
					raw.Publish(1, &wire.BasicPublish{RoutingKey: "q"}, nil, nil)
				}
				for received, err := raw.Read(); !errors.Is(err, io.EOF); received, err = raw.Read() {
					amqptest.Check(t, err)
					if _, confirmed := received.Method.(*wire.BasicAck); confirmed && place == "store" {
						t.Error("the message whose commit panicked was confirmed")
					}
				}

				if got := amqptest.Await(t, other.Subscribe("q", 1, nil)); string(got.Body) != "held" || !got.Redelivered {
					t.Errorf("the other connection got %+v", got)
				}
				other.SendText("q", "it goes on")
				wantBodies(t, server, 0, 0)
				server.Stop()
				if !strings.Contains(log.String(), "trapped") {
					t.Errorf("the log does not have the panic:\n%s", &log)
				}
			})
		})
	}
}
