package stream

import (
	"bytes"
	"fmt"
	"math"
	"slices"

	"github.com/runnel/runnel/stream/internal/format"
)

// logSurvey is the part of a survey that reads one log, from its floor up.
type logSurvey struct {
	*survey
	log    *Log
	groups []*Group
	// found counts, in its Stats, the messages read so far; its Next follows the last.
	found  LogReport
	newest int64
	// endUnknown is set if offsets may have been given out that no record shows.
	endUnknown bool
	// holes are all the offsets from the floor up that have no readable message.
	holes []format.Range
	// sealed is the offset below which the target has chunks.
	sealed int64
	// belowFloor totals the messages that are removed but still stored.
	belowFloor Stats
	// passed is the bytes of the messages before a consumed log's position.
	passed int64
}

func (v *survey) readLog(log *Log) LogReport {
	floor := log.front.Floor
	l := &logSurvey{survey: v, log: log, sealed: floor, found: LogReport{ID: log.id, Stats: Stats{First: floor, Next: floor}}}
	l.endUnknown = v.headless[log.id] || v.commitsLost || !v.intact(format.KindHead.Of(log.id))
	if v.headless[log.id] {
		l.problem("its head is lost, and with it its options")
	}
	if !v.intact(format.KindFront.Of(log.id)) {
		l.problem("its floor may be lost, so messages that were removed may be back, or be listed as lost")
	}
	l.readGroups()
	l.readProducers()
	l.readChunks()
	l.reach(log.applied.Next)
	l.listLost()
	if !l.endUnknown {
		l.checkTotals()
	}
	if l.endUnknown {
		for _, group := range l.groups {
			l.found.Next = max(l.found.Next, group.cursor.position)
		}
		l.problem(fmt.Sprintf("messages from offset %d on may be lost; once repaired, it goes on at %d", l.found.Next, l.found.Next+unknownEndSkip))
		if v.target != nil {
			l.reach(l.found.Next + unknownEndSkip)
		}
	}
	v.copy(l.saveLog)
	return l.found
}

func (l *logSurvey) problem(text string) { l.found.Problems = append(l.found.Problems, text) }

func (l *logSurvey) readGroups() {
	log := l.log
	l.groups = log.Groups()
	if log.options.Consumed && len(l.groups) == 0 && !l.intact(format.KindGroup.All()) {
		l.problem("its group is lost, so messages that were settled may be offered again, or be listed as lost")
		// A log and its groups never share an ID, so this one is free among groups.
		l.groups = []*Group{newGroup(log, log.id, "")}
		l.restart(l.groups[0])
	}
	for _, group := range log.Groups() {
		keys := format.KindUnsettled.Of(group.id)
		l.visit(keys, group.loadWord)
		switch {
		case !l.intact(keys):
			l.problem(fmt.Sprintf("group %q has lost the record of what it settled, and starts again", group.name))
			l.restart(group)
		case !l.intact(format.KindGroup.Of(group.id)):
			l.problem(fmt.Sprintf("group %q may have gone back to an earlier position", group.name))
			group.cursor.position, group.suspectBelow = max(group.cursor.position, log.front.Floor), math.MaxInt64
			for _, offset := range group.unsettled.sorted() {
				if offset >= group.cursor.position {
					group.unsettled.remove(offset)
				}
			}
		case group.cursor.position > log.applied.Next && !l.endUnknown:
			l.problem(fmt.Sprintf("group %q is at %d, past the end", group.name, group.cursor.position))
			group.cursor.position = log.applied.Next
		}
	}
}

func (l *logSurvey) restart(group *Group) {
	group.cursor.position, group.suspectBelow = l.log.front.Floor, math.MaxInt64
	clear(group.unsettled)
}

func (l *logSurvey) readProducers() {
	keys, recorded := format.KindProducer.Of(l.log.id), l.log.applied.Producers
	var count int64
	l.visit(keys, func(key, value []byte) error {
		count++
		l.copyRecord(key, value)
		return nil
	})
	l.log.applied.Producers = count
	if count < recorded || count > recorded && !l.endUnknown {
		l.problem(fmt.Sprintf("%d of %d producers' sequences were found, so duplicates may be stored", count, recorded))
	}
}

func (l *logSurvey) readChunks() {
	l.visit(format.KindSummary.Of(l.log.id), func(key, value []byte) error {
		var s format.Summary
		if err := s.Decode(key, value); err != nil {
			return err
		}
		// Whatever fails here leaves a hole, which is how it is reported.
		var chunk []byte
		if l.source.engine.ReadPayload(s.Payload, func(stored []byte) error { chunk = bytes.Clone(stored); return nil }) == nil {
			if s.Describes(chunk) {
				l.readChunk(chunk)
			} else {
				l.problem(fmt.Sprintf("the chunk at offset %d does not match its summary", s.First))
			}
		}
		l.progress(s.Payload.Length)
		return nil
	})
	var tail []byte
	l.visit(format.Between(format.KindTail.Key(l.log.id, uint64(l.log.applied.Sealed)), format.KindTail.Of(l.log.id).Upper), func(_, value []byte) error {
		tail = append(tail, value...)
		return nil
	})
	if int64(len(tail)) != l.log.applied.TailBytes && !l.endUnknown {
		l.problem(fmt.Sprintf("its newest messages take %d bytes, not %d", len(tail), l.log.applied.TailBytes))
	}
	l.readChunk(tail)
}

