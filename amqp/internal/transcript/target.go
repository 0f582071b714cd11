package transcript

import (
	"crypto/rand"
	"net"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/runnel/runnel/amqp/internal/amqptest"
	"github.com/runnel/runnel/stream"
)

// target is a server that a scenario is played to.
type target struct {
	vhost  string
	socket func() net.Conn
	// settle returns when the server has nothing more to send.
	settle func()
	clock  *amqptest.Clock
	// server is nil for RabbitMQ.
	server *amqptest.Server
}

func withEmbedded(t *testing.T, play func(*testing.T, target)) {
	synctest.Test(t, func(t *testing.T) {
		clock := &amqptest.Clock{}
		server := amqptest.Start(t, amqptest.Options{Store: stream.Options{FS: vfs.NewMem(), Now: clock.Now}, Pipes: true})
		play(t, target{vhost: "/", socket: server.Socket, settle: synctest.Wait, clock: clock, server: server})
	})
}

// RabbitMQ is a running RabbitMQ, on which guest is an administrator.
type RabbitMQ struct{ AMQPAddress, HTTPAddress string }

// quietTime is the only way to tell that another process has finished.
const quietTime = 200 * time.Millisecond

// newVHost makes a vhost that lasts as long as the test.
func (r RabbitMQ) newVHost(t *testing.T) target {
	vhost := "transcript-" + rand.Text()[:6]
	call := func(method string) {
		request, err := http.NewRequest(method, "http://guest:guest@"+r.HTTPAddress+"/api/vhosts/"+vhost, http.NoBody)
		amqptest.Check(t, err)
		request.Close = true
		response, err := http.DefaultClient.Do(request)
		amqptest.Check(t, err)
		amqptest.Check(t, response.Body.Close())
		if response.StatusCode >= http.StatusMultipleChoices {
			t.Fatalf("%s of a vhost: %s", method, response.Status)
		}
	}
	call(http.MethodPut)
	t.Cleanup(func() { call(http.MethodDelete) })
	return target{vhost: vhost, clock: &amqptest.Clock{}, settle: func() { time.Sleep(quietTime) }, socket: func() net.Conn {
		socket, err := net.Dial("tcp", r.AMQPAddress)
		amqptest.Check(t, err)
		return socket
	}}
}
