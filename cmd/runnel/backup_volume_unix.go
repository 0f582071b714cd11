//go:build unix

package main

import (
	"os"
	"syscall"
)

func measureVolume(file *os.File) (volumeSpace, error) {
	var volume syscall.Statfs_t
	err := syscall.Fstatfs(int(file.Fd()), &volume)
	block := uint64(volume.Bsize)
	return volumeSpace{total: volume.Blocks * block, free: volume.Bavail * block}, err
}
