// Package journal is a node's raft log on disk, which takes the place of
// Pebble's write-ahead log.
//
// The log is a folder of segment files that are written once, in order, and
// deleted oldest first. A [Journal] keeps a small index of them in memory, and
// answers raft's questions from that without touching the disk.
//
// One goroutine writes, with Append, Sync and Restart, and one other may call
// SyncMark meanwhile. All else is safe for concurrent use.
package journal

import (
	"errors"
	"sort"
	"sync"

	"github.com/cockroachdb/pebble/v2/vfs"
	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"
)

const (
	// cacheBytes of the newest entries stay in memory, to be applied and sent from there.
	cacheBytes = 16 << 20
	// cachedEntryBytes is roughly what a cached entry takes besides its data.
	cachedEntryBytes = 200
)

// ErrGone reports an entry that has been cut or replaced since it was listed.
var ErrGone = errors.New("the entry is no longer in the log")

// Options say where a journal is.
type Options struct {
	FS     vfs.FS
	Folder string
}

// Position names an entry.
type Position struct{ Index, Term uint64 }

// State is raft's hard state.
type State struct{ Term, Vote, Commit uint64 }

// Journal is an open log.
type Journal struct {
	options Options
	// segmentBytes is the size at which a segment is ended.
	segmentBytes int64
	writer       writer
	mark         mark
	// cutting keeps the removals of segments in order.
	cutting sync.Mutex

	mu    sync.Mutex
	state State
	// base is the entry before the first, and slots has one for each after it.
	base  Position
	slots []slot
	// segments are the files, oldest first. The last is being written.
	segments []segment
	// syncedSegment is the newest whose start is on disk.
	syncedSegment uint64
	// cache is a suffix of the entries.
	cache      []*raftpb.Entry
	cacheBytes int
}

// slot locates an entry. Its address counts bytes through all segments, from
// the oldest that there was when the journal was opened.
type slot struct {
	term    uint64
	address int64
	length  uint32
	kind    recordKind
}

func (s slot) end() int64 { return s.address + headerBytes + int64(s.length) }

type segment struct {
	number  uint64
	address int64
}

// State returns the hard state that was last appended.
func (j *Journal) State() State {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.state
}

// Base returns the entry before the first that the log holds.
func (j *Journal) Base() Position {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.base
}

// Last returns the last entry, or the base if there is none.
func (j *Journal) Last() Position {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.last()
}

func (j *Journal) last() Position {
	if len(j.slots) == 0 {
		return j.base
	}
	return Position{j.base.Index + uint64(len(j.slots)), j.slots[len(j.slots)-1].term}
}

// Has reports whether the entry is in the log, or is its base.
func (j *Journal) Has(p Position) bool {
	term, err := j.Term(p.Index)
	return err == nil && term == p.Term
}

// Term is that of raft.Storage.
func (j *Journal) Term(index uint64) (uint64, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.term(index)
}

func (j *Journal) term(index uint64) (uint64, error) {
	switch {
	case index < j.base.Index:
		return 0, raft.ErrCompacted
	case index == j.base.Index:
		return j.base.Term, nil
	case index > j.last().Index:
		return 0, raft.ErrUnavailable
	}
	return j.slot(index).term, nil
}

func (j *Journal) slot(index uint64) slot { return j.slots[index-j.base.Index-1] }

// Entries is that of raft.Storage, except that entries which are only on disk
// come without their data. Pass them through Load, where waiting does no harm.
func (j *Journal) Entries(low, high, maxBytes uint64) ([]*raftpb.Entry, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	last := j.last().Index
	if low <= j.base.Index {
		return nil, raft.ErrCompacted
	} else if high > last+1 {
		return nil, raft.ErrUnavailable
	}
	firstCached := last + 1 - uint64(len(j.cache))
	var entries []*raftpb.Entry
	var size uint64
	for index := low; index < high; index++ {
		s := j.slot(index)
		size += headerBytes + uint64(s.length)
		if size > maxBytes && index > low {
			break
		}
		if index >= firstCached {
			entries = append(entries, j.cache[index-firstCached])
		} else {
			entries = append(entries, &raftpb.Entry{Index: new(index), Term: new(s.term), Type: s.kind.entryType().Enum(), Data: unloaded})
		}
	}
	return entries, nil
}

// BytesAfter is how much of the log follows an entry.
func (j *Journal) BytesAfter(index uint64) int64 {
	j.mu.Lock()
	defer j.mu.Unlock()
	index = max(index, j.base.Index)
	if index >= j.last().Index {
		return 0
	}
	return j.slots[len(j.slots)-1].end() - j.slot(index+1).address
}

// Within returns the lowest index that no more than so many bytes follow.
func (j *Journal) Within(bytes int64) uint64 {
	j.mu.Lock()
	defer j.mu.Unlock()
	beyond := sort.Search(len(j.slots), func(i int) bool {
		return j.slots[len(j.slots)-1].end()-j.slots[i].address <= bytes
	})
	return j.base.Index + uint64(beyond)
}

// follow makes an entry the last: by dropping those after it if the log has
// it, and otherwise by dropping them all.
func (j *Journal) follow(p Position) {
	if p == j.last() {
		return
	}
	j.cache, j.cacheBytes = nil, 0
	if term, err := j.term(p.Index); err == nil && term == p.Term {
		j.slots = j.slots[:p.Index-j.base.Index]
	} else {
		j.base, j.slots = p, nil
	}
}

// remember caches the entry that has just become the last. Its record may still
// be in the writer's buffer, which is far smaller than the cache.
func (j *Journal) remember(entry *raftpb.Entry) {
	j.cache = append(j.cache, entry)
	j.cacheBytes += len(entry.GetData()) + cachedEntryBytes
	for j.cacheBytes > cacheBytes {
		j.forgetOldest()
	}
}

func (j *Journal) forgetOldest() {
	j.cacheBytes -= len(j.cache[0].GetData()) + cachedEntryBytes
	j.cache[0] = nil
	j.cache = j.cache[1:]
}

// Uncache frees the memory of entries up to an index, which are unlikely to be wanted again.
func (j *Journal) Uncache(index uint64) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for len(j.cache) > 0 && j.cache[0].GetIndex() <= index {
		j.forgetOldest()
	}
}
