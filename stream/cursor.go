package stream

import (
	"math"
	"time"

	"github.com/runnel/runnel/filter"
	"github.com/runnel/runnel/stream/internal/format"
	"github.com/runnel/runnel/stream/internal/watch"
)

// A Read stops after this much work, counted in bytes examined, so that a scan
// that matches nothing still gives way every few hundred microseconds.
const (
	readBudget = 1 << 20
	// summaryCost is the charge for testing one summary.
	summaryCost = 1 << 10
	// recordCost is added to each message's bytes.
	recordCost = 32
	// skipDiscount divides the bytes of the records that are passed over by their terms alone.
	skipDiscount = 2
)

// Selection is a filter with the means to apply it. The zero value selects everything.
type Selection struct {
	Filter filter.Filter
	// Fields shows a message's head to the filter. It is never called concurrently.
	Fields func(head []byte) filter.Fields
}

// CursorOptions say which messages a Cursor reads.
type CursorOptions struct {
	// From is the first offset to read. One below the oldest reads from the oldest.
	From int64
	// Last, if positive, replaces From: the cursor starts that many selected
	// messages before the end of the log as it is now, or before Until.
	Last int64
	// Until, if set, ends the cursor.
	Until *Bound
	Selection
}

// Bound is where a cursor ends: before Time, or if that is zero, before Offset.
type Bound struct {
	Offset int64
	Time   time.Time
}

// Progress says why a read returned.
type Progress uint8

const (
	// CaughtUp means that there is nothing more to read yet.
	CaughtUp Progress = iota
	// Stopped means that the visitor declined a message, which is still unread.
	Stopped
	// Yielded means that the read did its share of work, and should be repeated.
	Yielded
	// Finished means that the cursor has reached its bound.
	Finished
)

// Cursor reads a log in order. Between reads it holds nothing but an offset.
// It is not safe for concurrent use.
type Cursor struct {
	log       *Log
	position  int64
	selection Selection
	probe     *filter.Probe
	// needed, if set, holds a term of every selected message.
	needed *format.TermSet
	// untilOffset and untilTime are math.MaxInt64 while there is no such bound.
	// untilArrival is the stamp for that time, as of the last read.
	untilOffset, untilTime, untilArrival int64
	// behind is how many selected messages the cursor must still go back over.
	behind int64
	// admittedRun is the last run that the probe could not rule out.
	admittedRun format.Run
	// watcher, if set, knows stretches of the log that hold nothing selected.
	watcher *watch.Watcher

	walker  walker
	message Message
	terms   []filter.Term
	budget  int64
	// takeNext is set during ReadBursts.
	takeNext func(head, body []byte) bool
}

// NewCursor returns a cursor. It needs no closing.
func (l *Log) NewCursor(options CursorOptions) (*Cursor, error) {
	c := &Cursor{log: l, position: options.From, untilOffset: math.MaxInt64, untilTime: math.MaxInt64, untilArrival: math.MaxInt64}
	c.selectBy(options.Selection)
	if until := options.Until; until != nil && until.Time.IsZero() {
		c.untilOffset = until.Offset
	} else if until != nil {
		c.untilTime = microseconds(until.Time)
	}
	if options.Last > 0 {
		return c, c.startBehind(options)
	}
	return c, nil
}

func (c *Cursor) selectBy(selection Selection) {
	c.selection, c.probe, c.admittedRun = selection, filter.NewProbe(selection.Filter), format.Run{}
	c.needed = nil
	if c.probe != nil {
		c.needed = neededTerms(selection.Filter)
	}
}

// neededTerms returns the terms of the filter's narrowest requirement, or nil if a message with no term may match.
func neededTerms(f filter.Filter) *format.TermSet {
	var narrowest *filter.Requirement
	for _, each := range f.Requirements() {
		if !each.OrNone && (narrowest == nil || len(each.Values) < len(narrowest.Values)) {
			narrowest = &each
		}
	}
	if narrowest == nil {
		return nil
	}
	var terms format.TermSet
	for _, value := range narrowest.Values {
		terms.Add(filter.NewTerm(narrowest.Kind, []byte(value)))
	}
	return &terms
}

// Position is the offset from which the cursor will read next.
func (c *Cursor) Position() int64 { return c.position }

// Read shows the next selected messages to visit, until it declines one by
// returning false. Visit must not block or call the store, but for OpenBody.
func (c *Cursor) Read(visit func(*Message) bool) (Progress, error) {
	c.resolveTimeBound()
	c.skipUnselected()
	v, err := c.log.retainedView()
	if err != nil {
		return CaughtUp, err
	}
	return c.read(v, visit)
}

