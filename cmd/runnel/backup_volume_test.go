package main

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"testing"
)

func TestABackupStopsBeforeItFillsItsVolume(t *testing.T) {
	for total, kept := range map[uint64]uint64{100 << 20: 10 << 20, 1 << 40: keptFreeBytes} {
		const room = 3 << 20
		var written bytes.Buffer
		keeper := &roomKeeper{out: &written, measure: func() (volumeSpace, error) {
			return volumeSpace{total: total, free: kept + room - uint64(written.Len())}, nil
		}}
		var err error
		for block := make([]byte, 32<<10); err == nil && written.Len() <= room; {
			_, err = keeper.Write(block)
		}
		equal(t, errors.Is(err, volumeFullError{kept}), true)
		equal(t, written.Len(), room)
	}
}

func TestTheVolumeOfABackupIsMeasured(t *testing.T) {
	file, err := os.Create(filepath.Join(t.TempDir(), "backup"))
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = file.Close() }()
	space, err := keepingRoom(file).(*roomKeeper).measure()
	if err != nil || space.free == 0 || space.free > space.total {
		t.Errorf("got %+v and %v", space, err)
	}
}
