package connection

import (
	"io"
	"net"
	"testing"

	"github.com/runnel/runnel/amqp/internal/memory"
	"github.com/runnel/runnel/amqp/internal/transport"
)

// Another connection may have that buffer next, however little of it was left to send.
func TestNoPartOfABorrowedBufferIsKept(t *testing.T) {
	socket, peer := net.Pipe()
	defer socket.Close()
	go func() { _, _ = io.Copy(io.Discard, peer) }()
	budget := memory.NewBudget(memory.Limits{})
	c := &Connection{options: &Options{Memory: budget}, account: budget.NewAccount(nil), socket: transport.NewSocket(socket, transport.NewPoller())}
	for _, unsent := range []int{0, 1, keptOutputBytes, memory.WriteBufferBytes} {
		w := &writer{connection: c, tryWrite: func(bytes []byte) int { return len(bytes) - unsent }}
		borrowed := w.borrow()
		if !borrowed {
			t.Fatal("the last buffer was not given back")
		}
		out := output{bytes: w.borrowed[:]}
		sent := w.sendAtOnce(&out)
		if !sent {
			if err := w.send(out); err != nil {
				t.Fatal(err)
			}
		}
		if w.spare != nil {
			t.Errorf("with %d bytes left to send, %d were kept", unsent, cap(w.spare))
		}
	}
}
