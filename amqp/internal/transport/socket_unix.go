//go:build unix

package transport

import (
	"net"
	"syscall"
)

// rawTCP returns nil for any socket but plain TCP.
func rawTCP(socket net.Conn) syscall.RawConn {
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
	return raw
}

// lowWaterSetter returns a function that sets how many bytes make a plain TCP
// socket readable, or nil for any other socket.
func lowWaterSetter(socket net.Conn) func(bytes int) {
	raw := rawTCP(socket)
	if raw == nil {
		return nil
	}
	var wanted int
	set := func(descriptor uintptr) {
		_ = syscall.SetsockoptInt(int(descriptor), syscall.SOL_SOCKET, syscall.SO_RCVLOWAT, wanted) // it only saves work
	}
	return func(bytes int) {
		wanted = bytes
		_ = raw.Control(set) // the next read meets a closed socket
	}
}

// nonblockingWriter returns a function that writes what a plain TCP socket takes
// at once, or nil for any other socket. Errors are left for an ordinary write to meet.
func nonblockingWriter(socket net.Conn) func([]byte) int {
	raw := rawTCP(socket)
	if raw == nil {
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
