package apply

import (
	"encoding/binary"
	"fmt"
	"iter"

	"github.com/runnel/runnel/stream/internal/commit"
	"github.com/runnel/runnel/stream/internal/format"
)

// A write is consecutive commits of one store, which are applied together.
// Numbers are little-endian.
//
//	write   term (8) | number of the first commit (8) | part...
//	part    kind (1) | length (4) | bytes
//
// A raft entry holds a whole write, or a piece of a long one. The pieces are
// consecutive entries, and any other entry between them drops the write.
//
//	entry   0 | write
//	        1 | length of the write (8) | its first piece
//	        2 | its next piece
const (
	entryWhole byte = iota
	entryFirstPiece
	entryNextPiece
)

const (
	// partBatch is a commit's Pebble batch.
	partBatch byte = iota
	// partCompaction is a range to compact: the lower key's length (4), the lower key, the upper key.
	partCompaction
)

const (
	writeHeaderBytes = 16

	// PieceBytes is the most of a write that one entry holds. It keeps each step
	// of raft, each record of the log and each message to a peer short.
	PieceBytes = 1 << 20
	// maxWriteBytes is the longest batch that Pebble takes.
	maxWriteBytes = 1<<32 - 1
)

var errMalformed = fmt.Errorf("%w: an entry of the raft log is malformed", format.ErrDamaged)

// Proposal gathers commits into one entry. The zero value is empty.
type Proposal struct{ data []byte }

// Len is the size of the entry so far, or 0.
func (p *Proposal) Len() int { return len(p.data) }

// Fits reports whether the entry has room for a commit.
func (p *Proposal) Fits(entry commit.Entry) bool { return len(p.data)+entry.Batch.Len() <= PieceBytes }

// Add copies in the next commit, which was evaluated in that term.
func (p *Proposal) Add(term uint64, entry commit.Entry) {
	if len(p.data) == 0 {
		p.data = appendWriteHeader(append(p.data, entryWhole), term, entry.Number)
	}
	p.data = append(appendPartsBeforeBatch(p.data, entry), entry.Batch.Repr()...)
}

// Take empties the proposal, and returns the entry's data, which is valid until the next Add.
func (p *Proposal) Take() []byte {
	data := p.data
	p.data = p.data[:0]
	return data
}

// Pieces yields the entries for a commit that fits no Proposal. Each is valid until the next.
func Pieces(term uint64, entry commit.Entry) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		start, rest := appendPartsBeforeBatch(appendWriteHeader(nil, term, entry.Number), entry), entry.Batch.Repr()
		piece := binary.LittleEndian.AppendUint64([]byte{entryFirstPiece}, uint64(len(start)+len(rest)))
		piece = append(piece, start...)
		for len(rest) > 0 {
			count := min(len(rest), PieceBytes)
			piece, rest = append(piece, rest[:count]...), rest[count:]
			if !yield(piece) {
				return
			}
			piece = append(piece[:0], entryNextPiece)
		}
	}
}

func appendWriteHeader(out []byte, term, first uint64) []byte {
	return binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(out, term), first)
}

// appendPartsBeforeBatch appends all of a commit but the bytes of its batch.
func appendPartsBeforeBatch(out []byte, entry commit.Entry) []byte {
	for _, keys := range entry.Compact {
		encoded := appendRange(nil, keys)
		out = append(appendPartHeader(out, partCompaction, len(encoded)), encoded...)
	}
	return appendPartHeader(out, partBatch, len(entry.Batch.Repr()))
}

func appendPartHeader(out []byte, kind byte, length int) []byte {
	return binary.LittleEndian.AppendUint32(append(out, kind), uint32(length))
}

func appendRange(out []byte, keys format.KeyRange) []byte {
	out = binary.LittleEndian.AppendUint32(out, uint32(len(keys.Lower)))
	return append(append(out, keys.Lower...), keys.Upper...)
}

// cutSized splits off bytes that follow their length.
func cutSized(data []byte) (sized, rest []byte, err error) {
	if len(data) < 4 || uint64(binary.LittleEndian.Uint32(data)) > uint64(len(data)-4) {
		return nil, nil, errMalformed
	}
	end := 4 + int(binary.LittleEndian.Uint32(data))
	return data[4:end], data[end:], nil
}
