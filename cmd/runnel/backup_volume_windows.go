package main

import (
	"os"
	"path/filepath"

	"golang.org/x/sys/windows"
)

func measureVolume(file *os.File) (space volumeSpace, _ error) {
	folder, err := windows.UTF16PtrFromString(filepath.Dir(file.Name()) + `\`)
	if err != nil {
		return space, err
	}
	err = windows.GetDiskFreeSpaceEx(folder, &space.free, &space.total, nil)
	return space, err
}
