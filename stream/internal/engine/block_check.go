package engine

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"math/bits"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
)

// minCheckedBytes is more than a table's footer, which is the only thing that
// Pebble reads from one that is not a block. Its search of less takes no time.
const minCheckedBytes = 512

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// checkedTable is a table that tests each block's checksum as it is read. When
// Pebble finds a wrong one itself, it tries flipping each of up to 327,680 bits
// to see if that mends it, which takes seconds for a large block, at every read.
//
//	+----------+-------------+---------------------------------+
//	| contents | compression | CRC-32C of both, masked (4, LE) |
//	+----------+-------------+---------------------------------+
type checkedTable struct {
	vfs.File
	// wanted, if there is one, turns the tests on. A sound server does not pay for two.
	wanted *atomic.Bool
}

func (t checkedTable) ReadAt(block []byte, offset int64) (int, error) {
	count, err := t.File.ReadAt(block, offset)
	if count < len(block) || count < minCheckedBytes || t.wanted != nil && !t.wanted.Load() {
		return count, err
	}
	const mask, rotation = 0xa282ead8, 17
	checked := len(block) - crc32.Size
	if bits.RotateLeft32(crc32.Checksum(block[:checked], castagnoli), rotation)+mask != binary.LittleEndian.Uint32(block[checked:]) {
		return count, blockError{offset, len(block)}
	}
	return count, err
}

// blockError is damage that Pebble treats as if it had found it.
type blockError struct {
	offset int64
	bytes  int
}

func (e blockError) Error() string {
	return fmt.Sprintf("checksum mismatch in the block of %d bytes at byte %d", e.bytes, e.offset)
}

func (blockError) Unwrap() error { return pebble.ErrCorruption }
