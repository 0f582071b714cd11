package journal

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/cockroachdb/pebble/v2/vfs"
	"go.etcd.io/raft/v3/raftpb"
)

const (
	// gatherBytes of small records share one write. Longer data is written from where it is.
	gatherBytes = 32 << 10

	pageBytes = 4 << 10
	// smallSyncBytes is the size up to which an fsync's time is mostly overhead.
	smallSyncBytes = 16 << 10
	// zeroedBytes are written ahead of small fsyncs. One that overwrites need not
	// go through the file system's journal, as one that extends a file must.
	zeroedBytes = 256 << 10
)

var zeroPage [pageBytes]byte

// writer is the end of the last segment.
type writer struct {
	segment
	file vfs.File
	// end is the log's, which counts the buffer. synced is its end at the last
	// fsync, and size is the file's.
	end, synced, size int64
	buffer            []byte
	// state is the hard state of the last record.
	state State
}

// Create makes an empty log that follows the base, in place of any that is
// there. The caller syncs the folder's parent.
func Create(options Options, base Position) error {
	if err := options.FS.RemoveAll(options.Folder); err != nil {
		return err
	}
	if err := options.FS.MkdirAll(options.Folder, 0o750); err != nil {
		return err
	}
	j := &Journal{options: options}
	err := j.openMark()
	if err == nil {
		err = j.Restart(base)
	}
	return errors.Join(err, j.Close())
}

func (j *Journal) openMark() (err error) {
	j.mark.file, err = j.options.FS.OpenReadWrite(j.path(markFile), vfs.WriteCategoryUnspecified)
	return err
}

