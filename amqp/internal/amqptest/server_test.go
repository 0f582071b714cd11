package amqptest

import (
	"testing"
	"testing/synctest"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/runnel/runnel/amqp/internal/wire"
	"github.com/runnel/runnel/stream"
)

func TestBothClientsAcrossARestart(t *testing.T) {
	exercise := func(t *testing.T, server *Server) {
		channel := server.Channel()
		channel.DeclareQueue("q", nil)
		channel.SendText("q", "kept")
		server.Restart()
		raw := server.Raw()
		raw.Send(1, &wire.BasicGet{Queue: "q"})
		if got := raw.Next(); string(got.Body) != "kept" {
			t.Errorf("got %+v", got)
		}
	}
	t.Run("disk", func(t *testing.T) { exercise(t, Start(t, Options{})) })
	t.Run("memory", func(t *testing.T) { exercise(t, InMemory(t)) })
	t.Run("pipes", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			exercise(t, Start(t, Options{Store: stream.Options{FS: vfs.NewMem()}, Pipes: true}))
		})
	})
}
