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
	budget := memory.NewBudget(memory.Limits{TotalBytes: 64 << 20})
	c := &Connection{options: &Options{Memory: budget}, account: budget.NewAccount(nil), socket: transport.NewSocket(socket, transport.NewPoller())}
	for behind, size := range map[bool]int{false: memory.WriteBufferBytes, true: wideRoundBytes} {
		for _, unsent := range []int{0, 1, keptOutputBytes, size} {
			w := &writer{connection: c, behind: behind, tryWrite: func(bytes []byte) int { return len(bytes) - unsent }}
			out := output{bytes: w.borrow()}
			if len(out.bytes) != size {
				t.Fatalf("it borrowed %d bytes, not %d", len(out.bytes), size)
			}
			sent := w.sendAtOnce(&out)
			if !sent {
				if err := w.send(out); err != nil {
					t.Fatal(err)
				}
			}
			if w.spare != nil || budget.Use().Buffers != 0 {
				t.Errorf("with %d bytes left to send, %d were kept, and %d not given back", unsent, cap(w.spare), budget.Use().Buffers)
			}
		}
	}
}