// Resume makes an opened journal ready for writing, in segments of about that
// size. It goes on in a new one, so that nothing of a torn write can ever look like a record.
func (j *Journal) Resume(segmentBytes int64) error {
	j.segmentBytes = segmentBytes
	// What was read may have been only in the page cache.
	last, err := j.options.FS.OpenReadWrite(j.path(segmentName(j.writer.number)), vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	if err := errors.Join(last.SyncData(), last.Close(), j.syncFolder()); err != nil {
		return err
	}
	if err := j.openMark(); err != nil {
		return err
	}
	if err := j.startSegment(j.Last()); err != nil {
		return err
	}
	return j.Sync()
}

// Append adds entries, which replace any from the first one's index on, and
// sets the hard state. Nothing is durable before Sync. A change of only the
// commit index is written with whatever comes next.
func (j *Journal) Append(state State, entries []*raftpb.Entry) error {
	w := &j.writer
	j.mu.Lock()
	j.state = state
	last := j.last()
	j.mu.Unlock()
	if len(entries) == 0 && (state.Term != w.state.Term || state.Vote != w.state.Vote) {
		return w.add(kindState, last, state, nil)
	}
	for _, entry := range entries {
		if err := j.appendEntry(state, last, entry); err != nil {
			return err
		}
		last = Position{entry.GetIndex(), entry.GetTerm()}
	}
	return w.flush()
}

func (j *Journal) appendEntry(state State, last Position, entry *raftpb.Entry) error {
	w, data := &j.writer, entry.GetData()
	if len(data) > MaxEntryBytes {
		return fmt.Errorf("entry %d has %d bytes, and the most is %d", entry.GetIndex(), len(data), MaxEntryBytes)
	}
	if previous := entry.GetIndex() - 1; previous != last.Index || w.end >= j.segmentBytes {
		term, err := j.Term(previous)
		if err != nil {
			return fmt.Errorf("entry %d does not fit the log: %w", entry.GetIndex(), err)
		}
		if err := j.startSegment(Position{previous, term}); err != nil {
			return err
		}
	}
	s := slot{term: entry.GetTerm(), address: w.address + w.end, length: uint32(len(data)), kind: kindOf(entry)}
	if err := w.add(s.kind, Position{entry.GetIndex(), s.term}, state, data); err != nil {
		return err
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	j.slots = append(j.slots, s)
	j.remember(entry)
	return nil
}

// Restart durably makes the log follow a committed entry that a snapshot ends with.
func (j *Journal) Restart(base Position) error {
	j.mu.Lock()
	if j.state.Term < base.Term {
		j.state.Term, j.state.Vote = base.Term, 0
	}
	j.state.Commit = base.Index
	j.mu.Unlock()
	if err := j.startSegment(base); err != nil {
		return err
	}
	return j.Sync()
}

// EndSegment starts a new segment, so that Cut can remove all that is there now.
func (j *Journal) EndSegment() error {
	if err := j.startSegment(j.Last()); err != nil {
		return err
	}
	return j.Sync()
}

// startSegment ends the segment, whole and synced, before the next one exists.
func (j *Journal) startSegment(follows Position) error {
	w := &j.writer
	if err := j.closeSegment(); err != nil {
		return err
	}
	next := segment{number: w.number + 1, address: w.address + w.end}
	file, err := j.options.FS.Create(j.path(segmentName(next.number)), vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	previousLength := binary.LittleEndian.AppendUint64(nil, uint64(w.end))
	*w = writer{segment: next, file: file, buffer: w.buffer}
	j.mu.Lock()
	j.follow(follows)
	j.segments = append(j.segments, next)
	state := j.state
	j.mu.Unlock()
	return w.add(kindStart, follows, state, previousLength)
}

func (j *Journal) closeSegment() error {
	file := j.writer.file
	if file == nil {
		return nil
	}
	err := j.Sync()
	j.writer.file = nil
	return errors.Join(err, file.Close())
}

// Unsynced is how many bytes await Sync.
func (j *Journal) Unsynced() int64 { return j.writer.end - j.writer.synced }

// Sync makes all that was appended durable. After a failure nothing can be promised.
func (j *Journal) Sync() error {
	w := &j.writer
	if w.end == w.synced {
		return nil
	}
	if err := errors.Join(w.flush(), w.zeroAhead()); err != nil {
		return err
	}
	if err := w.file.SyncData(); err != nil {
		return err
	}
	if w.synced == 0 {
		if err := j.syncFolder(); err != nil {
			return err
		}
		j.mu.Lock()
		j.syncedSegment = w.number
		j.mu.Unlock()
	}
	w.synced = w.end
	return j.mark.write(place{w.number, w.end})
}

func (j *Journal) syncFolder() error {
	folder, err := j.options.FS.OpenDir(j.options.Folder)
	if err != nil {
		return err
	}
	return errors.Join(folder.Sync(), folder.Close())
}

// Close syncs what is unsynced, the commit index too. It writes nothing in a
// journal that was never resumed.
func (j *Journal) Close() (err error) {
	if j.mark.file == nil {
		return nil
	}
	if state := j.State(); j.writer.file != nil && state != j.writer.state {
		err = j.writer.add(kindState, j.Last(), state, nil)
	}
	return errors.Join(err, j.closeSegment(), j.SyncMark(), j.mark.file.Close())
}

func (w *writer) add(kind recordKind, position Position, state State, data []byte) error {
	// What is committed beyond this record may not reach the disk.
	state.Commit = min(state.Commit, position.Index)
	w.state = state
	w.buffer = header{checksum(data), uint32(len(data)), kind, position, state}.append(w.buffer)
	w.end += headerBytes
	if len(w.buffer)+len(data) <= gatherBytes {
		w.buffer = append(w.buffer, data...)
		w.end += int64(len(data))
		return nil
	}
	if err := w.flush(); err != nil {
		return err
	}
	w.end += int64(len(data))
	return w.writeToEnd(data)
}

func (w *writer) flush() error {
	data := w.buffer
	w.buffer = w.buffer[:0]
	return w.writeToEnd(data)
}

// writeToEnd writes the bytes that the log now ends with.
func (w *writer) writeToEnd(data []byte) error {
	if len(data) == 0 {
		return nil
	}
	w.size = max(w.size, w.end)
	_, err := w.file.WriteAt(data, w.end-int64(len(data)))
	return err
}

func (w *writer) zeroAhead() error {
	step := w.end - w.synced
	if step > smallSyncBytes || w.size >= w.end+step {
		return nil
	}
	// A page at a time, or the kernel caches them as one large page, and every fsync pays for that.
	for wanted := w.end + min(w.end, zeroedBytes); w.size < wanted; {
		count, err := w.file.WriteAt(zeroPage[w.size%pageBytes:], w.size)
		if err != nil {
			return err
		}
		w.size += int64(count)
	}
	return nil
}
