//go:build unix

package main

import (
	"fmt"
	"math"
	"syscall"
)

// openFileLimit is the process's soft limit, which Go has raised as far as the hard one allows.
func openFileLimit() (int, error) {
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit); err != nil {
		return 0, fmt.Errorf("reading the limit on open files: %w", err)
	}
	return int(min(limit.Cur, math.MaxInt32)), nil
}
