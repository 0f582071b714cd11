//go:build !linux

package transport

import "time"

// Gather does not wait, and reports that nothing came: only Linux is asked what waits in a socket.
func (*Socket) Gather(time.Duration) (more bool) { return false }
