package stream

import (
	"strings"
	"sync"
	"time"

	"github.com/runnel/runnel/stream/internal/engine"
	"github.com/runnel/runnel/stream/internal/format"
)

// Mark is what a bookmark says. The zero Mark is that of one that does not exist.
type Mark struct {
	Exists bool
	// Offset is the last one that the reader has read, or -1. The store does not interpret it.
	Offset int64
	// TTL is how long the bookmark lasts while nobody has it open, or 0 for ever.
	TTL time.Duration
}

// Bookmark is a named reader's place in a log. It holds no message back, goes
// with its log, and takes memory only while it is open or on its way to the
// disk. All who open one name share one Bookmark, which is safe for concurrent use.
type Bookmark struct {
	log  *Log
	name string
	// pins counts the reasons to keep it in memory. It is guarded by bookmarkSet.mu.
	pins int
	// ticket is that of its last write. It is guarded by bookmarkSet.saving.
	ticket Ticket

	// mu is held while the stored record is loaded, but never across a write.
	mu     sync.Mutex
	loaded bool
	mark   Mark
	// used is when it was last open, in microseconds.
	used    int64
	holders int
	// stored is set if there is a record, and written is what that says.
	stored  bool
	written Mark
	// queued is set while it is among the set's unsaved bookmarks.
	queued bool
}

// OpenBookmark opens a bookmark, which need not exist. It cannot expire until Close.
func (l *Log) OpenBookmark(name string) (*Bookmark, error) {
	if err := l.store.makeRoomForBookmark(); err != nil {
		return nil, err
	}
	var opened *Bookmark
	err := l.withBookmark(name, func(b *Bookmark) {
		l.store.bookmarks.pin(l, name)
		b.holders++
		b.queue()
		opened = b
	})
	return opened, err
}

// withBookmark calls use with the bookmark loaded, locked, and emptied if it has expired.
func (l *Log) withBookmark(name string, use func(*Bookmark)) error {
	if l.Deleted() {
		return ErrDeleted
	}
	set := &l.store.bookmarks
	b := set.pin(l, name)
	defer set.unpin(b)
	b.mu.Lock()
	defer b.mu.Unlock()
	if err := b.load(); err != nil {
		return err
	}
	b.mark = b.current()
	use(b)
	return nil
}

func (b *Bookmark) load() error {
	if b.loaded {
		return nil
	}
	s := b.log.store
	if err := s.beginRead(); err != nil {
		return err
	}
	defer s.endRead()
	var record format.Bookmark
	found, err := s.engine.Get(format.BookmarkKey(b.log.id, b.name), record.Decode)
	if err != nil {
		return err
	}
	if found {
		b.mark, b.used = s.markOf(record)
	}
	b.loaded, b.stored, b.written = true, found, b.mark
	return nil
}

// markOf reads the record of a bookmark that is not in memory. One that was
// open at a crash counts as used when the store was next opened.
func (s *Store) markOf(record format.Bookmark) (mark Mark, used int64) {
	used = record.Used
	if record.InUse {
		used = max(used, s.bookmarks.since)
	}
	mark = Mark{Exists: true, Offset: record.Offset, TTL: time.Duration(record.TTL) * time.Microsecond}
	return mark, min(used, s.Now().UnixMicro())
}

// unlessExpired returns the mark of a bookmark that nobody has open.
func (s *Store) unlessExpired(mark Mark, used int64) Mark {
	if mark.TTL > 0 && s.Now().UnixMicro()-used > mark.TTL.Microseconds() {
		return Mark{}
	}
	return mark
}

func (b *Bookmark) current() Mark {
	if b.holders > 0 {
		return b.mark
	}
	return b.log.store.unlessExpired(b.mark, b.used)
}

// Update replaces the mark with what change makes of it, and returns that. The
// zero Mark removes the bookmark. Readers see the change at once, and it is on
// disk within a second. Change must not call the store.
func (b *Bookmark) Update(change func(Mark) Mark) Mark {
	b.mu.Lock()
	defer b.mu.Unlock()
	if changed := change(b.mark); changed != b.mark {
		b.mark = changed
		b.queue()
	}
	return b.mark
}

// Save returns a ticket that is synced when the mark, as it is now, is on disk.
func (b *Bookmark) Save() (Ticket, error) {
	s := b.log.store
	s.bookmarks.saving.Lock()
	defer s.bookmarks.saving.Unlock()
	b.mu.Lock()
	changed := b.mark != b.written
	b.mu.Unlock()
	if changed {
		if err := s.writeBookmarks([]*Bookmark{b}); err != nil {
			return 0, err
		}
	}
	if b.log.Deleted() {
		return 0, ErrDeleted
	}
	return b.ticket, nil
}

// Close ends one OpenBookmark. It does not wait for the disk.
func (b *Bookmark) Close() {
	s := b.log.store
	b.mu.Lock()
	b.holders--
	b.used = s.Now().UnixMicro()
	b.queue()
	b.mu.Unlock()
	s.bookmarks.unpin(b)
}

// queue has the bookmark saved in the background, if there is anything to write or remove.
func (b *Bookmark) queue() {
	if !b.queued && (b.mark.Exists || b.stored) {
		b.queued = true
		b.log.store.bookmarks.addUnsaved(b)
	}
}

// Mark reads a bookmark. That does not count as using it.
func (l *Log) Mark(name string) (mark Mark, err error) {
	err = l.withBookmark(name, func(b *Bookmark) { mark = b.mark })
	return mark, err
}

// Marks returns up to limit of the bookmarks whose names have the prefix.
func (l *Log) Marks(prefix string, limit int) (map[string]Mark, error) {
	s, marks := l.store, map[string]Mark{}
	// Memory comes first, since a bookmark leaves it only once its record can be read.
	inMemory := map[string]bool{}
	for _, b := range s.bookmarks.withPrefix(l, prefix) {
		b.mu.Lock()
		mark, loaded := b.current(), b.loaded
		b.mu.Unlock()
		inMemory[b.name] = loaded
		if mark.Exists && len(marks) < limit {
			marks[b.name] = mark
		}
	}
	keys := format.Between(format.BookmarkKey(l.id, prefix), format.KindBookmark.Of(l.id).Upper)
	err := s.scan(keys, func(key, value []byte) error {
		name := string(format.NameIn(key))
		if len(marks) >= limit || !strings.HasPrefix(name, prefix) {
			return engine.ErrStop
		}
		var record format.Bookmark
		if err := record.Decode(value); err != nil {
			return err
		}
		if mark := s.unlessExpired(s.markOf(record)); mark.Exists && !inMemory[name] {
			marks[name] = mark
		}
		return nil
	})
	return marks, err
}
