package broker

import (
	"cmp"
	"errors"
	"math"
	"slices"
	"sync/atomic"

	"github.com/runnel/runnel/amqp/internal/argument"
	"github.com/runnel/runnel/amqp/internal/refusal"
	"github.com/runnel/runnel/stream"
)

// resumingConsumer is a plain consumer with x-stream-cursor. It starts after
// the stored cursor, and moves that as its deliveries are settled.
type resumingConsumer struct {
	*cursorConsumer
	wanted   argument.Cursor
	bookmark *stream.Bookmark
	// seeking is set while x-stream-last is still looking for the place of a new cursor.
	seeking bool
	// placed is nil until the cursor has been written, and durable is set once that is on disk.
	placed  atomic.Pointer[placement]
	durable bool

	progress  readProgress
	cancelled bool
	// send is the owner's, during Deliver. The method value track is kept so that passing it does not allocate.
	send, track func(*Delivery) bool
}

type placement struct {
	ticket stream.Ticket
	err    error
}

func (q *Queue) resume(options *ConsumerOptions, reading argument.Reading) (Consumer, error) {
	bookmark, err := q.logs[0].OpenBookmark(reading.Cursor.Name)
	if err != nil {
		return nil, err
	}
	r := &resumingConsumer{wanted: *reading.Cursor, bookmark: bookmark, progress: newReadProgress()}
	r.track = r.trackDelivery
	mark := bookmark.Update(r.withTTL)
	if mark.Exists {
		// A stored offset may be any number, and a start past the end is the end.
		after := min(mark.Offset, math.MaxInt64-1) + 1
		reading.Start, reading.Last = argument.Position{Anchor: argument.AtOffset, Offset: after}, 0
	}
	r.cursorConsumer, err = q.consumeByCursor(options, reading)
	if err != nil {
		bookmark.Close()
		return nil, err
	}
	if reading.Last > 0 {
		err = r.seek()
	}
	if err == nil && !r.seeking {
		err = r.place(r.cursor.Position())
	}
	if err != nil {
		r.Cancel()
		return nil, err
	}
	return r, nil
}

func (r *resumingConsumer) withTTL(mark stream.Mark) stream.Mark {
	if mark.Exists && r.wanted.TTL > 0 {
		mark.TTL = r.wanted.TTL
	}
	return mark
}

// seek does one share of the search for the first message to deliver.
func (r *resumingConsumer) seek() error {
	progress, err := r.cursor.Read(func(*stream.Message) bool { return false })
	r.seeking = progress == stream.Yielded
	return err
}

// place makes the cursor, unless it exists, so that it resumes at the offset. It does not wait for the disk.
func (r *resumingConsumer) place(start int64) (err error) {
	var ticket stream.Ticket
	defer func() { r.placed.Store(&placement{ticket, err}) }()
	bookmark, err := r.options.Session.putCursor(r.queue, r.wanted.Name, func(mark stream.Mark) stream.Mark {
		if mark.Exists {
			return mark
		}
		return stream.Mark{Exists: true, Offset: max(start, 0) - 1, TTL: cmp.Or(r.wanted.TTL, defaultCursorTTL)}
	})
	if err != nil {
		return err
	}
	defer bookmark.Close()
	ticket, err = bookmark.Save()
	return err
}

func (r *resumingConsumer) Deliver(send func(*Delivery) bool) (stream.Progress, error) {
	if !r.durable {
		progress, err := r.awaitCursor()
		if errors.Is(err, stream.ErrDeleted) || refusal.KindOf(err) == refusal.NotFound {
			return stream.Finished, nil
		}
		if !r.durable {
			return progress, r.queue.explain(err)
		}
	}
	r.send = send
	return r.cursorConsumer.Deliver(r.track)
}

