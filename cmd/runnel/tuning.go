package main

import (
	"os"
	"runtime/debug"
)

// runtimeAllowanceBytes covers what neither budget counts: stacks, topology and garbage.
const runtimeAllowanceBytes = 128 << 20

// tuneRuntime tells the garbage collector how much memory the server means to
// use. The limit is soft, and an operator's GOMEMLIMIT wins.
func tuneRuntime(memoryLimit, cacheBytes int64) {
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(memoryLimit + cacheBytes + runtimeAllowanceBytes)
	}
}
