package journal

import (
	"errors"
	"io/fs"
	"slices"
	"sort"

	"go.etcd.io/raft/v3/raftpb"
)

// unloaded stands for the data of an entry that is only on disk. It is told
// from data that is truly empty by its address.
var unloaded = make([]byte, 0, 1)

func onDisk(entry *raftpb.Entry) bool {
	data := entry.GetData()
	return len(data) == 0 && cap(data) == 1 && &data[:1][0] == &unloaded[:1][0]
}

// Load returns what Entries listed, with the data of those that came without.
// It fails with ErrGone if one has left the log meanwhile.
func (j *Journal) Load(entries []*raftpb.Entry) ([]*raftpb.Entry, error) {
	cloned := false
	for first := 0; first < len(entries); {
		if !onDisk(entries[first]) {
			first++
			continue
		}
		from, slots, err := j.locate(entries[first:])
		if err != nil {
			return nil, err
		}
		if !cloned {
			entries, cloned = slices.Clone(entries), true
		}
		if err := j.read(from, slots, entries[first:]); err != nil {
			return nil, err
		}
		first += len(slots)
	}
	return entries, nil
}

// locate finds the first entry's segment, and those of the entries that one
// read from there can fetch.
func (j *Journal) locate(entries []*raftpb.Entry) (segment, []slot, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	var slots []slot
	var at int
	for _, entry := range entries {
		index := entry.GetIndex()
		term, err := j.term(index)
		if err != nil || term != entry.GetTerm() || index == j.base.Index || !onDisk(entry) {
			break
		}
		s := j.slot(index)
		in := sort.Search(len(j.segments), func(i int) bool { return j.segments[i].address > s.address }) - 1
		if len(slots) > 0 && in != at {
			break
		}
		slots, at = append(slots, s), in
	}
	if len(slots) == 0 {
		return segment{}, nil, ErrGone
	}
	return j.segments[at], slots, nil
}

// read replaces the entries that have these slots with whole ones.
func (j *Journal) read(from segment, slots []slot, entries []*raftpb.Entry) error {
	name, start := segmentName(from.number), slots[0].address
	raw := make([]byte, slots[len(slots)-1].end()-start)
	file, err := j.options.FS.Open(j.path(name))
	switch {
	case errors.Is(err, fs.ErrNotExist) && j.wasCut(from):
		return ErrGone
	case errors.Is(err, fs.ErrNotExist):
		return damaged("has lost %s", name)
	case err != nil:
		return err
	}
	_, err = file.ReadAt(raw, start-from.address)
	if err := errors.Join(err, file.Close()); err != nil {
		return damaged("cannot be read in %s: %w", name, err)
	}
	for i, s := range slots {
		record, entry := raw[s.address-start:s.end()-start:s.end()-start], entries[i]
		h, sound := decodeHeader(record)
		data := record[headerBytes:]
		if !sound || h.position != (Position{entry.GetIndex(), entry.GetTerm()}) || h.dataSum != checksum(data) {
			return damaged("fails its checksum at byte %d of %s", s.address-from.address, name)
		}
		entries[i] = &raftpb.Entry{Index: entry.Index, Term: entry.Term, Type: entry.Type, Data: data}
	}
	return nil
}

func (j *Journal) wasCut(s segment) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	return s.number < j.segments[0].number
}
