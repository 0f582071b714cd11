package main

import (
	"bytes"
	"sync/atomic"
	"testing"
)

func TestAHandshakeThatIsCutDuringAReconnectIsTriedAgain(t *testing.T) {
	// A method's frame has its class and its number after 7 bytes.
	for name, step := range map[string]struct{ method, refusal string }{
		"connection.tune":    {"\x00\x0a\x00\x1e", "refused the login"},
		"connection.open-ok": {"\x00\x0a\x00\x29", "has no vhost"},
	} {
		t.Run(name, func(t *testing.T) {
			s := startServer(t)
			s.fill("log", "old\n")
			var cuts atomic.Int64
			var flaky atomic.Pointer[relay]
			flaky.Store(newRelay(t, s.addresses["amqp"], func(sent []byte) []byte {
				if bytes.Index(sent, []byte(step.method)) == 7 && cuts.Add(-1) >= 0 {
					flaky.Load().cut()
				}
				return sent
			}))
			reader := s.with("RUNNEL_URL=amqp://127.0.0.1:0,"+flaky.Load().address).start("tail", "log", "--from", "first")
			reader.expect("old")
			cuts.Store(2)
			flaky.Load().cut()
			s.typing("new\n").run("publish", "log")
			reader.expect("new")

			// What happens every time is believed.
			cuts.Store(1000)
			flaky.Load().cut()
			contains(t, reader.exits(1), step.refusal)
		})
	}
}
