package apply

import (
	"encoding/binary"

	"go.etcd.io/raft/v3/raftpb"
)

// spareBytes follow a long write in its buffer, so that adding the keys of
// replication does not copy it.
const spareBytes = 4 << 10

// write is a decoded write. Entries that hold none give one with no parts.
type write struct {
	term, first uint64
	parts       []byte
	// owned is set if the memory is the write's own, rather than an entry's.
	owned bool
}

func (w *write) cutPart() (kind byte, part []byte, err error) {
	kind = w.parts[0]
	part, w.parts, err = cutSized(w.parts[1:])
	if kind > partCompaction {
		err = errMalformed
	}
	return kind, part, err
}

// assembler joins the pieces of long writes.
type assembler struct {
	// pieces is the start of a write of wanted bytes.
	pieces []byte
	wanted int
}

// add takes the next entry, and reports whether that ends whatever it is part of.
func (a *assembler) add(entry *raftpb.Entry) (w write, whole bool, err error) {
	data, begun := entry.GetData(), a.pieces
	a.pieces = nil
	if entry.GetType() != raftpb.EntryNormal || len(data) == 0 {
		return write{}, true, nil
	}
	kind, data := data[0], data[1:]
	switch {
	case kind == entryWhole:
		w, err = decodeWrite(data)
		return w, true, err
	case kind == entryFirstPiece && len(data) >= 8 && binary.LittleEndian.Uint64(data) <= maxWriteBytes:
		a.wanted, data = int(binary.LittleEndian.Uint64(data)), data[8:]
		begun = make([]byte, 0, a.wanted+spareBytes)
	case kind != entryNextPiece:
		return write{}, false, errMalformed
	case begun == nil:
		return write{}, false, ErrRefused
	}
	begun = append(begun, data...)
	if len(begun) < a.wanted {
		a.pieces = begun
		return write{}, false, nil
	}
	w, err = decodeWrite(begun)
	w.owned = true
	return w, true, err
}

func decodeWrite(data []byte) (write, error) {
	if len(data) <= writeHeaderBytes {
		return write{}, errMalformed
	}
	return write{term: binary.LittleEndian.Uint64(data), first: binary.LittleEndian.Uint64(data[8:]), parts: data[writeHeaderBytes:]}, nil
}
