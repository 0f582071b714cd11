package amqp_test

import (
	"errors"
	"io"
	"net"
	"os"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/runnel/runnel/amqp"
	"github.com/runnel/runnel/amqp/internal/amqptest"
	"github.com/runnel/runnel/amqp/internal/wire"
)

func TestTheSocketOutlivesCloseOk(t *testing.T) {
	for name, connect := range map[string]func(*testing.T, *amqptest.Server) *amqptest.Raw{
		"open": func(_ *testing.T, server *amqptest.Server) *amqptest.Raw { return server.Raw() },
		"in the handshake": func(t *testing.T, server *amqptest.Server) *amqptest.Raw {
			raw := amqptest.NewRaw(t, server.Socket())
			raw.Greet()
			return raw
		},
		"both close at once": func(_ *testing.T, server *amqptest.Server) *amqptest.Raw {
			raw := server.Raw()
			amqptest.Call[*wire.ConnectionClose](raw, 1, &wire.ChannelFlow{})
			return raw
		},
	} {
		t.Run(name, func(t *testing.T) {
			onFakeTime(t, amqp.Options{}, func(t *testing.T, server *amqptest.Server) {
				raw := connect(t, server)
				amqptest.Call[*wire.ConnectionCloseOk](raw, 0, &wire.ConnectionClose{Code: 200})
				start := time.Now()
				for range 4 {
					raw.Publish(1, &wire.BasicPublish{}, nil, make([]byte, 100_000))
					raw.Write([]byte("not even a frame"))
					time.Sleep(time.Second)
				}
				if _, err := raw.Read(); !errors.Is(err, io.EOF) || time.Since(start) != 5*time.Second {
					t.Errorf("ended with %v after %v", err, time.Since(start))
				}
			})
		})
	}
}

func TestAClientThatHasNotHungUpHoldsNothing(t *testing.T) {
	onFakeTime(t, amqp.Options{}, func(t *testing.T, server *amqptest.Server) {
		raw := server.Raw()
		amqptest.Call[*wire.QueueDeclareOk](raw, 1, &wire.QueueDeclare{Queue: "own", Exclusive: true})
		raw.Publish(1, &wire.BasicPublish{}, nil, make([]byte, 100_000))
		amqptest.Call[*wire.ConnectionCloseOk](raw, 0, &wire.ConnectionClose{Code: 200})
		synctest.Wait()
		b := server.AMQP.Internals()
		if use := server.AMQP.MemoryUse(); use.Buffers != 0 || len(b.Sessions()) != 0 || len(b.VHosts()[0].Queues()) != 0 {
			t.Errorf("it has %+v, %d sessions and %d queues", use, len(b.Sessions()), len(b.VHosts()[0].Queues()))
		}
		start := time.Now()
		amqptest.Check(t, server.AMQP.Close())
		if waited := time.Since(start); waited > 0 {
			t.Errorf("the server waited %v for it", waited)
		}
	})
}

// pausedSocket acts as a socket does when its process is stopped: once, a read
// takes that long, and then times out without having looked.
type pausedSocket struct {
	net.Conn
	pause atomic.Int64
}

func (s *pausedSocket) Read(buffer []byte) (int, error) {
	pause := s.pause.Swap(0)
	if pause > 0 {
		time.Sleep(time.Duration(pause))
		return 0, os.ErrDeadlineExceeded
	}
	return s.Conn.Read(buffer)
}

func TestAPauseOfTheServerDropsNobody(t *testing.T) {
	const interval = 2 * time.Second
	// The pause begins with each of the reads that a client gets, the last one included.
	for quiet := time.Duration(0); quiet < 2*interval; quiet += interval / 2 {
		onFakeTime(t, amqp.Options{}, func(t *testing.T, server *amqptest.Server) {
			near, far := net.Pipe()
			paused, raw := &pausedSocket{Conn: far}, amqptest.NewRaw(t, near)
			_ = server.AMQP.Serve(&soleListener{socket: paused}) // which returns at the second accept
			raw.Heartbeat = uint16(interval / time.Second)
			raw.Open("guest", "guest", "/")
			time.Sleep(quiet + interval/4)
			paused.pause.Store(int64(time.Minute))
			time.Sleep(interval / 2)
			amqptest.Call[*wire.BasicQosOk](raw, 1, &wire.BasicQos{})
		})
	}
}
