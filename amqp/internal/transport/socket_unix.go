//go:build unix

package transport

import (
	"net"
	"syscall"
)

// nonblockingWriter returns a function that writes what a plain TCP socket takes
// at once, or nil for any other socket. Errors are left for an ordinary write to meet.
func nonblockingWriter(socket net.Conn) func([]byte) int {
	if wrapper, ok := socket.(Transparent); ok {
		socket = wrapper.PlainTCP()
	}
	plain, ok := socket.(*net.TCPConn)
	if !ok {
		return nil
	}
	raw, err := plain.SyscallConn()
	if err != nil {
		return nil
	}
	var pending []byte
	var count int
	attempt := func(descriptor uintptr) bool {
		count, _ = syscall.Write(int(descriptor), pending)
		return true
	}
	return func(bytes []byte) int {
		pending, count = bytes, 0
		_ = raw.Write(attempt)
		pending = nil
		return max(0, count)
	}
}