// Yield is for a visitor that can take little more. The read then ends with the stored
// chunk that it is in, instead of searching on for a message that would be declined.
func (c *Cursor) Yield() { c.budget = 0 }

// ReadBursts is Read with a quicker way for messages that arrived together. Once
// visit has taken one, a cursor with no filter may offer those that follow it
// to takeNext instead. Each has the next offset and the same time, and is not
// Large. One that takeNext declines goes to visit.
func (c *Cursor) ReadBursts(visit func(*Message) bool, takeNext func(head, body []byte) bool) (Progress, error) {
	if c.selection.Filter == nil {
		c.takeNext = takeNext
		defer func() { c.takeNext = nil }()
	}
	return c.Read(visit)
}

func (c *Cursor) read(v view, visit func(*Message) bool) (Progress, error) {
	c.position = max(c.position, v.front.Floor)
	progress := CaughtUp
	if c.behind > 0 || c.position < min(v.visible.Next, c.untilOffset) {
		if err := c.walker.begin(c.log, v); err != nil {
			return progress, err
		}
		var err error
		progress, err = c.walk(visit)
		if err != nil {
			return progress, err
		}
	}
	if progress == CaughtUp && c.position >= c.untilOffset {
		progress = Finished
	}
	return progress, nil
}

func (c *Cursor) walk(visit func(*Message) bool) (progress Progress, err error) {
	defer func() {
		c.message = Message{} // it points into Pebble's memory
		err = c.walker.end()
	}()
	c.budget = readBudget
	if c.behind > 0 && !c.walkBack() {
		return Yielded, nil
	}
	return c.walkForward(visit), nil
}

// resolveTimeBound turns a time that has passed into an offset, so that the
// cursor ends even if no later message ever arrives.
func (c *Cursor) resolveTimeBound() {
	store := c.log.store
	if c.untilTime == math.MaxInt64 {
		return
	}
	now := store.clock.Read()
	c.untilArrival = now.Timeline.Stamp(c.untilTime)
	if c.untilOffset != math.MaxInt64 || now.Time.UnixMicro() < c.untilTime {
		return
	}
	// A write that has read the clock already holds this lock.
	store.writing.Lock()
	defer store.writing.Unlock()
	c.untilOffset = c.log.End()
}

func (c *Cursor) walkForward(visit func(*Message) bool) Progress {
	w := &c.walker
	end := min(w.view.visible.Next, c.untilOffset)
	progress := CaughtUp
	step := func(m *Message) bool {
		if m.Offset >= end {
			c.position = end
			return false
		}
		if m.record.Arrival >= c.untilArrival {
			c.position, c.untilOffset = m.Offset, m.Offset
			return false
		}
		if c.selects(m) && !visit(m) {
			c.position, progress = m.Offset, Stopped
			return false
		}
		if c.takeNext != nil {
			c.budget -= int64(w.records.TakeWhile(end, c.takeNext))
		} else if c.needed != nil {
			c.budget -= int64(w.records.SkipUnless(end, c.needed) / skipDiscount)
		}
		c.position = w.records.Position()
		return true
	}
	for c.position < end {
		if c.budget <= 0 {
			return Yielded
		}
		if skipped, ok := c.skipRun(c.position); ok {
			c.position = min(skipped.End, end)
			continue
		}
		if !w.seek(c.position) || c.admitsChunk() && !w.read(c.position, &c.message, step) {
			break
		}
		c.position = min(w.chunk.End, end)
	}
	return progress
}

// skipRun returns the run at the offset, if its summary rules it out.
func (c *Cursor) skipRun(offset int64) (format.Run, bool) {
	if c.probe == nil || offset >= c.admittedRun.First && offset < c.admittedRun.End {
		return format.Run{}, false
	}
	found, admitted := c.walker.probeRun(offset, c.probe)
	if admitted {
		c.admittedRun = found
	} else {
		c.budget -= summaryCost * 8
	}
	return found, !admitted
}

// admitsChunk reports whether the walker's chunk must be read.
func (c *Cursor) admitsChunk() bool {
	w := &c.walker
	c.budget -= summaryCost
	if c.probe == nil || w.atTail || w.chunk.Admits(c.probe) {
		return true
	}
	w.chunksSkipped++
	return false
}

func (c *Cursor) selects(m *Message) bool {
	c.budget -= int64(len(m.record.Encoded)) + recordCost
	if c.selection.Filter == nil {
		return true
	}
	if c.probe != nil {
		c.terms = m.record.AppendTerms(c.terms[:0])
		if !c.probe.AdmitsTerms(c.terms) {
			return false
		}
	}
	return c.selection.Filter.Match(c.selection.Fields(m.Head))
}
