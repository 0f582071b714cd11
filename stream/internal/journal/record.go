package journal

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"strconv"
	"strings"

	"go.etcd.io/raft/v3/raftpb"
)

// A segment is records, end to end. Numbers are little-endian, and checksums CRC-32C.
//
//	0          4          8        12     16      24     32     40     48       56
//	| checksum | checksum | length | kind | index | term | term | vote | commit | data...
//	  of 4..56   of data    of data         of the entry   the hard state
//
// Every record carries the hard state, so any prefix of the log has one that fits it.
const headerBytes = 56

// MaxEntryBytes bounds an entry's data, and so what reading one allocates.
const MaxEntryBytes = 2 << 20

type recordKind uint8

const (
	// kindStart begins each segment. It names the entry that the segment follows,
	// and its data is the length of the segment before, in 8 bytes.
	kindStart recordKind = iota + 1
	// kindState has only the hard state, and repeats the last entry's position.
	kindState
	kindEntry
	kindMembership
)

const startDataBytes = 8

func kindOf(entry *raftpb.Entry) recordKind {
	if entry.GetType() == raftpb.EntryConfChange {
		return kindMembership
	}
	return kindEntry
}

func (k recordKind) entryType() raftpb.EntryType {
	if k == kindMembership {
		return raftpb.EntryConfChange
	}
	return raftpb.EntryNormal
}

type header struct {
	dataSum, length uint32
	kind            recordKind
	position        Position
	state           State
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func checksum(data []byte) uint32 { return crc32.Checksum(data, castagnoli) }

func (h header) append(out []byte) []byte {
	start := len(out)
	for _, number := range [...]uint32{0, h.dataSum, h.length, uint32(h.kind)} {
		out = binary.LittleEndian.AppendUint32(out, number)
	}
	for _, number := range [...]uint64{h.position.Index, h.position.Term, h.state.Term, h.state.Vote, h.state.Commit} {
		out = binary.LittleEndian.AppendUint64(out, number)
	}
	binary.LittleEndian.PutUint32(out[start:], checksum(out[start+4:]))
	return out
}

func decodeHeader(raw []byte) (h header, sound bool) {
	short, long := binary.LittleEndian.Uint32, binary.LittleEndian.Uint64
	h = header{
		dataSum:  short(raw[4:]),
		length:   short(raw[8:]),
		kind:     recordKind(raw[12]),
		position: Position{Index: long(raw[16:]), Term: long(raw[24:])},
		state:    State{Term: long(raw[32:]), Vote: long(raw[40:]), Commit: long(raw[48:])},
	}
	return h, short(raw) == checksum(raw[4:headerBytes]) && h.length <= MaxEntryBytes
}

const segmentSuffix = ".raft"

func segmentName(number uint64) string { return fmt.Sprintf("%010d%s", number, segmentSuffix) }

func parseSegmentName(name string) (number uint64, ok bool) {
	number, err := strconv.ParseUint(strings.TrimSuffix(name, segmentSuffix), 10, 64)
	return number, err == nil && name == segmentName(number)
}

func (j *Journal) path(name string) string { return j.options.FS.PathJoin(j.options.Folder, name) }
