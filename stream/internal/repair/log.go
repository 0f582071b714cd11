package repair

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"

	"github.com/runnel/runnel/stream/internal/format"
)

// logChecker reads one log, from its floor up.
type logChecker struct {
	*checker
	*storedLog
	// found counts, in its Stats, the messages read so far; its Next follows the last.
	found  LogReport
	newest int64
	// endUnknown is set if offsets may have been given out that no record shows.
	endUnknown bool
	// holes are all the offsets from the floor up that have no readable message.
	holes []format.Range
	// missing are those of them that nothing accounts for: a sound chunk vouches
	// for its own holes. accounted is the offset below which that is known.
	missing   []format.Range
	accounted int64
	// sealed is the offset below which the target has chunks.
	sealed int64
	// belowFloor totals the messages that are removed but still stored.
	belowFloor Stats
	// passed is the bytes of the messages before a consumed log's position.
	passed int64
}

func (c *checker) readLog(log *storedLog) LogReport {
	floor := log.front.Floor
	l := &logChecker{checker: c, storedLog: log, sealed: floor, accounted: floor, found: LogReport{ID: log.id, Stats: Stats{First: floor, Next: floor}}}
	l.endUnknown = log.headless || c.commitsLost || !c.intact(format.KindHead.Of(log.id))
	if log.headless {
		l.problem("its head is lost, and with it its options")
	}
	if !c.intact(format.KindFront.Of(log.id)) {
		l.problem("its floor may be lost, so messages that were removed may be back, or be listed as lost")
	}
	l.readGroups()
	l.readProducers()
	l.readBookmarks()
	l.readChunks()
	l.readTail()
	l.accountFor(format.Range{First: log.head.Next, End: log.head.Next})
	l.reach(log.head.Next)
	l.listLost()
	if l.endUnknown {
		l.skipUnknownEnd()
	} else {
		l.checkTotals()
	}
	c.write(l.save)
	// A stream's floor moves past the holes at its front as soon as it is read.
	if len(l.holes) > 0 && l.holes[0].First == floor && !log.head.Options.Consumed {
		l.found.First = l.holes[0].End
	}
	return l.found
}

func (l *logChecker) problem(text string) { l.found.Problems = append(l.found.Problems, text) }

func (l *logChecker) readProducers() {
	recorded, count := l.head.Producers, int64(0)
	l.visit(format.KindProducer.Of(l.id), func(key, value []byte) error {
		count++
		l.copyRecord(key, value)
		return nil
	})
	l.head.Producers = count
	if count < recorded || count > recorded && !l.endUnknown {
		l.problem(fmt.Sprintf("%d of %d producers' sequences were found, so duplicates may be stored", count, recorded))
	}
}

// readBookmarks keeps those that are readable. One that is out of date only makes its reader see messages again.
func (l *logChecker) readBookmarks() {
	l.visit(format.KindBookmark.Of(l.id), func(key, value []byte) error {
		if err := new(format.Bookmark).Decode(value); err != nil {
			return err
		}
		l.copyRecord(key, value)
		return nil
	})
}

func (l *logChecker) readChunks() {
	l.visit(format.KindSummary.Of(l.id), func(key, value []byte) error {
		var summary format.Summary
		if err := summary.Decode(key, value); err != nil {
			return err
		}
		var chunk []byte
		err := l.source.ReadPayload(summary.Payload, func(stored []byte) error {
			chunk = bytes.Clone(stored)
			return nil
		})
		switch {
		case err != nil: // it leaves a hole, which is how it is reported
		case summary.Describes(chunk):
			l.accountFor(format.Range{First: summary.First, End: summary.End})
			l.readChunk(chunk)
		default:
			l.problem(fmt.Sprintf("the chunk at offset %d does not match its summary", summary.First))
		}
		l.progress(summary.Payload.Length)
		return nil
	})
}

func (l *logChecker) readTail() {
	var tail []byte
	keys := format.Between(format.KindTail.Key(l.id, uint64(l.head.Sealed)), format.KindTail.Of(l.id).Upper)
	l.visit(keys, func(_, value []byte) error {
		tail = append(tail, value...)
		return nil
	})
	if int64(len(tail)) != l.head.TailBytes && !l.endUnknown {
		l.problem(fmt.Sprintf("its newest messages take %d bytes, not %d", len(tail), l.head.TailBytes))
	}
	if int64(len(tail)) == l.head.TailBytes && l.head.Skipped > 0 {
		l.accountFor(format.Range{First: l.head.Sealed, End: l.head.Next})
	}
	for b := range format.Bursts(tail) {
		l.accountFor(format.Range{First: b.First, End: b.First + b.Count})
	}
	l.readChunk(tail)
}

// accountFor notes that what is stored at the offsets is known, and that any
// between them and the last such are missing.
func (l *logChecker) accountFor(offsets format.Range) {
	if offsets.First > l.accounted {
		l.missing = append(l.missing, format.Range{First: l.accounted, End: offsets.First})
	}
	l.accounted = max(l.accounted, offsets.End)
}

// readChunk counts and copies a chunk's readable messages. It may change the chunk.
func (l *logChecker) readChunk(chunk []byte) {
	first, newest := int64(-1), l.newest
	kept, err := format.FilterChunk(chunk, func(m *format.Record) bool {
		keep := l.readRecord(m)
		if keep && first < 0 {
			first = m.Offset
		}
		return keep
	})
	if err != nil {
		l.problem(fmt.Sprintf("the record at offset %d is malformed", l.found.Next))
	}
	if len(kept) == 0 {
		return
	}
	l.write(func(t *target) {
		if first > l.sealed {
			t.putHole(l.storedLog, format.Range{First: l.sealed, End: first}, newest)
		}
		l.sealed = l.found.Next
		t.putChunk(l.storedLog, format.Range{First: first, End: l.sealed}, kept)
	})
}

