package journal

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/runnel/runnel/stream/internal/format"
)

// The mark says how far the log has been synced, so that what is missing or
// wrong before there is known to be damage. It is overwritten after each fsync,
// within one sector, and is itself synced only now and then: a power cut leaves
// an older mark, which is still true.
//
//	0         8        16         20
//	| segment | length | checksum |
const (
	markFile  = "END"
	markBytes = 20
)

// place is a point in the log's files.
type place struct {
	segment uint64
	offset  int64
}

func (p place) before(other place) bool {
	return p.segment < other.segment || p.segment == other.segment && p.offset < other.offset
}

type mark struct {
	file    vfs.File
	buffer  [markBytes]byte
	changed atomic.Bool
}

func (m *mark) write(synced place) error {
	binary.LittleEndian.PutUint64(m.buffer[0:], synced.segment)
	binary.LittleEndian.PutUint64(m.buffer[8:], uint64(synced.offset))
	binary.LittleEndian.PutUint32(m.buffer[16:], checksum(m.buffer[:16]))
	_, err := m.file.WriteAt(m.buffer[:], 0)
	m.changed.Store(true)
	return err
}

// SyncMark makes the record of what has been synced survive a power cut.
func (j *Journal) SyncMark() error {
	if !j.mark.changed.Swap(false) {
		return nil
	}
	return j.mark.file.SyncData()
}

func (j *Journal) readMark() (place, error) {
	file, err := j.options.FS.Open(j.path(markFile))
	if errors.Is(err, fs.ErrNotExist) {
		return place{}, damaged("has no %s file", markFile)
	} else if err != nil {
		return place{}, err
	}
	raw, err := io.ReadAll(io.LimitReader(file, markBytes+1))
	if err := errors.Join(err, file.Close()); err != nil {
		return place{}, damaged("cannot be read: %w", err)
	}
	if len(raw) != markBytes || binary.LittleEndian.Uint32(raw[16:]) != checksum(raw[:16]) {
		return place{}, damaged("has an %s file that fails its checksum", markFile)
	}
	return place{binary.LittleEndian.Uint64(raw), int64(binary.LittleEndian.Uint64(raw[8:]))}, nil
}

// damaged completes a sentence about the log.
func damaged(text string, arguments ...any) error {
	return fmt.Errorf("%w: the raft log %w", format.ErrDamaged, fmt.Errorf(text, arguments...))
}