// awaitCursor takes the next step towards a cursor that is on disk. Until
// then nothing is delivered: after a crash the client would start anew, and
// never see what came in between.
func (r *resumingConsumer) awaitCursor() (stream.Progress, error) {
	b := r.queue.vhost.broker
	if r.seeking {
		if err := r.seek(); err != nil || r.seeking {
			return stream.Yielded, err
		}
		start := r.cursor.Position()
		b.spawn(func() { // The caller holds its connection's lock, and so may not commit.
			_ = r.place(start) // Deliver finds the error.
			r.options.Wake()
		})
	}
	switch placed := r.placed.Load(); {
	case placed == nil:
	case placed.err != nil:
		return stream.CaughtUp, placed.err
	case b.store.Synced(placed.ticket):
		r.durable = true
	default:
		b.store.OnSynced(placed.ticket, r.options.Wake)
	}
	return stream.CaughtUp, nil
}

func (r *resumingConsumer) trackDelivery(d *Delivery) bool {
	d.Receipt = Receipt{offset: d.Offset}
	if !r.send(d) {
		return false
	}
	r.progress.deliver(d.Offset)
	return true
}

func (r *resumingConsumer) Settle(first Receipt, count int64, outcome Outcome) {
	r.cursorConsumer.Settle(first, count, outcome)
	before := r.progress.read()
	r.progress.settle(first.offset, count, outcome != Released && outcome != Crashed)
	if read := r.progress.read(); read > before && r.bookmark != nil {
		r.bookmark.Update(func(mark stream.Mark) stream.Mark {
			if mark.Exists {
				mark.Offset = max(mark.Offset, read)
			}
			return mark
		})
	}
	r.closeIfDone()
}

func (r *resumingConsumer) Cancel() {
	r.cursorConsumer.Cancel()
	r.cancelled = true
	r.closeIfDone()
}

// closeIfDone keeps the bookmark for as long as an ack may come.
func (r *resumingConsumer) closeIfDone() {
	if r.cancelled && len(r.progress.unsettled) == 0 && r.bookmark != nil {
		r.bookmark.Close()
		r.bookmark = nil
	}
}

// readProgress finds the last delivery up to which all have been answered. Its
// memory is bounded by the prefetch, in whatever order the answers come.
type readProgress struct {
	// unsettled is in order of offset.
	unsettled []deliverySpan
	// last is the latest delivery, and ceiling the one before the first that was given back unanswered.
	last, ceiling int64
}

// deliverySpan is deliveries with consecutive offsets, from first up to end.
type deliverySpan struct {
	first, end int64
	// previous is the offset of the delivery before first, or -1.
	previous int64
}

func newReadProgress() readProgress { return readProgress{last: -1, ceiling: math.MaxInt64} }

func (p *readProgress) deliver(offset int64) {
	if count := len(p.unsettled); count > 0 && p.unsettled[count-1].end == offset {
		p.unsettled[count-1].end++
	} else {
		p.unsettled = append(p.unsettled, deliverySpan{offset, offset + 1, p.last})
	}
	p.last = offset
}

// settle ends unsettled deliveries with consecutive offsets, which are therefore in one span.
func (p *readProgress) settle(first, count int64, answered bool) {
	index, exact := slices.BinarySearchFunc(p.unsettled, first, func(s deliverySpan, offset int64) int { return cmp.Compare(s.first, offset) })
	if !exact {
		index--
	}
	span := &p.unsettled[index]
	rest := deliverySpan{first + count, span.end, first + count - 1}
	if !answered && exact {
		p.ceiling = min(p.ceiling, span.previous)
	} else if !answered {
		p.ceiling = min(p.ceiling, first-1)
	}
	switch {
	case !exact && rest.first < rest.end:
		span.end = first
		p.unsettled = slices.Insert(p.unsettled, index+1, rest)
	case !exact:
		span.end = first
	case rest.first < rest.end:
		*span = rest
	case index == 0 && len(p.unsettled) > 1: // Acks in order then move nothing.
		p.unsettled = p.unsettled[1:]
	default:
		p.unsettled = slices.Delete(p.unsettled, index, index+1)
	}
}

// read returns -1 if the first delivery has not been answered.
func (p *readProgress) read() int64 {
	if len(p.unsettled) > 0 {
		return min(p.ceiling, p.unsettled[0].previous)
	}
	return min(p.ceiling, p.last)
}
