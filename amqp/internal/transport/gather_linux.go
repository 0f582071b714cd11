package transport

import (
	"time"

	"golang.org/x/sys/unix"
)

// Gather leaves input in a plain TCP socket for one step, and reports whether more
// came meanwhile. It blocks its thread, since Go's timers are good only to a millisecond.
func (s *Socket) Gather(step time.Duration) (more bool) {
	raw := rawTCP(s.Conn)
	if raw == nil {
		return false
	}
	_ = raw.Control(func(descriptor uintptr) { // the next read meets any failure
		before, _ := unix.IoctlGetInt(int(descriptor), unix.SIOCINQ)
		_ = unix.Nanosleep(new(unix.NsecToTimespec(step.Nanoseconds())), nil) // a signal only shortens the step
		after, _ := unix.IoctlGetInt(int(descriptor), unix.SIOCINQ)
		more = after > before
	})
	return more
}
