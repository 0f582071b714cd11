package stream

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/runnel/runnel/stream/internal/engine"
	"github.com/runnel/runnel/stream/internal/format"
)

const (
	// maxUnsavedBookmarks bounds their memory to a few MiB. Past it, whoever opens one more saves them.
	maxUnsavedBookmarks = 16 << 10
	// sweepKeys is how many bookmarks one pass of tidying examines for expiry.
	sweepKeys = 4 * tidyBatchKeys
	// sweepInterval is the pause between two sweeps of all bookmarks. Expiry does
	// not wait for a sweep, which only gives the space back.
	sweepInterval = time.Hour
)

// bookmarkSet is the bookmarks that are in memory. One stays until its last
// write is synced, so the stored record of any other is current and durable.
type bookmarkSet struct {
	// since is when the store was opened, in microseconds.
	since int64
	// saving is held across each write of bookmarks, which keeps a bookmark's writes in order.
	saving sync.Mutex

	mu      sync.Mutex
	byLog   map[*Log]map[string]*Bookmark
	unsaved []*Bookmark

	// sweepFrom is where the sweep goes on, or nil between two. These belong to whoever holds Store.tidying.
	sweepFrom []byte
	sweptAt   time.Time
}

func (set *bookmarkSet) pin(log *Log, name string) *Bookmark {
	set.mu.Lock()
	defer set.mu.Unlock()
	if set.byLog == nil {
		set.byLog = map[*Log]map[string]*Bookmark{}
	}
	named := set.byLog[log]
	if named == nil {
		named = map[string]*Bookmark{}
		set.byLog[log] = named
	}
	b := named[name]
	if b == nil {
		b = &Bookmark{log: log, name: name}
		named[name] = b
	}
	b.pins++
	return b
}

func (set *bookmarkSet) unpin(bookmarks ...*Bookmark) {
	set.mu.Lock()
	defer set.mu.Unlock()
	for _, b := range bookmarks {
		b.pins--
		if b.pins > 0 {
			continue
		}
		delete(set.byLog[b.log], b.name)
		if len(set.byLog[b.log]) == 0 {
			delete(set.byLog, b.log)
		}
	}
}

func (set *bookmarkSet) addUnsaved(b *Bookmark) {
	set.mu.Lock()
	defer set.mu.Unlock()
	b.pins++
	set.unsaved = append(set.unsaved, b)
}

func (set *bookmarkSet) withPrefix(log *Log, prefix string) (found []*Bookmark) {
	set.mu.Lock()
	defer set.mu.Unlock()
	for name, b := range set.byLog[log] {
		if strings.HasPrefix(name, prefix) {
			found = append(found, b)
		}
	}
	return found
}

func (s *Store) makeRoomForBookmark() error {
	set := &s.bookmarks
	set.mu.Lock()
	full := len(set.unsaved) >= maxUnsavedBookmarks
	set.mu.Unlock()
	if !full {
		return nil
	}
	return s.saveBookmarks(context.Background())
}

// saveBookmarks writes every bookmark that has changed, or has been opened or closed.
func (s *Store) saveBookmarks(context.Context) (err error) {
	set := &s.bookmarks
	set.saving.Lock()
	defer set.saving.Unlock()
	set.mu.Lock()
	unsaved := set.unsaved
	set.unsaved = nil
	set.mu.Unlock()
	defer set.unpin(unsaved...)
	for _, b := range unsaved {
		b.mu.Lock()
		b.queued = false
		b.mu.Unlock()
	}
	for some := range slices.Chunk(unsaved, tidyBatchKeys) {
		err = errors.Join(err, s.writeBookmarks(some))
	}
	return err
}

// writeBookmarks makes one write of bookmarks that are pinned. The caller holds bookmarkSet.saving.
func (s *Store) writeBookmarks(bookmarks []*Bookmark) error {
	marks, records := make([]Mark, len(bookmarks)), make([]format.Bookmark, len(bookmarks))
	for index, b := range bookmarks {
		marks[index], records[index] = b.snapshot()
	}
	ticket, err := s.write(func(w *write) error {
		for index, b := range bookmarks {
			switch key := format.BookmarkKey(b.log.id, b.name); {
			case b.log.deleting:
			case marks[index].Exists:
				w.value = records[index].Append(w.value[:0])
				w.set(key, w.value)
			default:
				w.remove(key, 0)
			}
		}
		w.urgent = true
		return nil
	})
	for index, b := range bookmarks {
		b.mu.Lock()
		if err == nil {
			b.ticket, b.stored, b.written = ticket, marks[index].Exists, marks[index]
			s.bookmarks.pin(b.log, b.name)
		} else {
			b.queue()
		}
		b.mu.Unlock()
	}
	if err == nil {
		s.OnSynced(ticket, func() { s.bookmarks.unpin(bookmarks...) })
	}
	return err
}

func (b *Bookmark) snapshot() (Mark, format.Bookmark) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.holders > 0 {
		b.used = b.log.store.Now().UnixMicro()
	}
	// From here on there may be a record, so a removal that comes during the write must be queued.
	b.stored = b.stored || b.mark.Exists
	return b.mark, format.Bookmark{InUse: b.holders > 0, Offset: b.mark.Offset, TTL: b.mark.TTL.Microseconds(), Used: b.used}
}

// sweepBookmarks examines some more bookmarks. It removes those that have
// expired, and gives a time of last use to those that a crash left open or
// that a wrong clock stamped in the future.
func (s *Store) sweepBookmarks(ctx context.Context) error {
	s.tidying.Lock()
	defer s.tidying.Unlock()
	set, keys := &s.bookmarks, format.KindBookmark.All()
	if set.sweepFrom != nil {
		keys.Lower = set.sweepFrom
	} else if s.Now().Sub(set.sweptAt).Abs() < sweepInterval {
		return nil
	}
	set.sweepFrom, set.sweptAt = nil, s.Now()
	var stale [][]byte
	examined := 0
	err := s.scan(keys, func(key, value []byte) error {
		if examined == sweepKeys {
			set.sweepFrom = bytes.Clone(key)
			return engine.ErrStop
		}
		examined++
		var record format.Bookmark
		if err := record.Decode(value); err != nil {
			return err
		}
		if mark, used := s.markOf(record); used != record.Used || !s.unlessExpired(mark, used).Exists {
			stale = append(stale, bytes.Clone(key))
		}
		return nil
	})
	if err != nil {
		return err
	}
	for _, key := range stale {
		log := s.Log(format.FirstNumber(key))
		if log == nil {
			continue
		}
		if err := log.withBookmark(string(format.NameIn(key)), (*Bookmark).queue); err != nil && !errors.Is(err, ErrDeleted) {
			return err
		}
	}
	return s.saveBookmarks(ctx)
}
