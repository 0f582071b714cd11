package cluster

import (
	"io"
	"sync"
)

const (
	// restingCopyBytes is the buffer that each direction of a forwarded client holds while it is quiet.
	restingCopyBytes = 1 << 10
	// busyCopyBytes is borrowed while reads come back full, so that bulk data takes few system calls.
	busyCopyBytes = 64 << 10
)

var busyBuffers = sync.Pool{New: func() any { return new([busyCopyBytes]byte) }}

// copyBytes copies until either side fails. Unlike io.Copy it holds little
// memory while it waits, since a follower may carry many thousands of idle clients.
func copyBytes(to io.Writer, from io.Reader) {
	resting := make([]byte, restingCopyBytes)
	for {
		count, ok := copyOnce(to, from, resting)
		if ok && count == len(resting) {
			ok = copyWhileBusy(to, from)
		}
		if !ok {
			return
		}
	}
}

func copyWhileBusy(to io.Writer, from io.Reader) bool {
	buffer := busyBuffers.Get().(*[busyCopyBytes]byte)
	defer busyBuffers.Put(buffer)
	for {
		count, ok := copyOnce(to, from, buffer[:])
		if !ok || count < restingCopyBytes {
			return ok
		}
	}
}

func copyOnce(to io.Writer, from io.Reader, buffer []byte) (count int, ok bool) {
	count, readErr := from.Read(buffer)
	if count > 0 {
		if _, err := to.Write(buffer[:count]); err != nil {
			return count, false
		}
	}
	return count, readErr == nil
}
