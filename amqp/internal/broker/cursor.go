package broker

import (
	"time"

	"github.com/runnel/runnel/amqp/internal/refusal"
	"github.com/runnel/runnel/stream"
)

// What clients call a cursor, or a stored offset, is a bookmark in the store.
const (
	defaultCursorTTL = 30 * 24 * time.Hour
	// maxCursorNameBytes is the longest reference that the stream protocol allows.
	maxCursorNameBytes = 256
	// maxListedCursors bounds one list of a stream's cursors.
	maxListedCursors = 100_000
)

// streamForCursor finds a stream in which the session may use the cursor.
func (s *Session) streamForCursor(streamName, name string) (*Queue, error) {
	if name == "" || len(name) > maxCursorNameBytes {
		return nil, refusal.Invalid.Errorf("invalid cursor name: it needs 1 to %d bytes, not %d", maxCursorNameBytes, len(name))
	}
	if err := s.MayUseName(streamName, "cursor", name); err != nil {
		return nil, err
	}
	return s.Stream(streamName)
}

// Cursor returns the last offset that a cursor has read, which is -1 for none.
func (s *Session) Cursor(streamName, name string) (offset int64, found bool, err error) {
	q, err := s.streamForCursor(streamName, name)
	if err != nil {
		return 0, false, err
	}
	mark, err := q.logs[0].Mark(name)
	return mark.Offset, mark.Exists, q.explain(err)
}

// Cursors returns the offsets of a stream's cursors that the session may use, by name.
func (s *Session) Cursors(streamName string) (map[string]int64, error) {
	q, err := s.Stream(streamName)
	if err != nil {
		return nil, err
	}
	marks, err := q.logs[0].Marks("", maxListedCursors)
	offsets := make(map[string]int64, len(marks))
	for name, mark := range marks {
		if s.MayUseName(streamName, "cursor", name) == nil {
			offsets[name] = mark.Offset
		}
	}
	return offsets, q.explain(err)
}

// StoreOffset overwrites a cursor, and makes it last for ever. It does not wait for the disk.
func (s *Session) StoreOffset(streamName, name string, offset int64) error {
	q, err := s.streamForCursor(streamName, name)
	if err != nil {
		return err
	}
	bookmark, err := s.putCursor(q, name, func(stream.Mark) stream.Mark { return stream.Mark{Exists: true, Offset: offset} })
	if err == nil {
		bookmark.Close()
	}
	return err
}

// SetCursor makes a cursor, or moves it: backwards only if forced. It returns once that is on disk.
func (s *Session) SetCursor(streamName, name string, offset int64, force bool) (created bool, err error) {
	q, err := s.streamForCursor(streamName, name)
	if err != nil {
		return false, err
	}
	// A cursor past the end would skip messages that are not even published yet.
	if end := q.logs[0].End(); offset < -1 || offset >= end {
		return false, refusal.Invalid.Errorf("invalid field 'offset': received %d; use the last offset that was read, from -1 for none to %d", offset, end-1)
	}
	bookmark, err := s.putCursor(q, name, func(mark stream.Mark) stream.Mark {
		created = !mark.Exists
		if created {
			return stream.Mark{Exists: true, Offset: offset, TTL: defaultCursorTTL}
		}
		if force || offset > mark.Offset {
			mark.Offset = offset
		}
		return mark
	})
	if err != nil {
		return false, err
	}
	defer bookmark.Close()
	return created, q.saveCursor(bookmark)
}

// DeleteCursor removes a cursor. Consumers that are using it go on, and do not bring it back.
func (s *Session) DeleteCursor(streamName, name string) error {
	q, err := s.streamForCursor(streamName, name)
	if err != nil {
		return err
	}
	bookmark, err := q.logs[0].OpenBookmark(name)
	if err != nil {
		return q.explain(err)
	}
	defer bookmark.Close()
	var found bool
	bookmark.Update(func(mark stream.Mark) stream.Mark {
		found = mark.Exists
		return stream.Mark{}
	})
	if !found {
		return ErrNoCursor(name)
	}
	return q.saveCursor(bookmark)
}

// ErrNoCursor is the refusal for a cursor that does not exist.
func ErrNoCursor(name string) error { return refusal.NotFound.Errorf("no cursor '%s'", name) }

// putCursor makes a change that may create a cursor, and returns its bookmark open.
func (s *Session) putCursor(q *Queue, name string, change func(stream.Mark) stream.Mark) (*stream.Bookmark, error) {
	bookmark, err := q.logs[0].OpenBookmark(name)
	if err != nil {
		return nil, q.explain(err)
	}
	if s.User().Confined(s.vhost.name, q.Name) {
		changed := bookmark.Update(func(mark stream.Mark) stream.Mark {
			if mark.Exists {
				return change(mark)
			}
			return mark
		})
		if changed.Exists {
			return bookmark, nil
		}
		s.vhost.tokenNames.creating.Lock()
		defer s.vhost.tokenNames.creating.Unlock()
		if err := s.admitCursor(q, name); err != nil {
			bookmark.Close()
			return nil, q.explain(err)
		}
	}
	bookmark.Update(change)
	return bookmark, nil
}

func (q *Queue) saveCursor(bookmark *stream.Bookmark) error {
	store := q.vhost.broker.store
	ticket, err := bookmark.Save()
	if err != nil {
		return q.explain(err)
	}
	// The cursor may have needed no write, and a deposed leader must not answer from its memory.
	empty, err := store.CommitEmpty()
	if err != nil {
		return err
	}
	return store.Await(max(ticket, empty))
}
