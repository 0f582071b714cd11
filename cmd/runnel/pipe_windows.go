package main

import (
	"errors"
	"io"

	"golang.org/x/sys/windows"
)

// isClosedPipe reports whether a write found its reader gone.
func isClosedPipe(err error) bool {
	return errors.Is(err, windows.ERROR_BROKEN_PIPE) || errors.Is(err, windows.ERROR_NO_DATA)
}

// watchPipe never calls back: on Windows, only a write finds that the reader has gone.
func watchPipe(io.Writer, func()) {}
