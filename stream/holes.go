package stream

import "github.com/runnel/runnel/stream/internal/format"

// maxCountedChunks bounds the summaries that one read of a count visits.
const maxCountedChunks = 4096

// holeSpan returns offsets outside which a stream has no hole. A hole is an
// offset that was removed, skipped, or lost in a repair. Memory has no list of
// them: a chunk's summary says how many of its offsets have a message.
//
// In a consumed log the span leaves out what its group has settled.
func (v *view) holeSpan() format.Range {
	if v.visible.Skipped == 0 {
		return v.front.Holes
	}
	return format.Range{End: max(v.front.Holes.End, v.applied.Placed)}
}

// floorMayBeAtHole reports whether findCut must look for a stream's oldest message.
func (v *view) floorMayBeAtHole() bool {
	return !v.floorAtMessage && v.front.Floor < min(v.holeSpan().End, v.visible.Next)
}

// count counts the messages at visible offsets. It reads only where there may
// be holes, and there it counts nothing for a chunk that has been pruned.
func (l *Log) count(v view, offsets format.Range) (int64, error) {
	rest := offsets.Intersect(v.holeSpan())
	total := offsets.Len() - rest.Len()
	for rest.Len() > 0 {
		err := l.walk(v, func(w *walker) error {
			total += w.countSome(&rest)
			return nil
		})
		if err != nil {
			return 0, err
		}
	}
	return total, nil
}

// countSome counts the messages at the start of a range, and takes those offsets off it.
func (w *walker) countSome(rest *format.Range) (total int64) {
	for range maxCountedChunks {
		if rest.Len() == 0 || !w.seek(rest.First) {
			rest.First = rest.End
			break
		}
		chunk := format.Range{First: w.chunk.First, End: w.chunk.End}
		inside := chunk.Intersect(*rest)
		switch {
		case !w.atTail && inside == chunk:
			total += w.chunk.Messages
		case !w.atTail && w.chunk.Messages == chunk.Len():
			total += inside.Len()
		default:
			w.load(func(stored []byte) error {
				for b := range format.Bursts(stored) {
					total += inside.Intersect(format.Range{First: b.First, End: b.First + b.Count}).Len()
				}
				return nil
			})
		}
		rest.First = chunk.End
	}
	w.chunksRead = 0 // this is no reader's doing
	return total
}

// unreadCount is a group's last count of the messages ahead of it. A group that
// is far behind corrects it at both ends, rather than count them all again.
type unreadCount struct {
	offsets  format.Range
	messages int64
	// removals is the log's number of removals at that time.
	removals int64
}

// countUnread counts the messages from the group's position on.
func (g *Group) countUnread(v view) (int64, error) {
	unread, last := format.Range{First: g.cursor.position, End: v.visible.Next}, g.unread
	if unread.Intersect(v.holeSpan()).Len() == 0 {
		return unread.Len(), nil
	}
	reusable := last.removals == v.removals && last.offsets.First >= v.front.Floor && !g.log.options.Consumed &&
		last.offsets.Compare(unread.First) == 0 && last.offsets.End <= unread.End
	if !reusable {
		last = unreadCount{offsets: format.Range{First: unread.First, End: unread.First}}
	}
	passed, err := g.log.count(v, format.Range{First: last.offsets.First, End: unread.First})
	if err != nil {
		return 0, err
	}
	added, err := g.log.count(v, format.Range{First: last.offsets.End, End: unread.End})
	if err != nil {
		return 0, err
	}
	g.unread = unreadCount{offsets: unread, messages: last.messages - passed + added, removals: v.removals}
	return g.unread.messages, nil
}

// Newest returns the offset of the last message that may be read. If there is
// none, the offset is below the oldest.
func (l *Log) Newest() (int64, error) {
	v, err := l.retainedView()
	if err != nil || v.front.Holes.End < v.visible.Next {
		return v.visible.Next - 1, err
	}
	cursor, err := l.NewCursor(CursorOptions{Last: 1})
	newest := v.front.Floor - 1
	for progress := Yielded; progress == Yielded && err == nil; {
		progress, err = cursor.Read(func(m *Message) bool {
			newest = m.Offset
			return false
		})
	}
	return newest, err
}
