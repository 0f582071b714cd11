package amqp

import (
	"io"
	"net"
	"testing"
)

// Another connection may have that buffer next, however little of it was left to send.
func TestNoPartOfABorrowedBufferIsKept(t *testing.T) {
	socket, peer := net.Pipe()
	defer socket.Close()
	go func() { _, _ = io.Copy(io.Discard, peer) }()
	c := &connection{server: &Server{memory: newMemory(Options{})}, socket: socket}
	for _, unsent := range []int{0, 1, keptOutputBytes, writeBufferBytes} {
		w := &writer{connection: c, writeNow: func(bytes []byte) int { return len(bytes) - unsent }}
		if !w.borrow() {
			t.Fatal("the last buffer was not given back")
		}
		if out := (output{bytes: w.borrowed[:]}); !w.sendAtOnce(&out) {
			if err := w.send(out); err != nil {
				t.Fatal(err)
			}
		}
		if w.spare != nil {
			t.Errorf("with %d bytes left to send, %d were kept", unsent, cap(w.spare))
		}
	}
}
