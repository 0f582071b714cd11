//go:build unix

package main

import (
	"errors"
	"io"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// isClosedPipe reports whether a write to a file, not to a socket, found its reader gone.
func isClosedPipe(err error) bool {
	failure, ok := errors.AsType[*fs.PathError](err)
	return ok && errors.Is(failure, unix.EPIPE)
}

// watchPipe calls closed when a pipe loses its reader, so that `tail | head`
// ends even if nothing more is written. It watches until the process ends.
func watchPipe(w io.Writer, closed func()) {
	file, ok := w.(*os.File)
	if !ok {
		return
	}
	if info, err := file.Stat(); err != nil || info.Mode()&fs.ModeNamedPipe == 0 {
		return
	}
	// A pipe has no urgent data, so only an error or a hang-up ends this wait.
	watched := []unix.PollFd{{Fd: int32(file.Fd()), Events: unix.POLLPRI}}
	go func() {
		for {
			if _, err := unix.Poll(watched, -1); !errors.Is(err, unix.EINTR) {
				break
			}
		}
		if watched[0].Revents&(unix.POLLERR|unix.POLLHUP) != 0 {
			closed()
		}
	}()
}
