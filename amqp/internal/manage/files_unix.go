//go:build unix

package manage

import (
	"math"
	"syscall"
)

// maxOpenFiles returns the process's limit, within the 32 bits that clients read.
func maxOpenFiles() uint64 {
	var limit syscall.Rlimit
	_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) // it is only shown
	return uint64(min(limit.Cur, math.MaxInt32))         //nolint:unconvert // it is signed on some systems
}