// readChunk counts and copies a chunk's readable messages. It may change the chunk.
func (l *logSurvey) readChunk(chunk []byte) {
	first, newest := int64(-1), l.newest
	kept, err := format.FilterChunk(chunk, func(m *format.Record) bool {
		if m.Offset < l.found.Next {
			l.belowFloor.Messages, l.belowFloor.Bytes = l.belowFloor.Messages+1, l.belowFloor.Bytes+m.Size
			return false
		}
		if m.Large() && !l.readLargeBody(m) {
			return false
		}
		if first < 0 {
			first = m.Offset
		}
		l.reach(m.Offset)
		l.found.Next, l.found.Messages, l.found.Bytes, l.newest = m.Offset+1, l.found.Messages+1, l.found.Bytes+m.Size, m.Arrival
		if len(l.groups) > 0 && m.Offset < l.groups[0].cursor.position {
			l.passed += m.Size
		}
		return true
	})
	if err != nil {
		l.problem(fmt.Sprintf("the record at offset %d is malformed", l.found.Next))
	}
	if len(kept) == 0 {
		return
	}
	l.copy(func(w *write) error {
		if first > l.sealed {
			w.sealHole(l.log, l.sealed, first, newest)
		}
		l.sealed = l.found.Next
		return w.sealChunk(l.log, first, l.sealed, kept)
	})
}

// readLargeBody reports whether the body is readable, and points the record at its copy.
func (l *logSurvey) readLargeBody(m *format.Record) bool {
	body, err := (&Body{store: l.source, whole: m.LargeBody}).ReadAll()
	l.progress(m.LargeBody.Length)
	if err != nil {
		return false
	}
	l.copy(func(w *write) error {
		format.SetBodyAddress(m.Encoded, w.putLargeBody(body))
		return nil
	})
	return true
}

// reach notes that there is no message between the last one found and the offset.
func (l *logSurvey) reach(offset int64) {
	if offset > l.found.Next {
		l.holes, l.found.Next = append(l.holes, format.Range{First: l.found.Next, End: offset}), offset
	}
}

// listLost reports the holes, but for those that settlement or an earlier repair made.
func (l *logSurvey) listLost() {
	add := func(first, end int64) {
		lost := &l.found.Lost
		if last := len(*lost) - 1; last >= 0 && (*lost)[last].End == first {
			(*lost)[last].End = max(first, end)
		} else if first < end {
			*lost = append(*lost, Range{first, end})
		}
	}
	var position int64
	var unsettled []int64
	if l.log.options.Consumed && len(l.groups) > 0 {
		position, unsettled = l.groups[0].cursor.position, l.groups[0].unsettled.sorted()
	}
	for _, hole := range l.holes {
		for ; len(unsettled) > 0 && unsettled[0] < hole.End; unsettled = unsettled[1:] {
			if unsettled[0] >= hole.First {
				add(unsettled[0], unsettled[0]+1)
			}
		}
		first := max(hole.First, position)
		for _, known := range l.log.lost {
			if known.End > first && known.First < hole.End {
				add(first, known.First)
				first = known.End
			}
		}
		add(first, hole.End)
	}
}

func (l *logSurvey) checkTotals() {
	if len(l.found.Lost)+len(l.found.Problems) > 0 {
		return
	}
	found, v := l.found.Stats, l.log.view()
	if l.log.options.Consumed { // it counts what is stored
		found.Messages, found.Bytes = found.Messages+l.belowFloor.Messages, found.Bytes+l.belowFloor.Bytes
	}
	if recorded := v.stats(); found != recorded {
		l.problem(fmt.Sprintf("it should hold %d messages of %d bytes, but holds %d of %d", recorded.Messages, recorded.Bytes, found.Messages, found.Bytes))
	}
}

// saveLog gives the copy a head, a front and groups that agree with what it holds.
func (l *logSurvey) saveLog(w *write) error {
	log, found := l.log, l.found.Stats
	if found.Next > l.sealed {
		w.sealHole(log, l.sealed, found.Next, l.newest)
	}
	totals := format.Tally{Next: found.Next, Bytes: max(log.applied.Bytes, found.Bytes), Newest: max(log.applied.Newest, l.newest)}
	removedBytes := totals.Bytes - found.Bytes
	log.lost = l.holes
	for _, group := range l.groups {
		for _, offset := range group.unsettled.sorted() {
			if _, lost := slices.BinarySearchFunc(l.holes, offset, format.Range.Compare); lost {
				group.unsettled.remove(offset)
			}
		}
		for word, unsettled := range group.unsettled {
			group.unsent.clearBits(word, ^unsettled)
			group.touch(word)
		}
		if log.options.Consumed {
			group.passedBytes = removedBytes + l.passed
			// The group never returns to the holes behind it, which may be very many.
			log.lost = slices.DeleteFunc(slices.Clone(l.holes), func(hole format.Range) bool { return hole.End <= group.cursor.position })
		}
		group.suspectBelow = min(group.suspectBelow, found.Next)
		group.save(w)
	}
	w.saveHead(log, format.Head{Tally: totals, Sealed: found.Next, Producers: log.applied.Producers}, false)
	w.saveFront(log, format.Front{Floor: found.First, Messages: found.Next - found.Messages, Bytes: removedBytes, Pruned: found.First})
	return nil
}