// readRecord counts a message, and reports whether it is to be kept.
func (l *logChecker) readRecord(m *format.Record) bool {
	if m.Offset < l.found.Next {
		l.belowFloor.Messages++
		l.belowFloor.Bytes += m.Size
		return false
	}
	if m.Large() && !l.readLargeBody(m) {
		l.missing = append(l.missing, format.Range{First: m.Offset, End: m.Offset + 1})
		return false
	}
	l.reach(m.Offset)
	l.found.Next, l.newest = m.Offset+1, m.Arrival
	l.found.Messages++
	l.found.Bytes += m.Size
	if len(l.groups) > 0 && m.Offset < l.groups[0].Position {
		l.passed += m.Size
	}
	return true
}

// readLargeBody reports whether the body is readable, and points the record at its copy.
func (l *logChecker) readLargeBody(m *format.Record) bool {
	defer l.progress(m.LargeBody.Length)
	var body []byte
	for part := range m.LargeBody.Parts() {
		err := l.source.ReadPayload(part, func(stored []byte) error {
			if l.target != nil {
				body = append(body, stored...)
			}
			return nil
		})
		if err != nil {
			return false
		}
	}
	l.write(func(t *target) { format.SetBodyAddress(m.Encoded, t.putLargeBody(body)) })
	return true
}

// reach notes that there is no message between the last one found and the offset.
func (l *logChecker) reach(offset int64) {
	if offset <= l.found.Next {
		return
	}
	if last := len(l.holes) - 1; last >= 0 && l.holes[last].End == l.found.Next {
		l.holes[last].End = offset
	} else {
		l.holes = append(l.holes, format.Range{First: l.found.Next, End: offset})
	}
	l.found.Next = offset
}

// listLost reports the missing offsets, but for those that a consumed log's group has settled.
func (l *logChecker) listLost() {
	var position int64
	var unsettled []int64
	if l.head.Options.Consumed && len(l.groups) > 0 {
		position, unsettled = l.groups[0].Position, l.groups[0].unsettled()
	}
	for _, offset := range unsettled {
		if l.inHole(offset) {
			l.addLost(offset, offset+1)
		}
	}
	slices.SortFunc(l.missing, func(x, y format.Range) int { return cmp.Compare(x.First, y.First) })
	for _, missing := range l.missing {
		l.addLost(max(missing.First, position), missing.End)
	}
}

func (l *logChecker) addLost(first, end int64) {
	lost := l.found.Lost
	if last := len(lost) - 1; last >= 0 && lost[last].End == first {
		lost[last].End = max(first, end)
	} else if first < end {
		l.found.Lost = append(l.found.Lost, format.Range{First: first, End: end})
	}
}

func (l *logChecker) skipUnknownEnd() {
	for _, group := range l.groups {
		l.found.Next = max(l.found.Next, group.Position)
	}
	l.problem(fmt.Sprintf("messages from offset %d on may be lost; once repaired, it goes on at %d", l.found.Next, l.found.Next+UnknownEndSkip))
	if l.target != nil {
		l.reach(l.found.Next + UnknownEndSkip)
	}
}

func (l *logChecker) checkTotals() {
	if !l.found.healthy() {
		return
	}
	found := l.found.Stats
	if l.head.Options.Consumed { // it counts what is stored
		found.Messages += l.belowFloor.Messages
		found.Bytes += l.belowFloor.Bytes
	}
	recorded := Stats{First: l.front.Floor, Next: l.head.Next, Messages: l.head.Messages() - l.front.Messages, Bytes: l.head.Bytes - l.front.Bytes}
	if found != recorded {
		l.problem(fmt.Sprintf("it should hold %d messages of %d bytes, but holds %d of %d", recorded.Messages, recorded.Bytes, found.Messages, found.Bytes))
	}
}

// save gives the copy a head, a front and groups that agree with what it holds.
func (l *logChecker) save(t *target) {
	found, head := l.found.Stats, l.head
	if found.Next > l.sealed {
		t.putHole(l.storedLog, format.Range{First: l.sealed, End: found.Next}, l.newest)
	}
	head.Next, head.Sealed, head.TailBytes = found.Next, found.Next, 0
	head.Bytes, head.Newest = max(head.Bytes, found.Bytes), max(head.Newest, l.newest)
	front := format.Front{Floor: found.First, Messages: found.Next - head.Skipped - found.Messages, Bytes: head.Bytes - found.Bytes, Pruned: found.First}
	for _, hole := range l.holes {
		front.Holes = front.Holes.Cover(hole)
	}
	for _, group := range l.groups {
		group.forget(l.inHole)
		if head.Options.Consumed {
			group.PassedBytes = front.Bytes + l.passed
		}
		group.SuspectBelow = min(group.SuspectBelow, found.Next)
		group.save(t)
	}
	t.batch.Set(format.KindHead.Key(l.id), head.Append(nil))
	t.batch.Set(format.KindFront.Key(l.id), front.Append(nil))
}

func (l *logChecker) inHole(offset int64) bool {
	_, found := slices.BinarySearchFunc(l.holes, offset, format.Range.Compare)
	return found
}
