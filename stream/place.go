package stream

import (
	"errors"
	"fmt"
	"time"

	"github.com/runnel/runnel/stream/internal/format"
)

// maxPlacedOffset leaves room above it for more messages than a log will ever get.
const maxPlacedOffset = 1 << 62

// ErrBadOffset is the refusal of an offset that AppendAt cannot store a message at.
var ErrBadOffset = errors.New("no message can be stored at that offset")

// placement is where and when a copied message belongs.
type placement struct {
	// given is false for a message that takes the next offset.
	given  bool
	offset int64
	// at is the zero time for a message that arrives now.
	at time.Time
}

// AppendAt is Append for a message that is copied from another log. It stores it
// at the offset, and any that it skips become holes. The arrival time is at,
// clamped between the previous message's and now; the zero time means now. The
// entry's Producer is ignored, its ID never drops it, and the log may not be a consumed one.
//
// An offset at or below the highest that AppendAt has stored is dropped, so that
// a copy can be repeated. Any other below the log's end belongs to Append, and is
// refused with ErrBadOffset: here if that is known already, or else by Commit,
// which then stores nothing of the batch.
func (b *Batch) AppendAt(log *Log, entry *Entry, offset int64, at time.Time) error {
	head := log.latest().head
	if _, err := admitOffset(&head, offset); err != nil {
		return err
	}
	p := b.pendingFor(log)
	p.hasPlacements = true
	start := b.addRecord(p, entry)
	b.addSpecial(p, entry, specialRecord{start: start, placement: placement{given: true, offset: offset, at: at}})
	return nil
}

// admitOffset reports whether a message for the offset is new to the log.
func admitOffset(h *format.Head, offset int64) (fresh bool, err error) {
	switch {
	case offset < 0 || offset > maxPlacedOffset:
		return false, fmt.Errorf("%w: %d is not from 0 to %d", ErrBadOffset, offset, int64(maxPlacedOffset))
	case offset >= h.Placed && offset < h.Next:
		return false, fmt.Errorf("%w: an ordinary message has taken %d, and the stream ends at %d", ErrBadOffset, offset, h.Next)
	}
	return offset >= h.Next, nil
}

// placer stores pending records of which some have their own offsets and times.
// They make many bursts, which it cuts into chunks as it goes.
type placer struct {
	write     *write
	change    logChange
	now       int64
	sequences sequenceUpdate
	// added are the bursts that follow the tail, and are not stored yet.
	added        format.ChunkWriter
	hasLargeBody bool
}

func (w *write) appendPlaced(p *pendingAppend, now int64) error {
	pl := &placer{write: w, change: p.log.latest(), now: now}
	pl.sequences = sequenceUpdate{write: w, log: p.log, head: &pl.change.head}
	pl.change.keys = p.keys()
	specials, ordinary := p.special, new(specialRecord)
	for rest := p.records; len(rest) > 0; {
		special := ordinary
		if len(specials) > 0 && specials[0].start == len(p.records)-len(rest) {
			special, specials = &specials[0], specials[1:]
		}
		var record []byte
		record, rest, _ = format.CutRecords(rest, 0)
		if err := pl.add(record, special); err != nil {
			return err
		}
	}
	pl.sequences.save()
	return pl.finish()
}

func (pl *placer) add(record []byte, special *specialRecord) error {
	h := &pl.change.head
	offset, arrival := h.Next, pl.now
	fresh, err := pl.sequences.advance(special.producer, special.sequence)
	place := &special.placement
	if place.given {
		special.id.keepDuplicate = true
		fresh, err = admitOffset(h, place.offset)
		offset = place.offset
		if !place.at.IsZero() {
			arrival = min(pl.write.now().Timeline.Stamp(microseconds(place.at)), pl.now)
		}
	}
	if fresh {
		fresh, err = pl.write.admitID(pl.change.log, &special.id, pl.now)
	}
	if !fresh {
		return err
	}
	if place.given {
		h.Placed = offset + 1
	}
	if special.largeBody != nil {
		pl.hasLargeBody = true
		format.SetBodyAddress(record, pl.write.putLargeBody(special.largeBody))
	}
	encoded, size := format.OpenRecord(record)
	if h.Next == 0 {
		h.Began = max(arrival, h.Newest)
	}
	h.Tally = format.Tally{Next: offset + 1, Bytes: h.Bytes + size, Newest: max(arrival, h.Newest), Skipped: h.Skipped + offset - h.Next}
	pl.added.Add(offset, h.Newest, encoded)
	if pl.unsealedBytes() >= pl.write.store.options.ChunkBytes {
		return pl.seal()
	}
	return nil
}

func (pl *placer) unsealedBytes() int { return int(pl.change.head.TailBytes) + pl.added.Len() }

func (pl *placer) seal() error {
	pl.hasLargeBody = false
	return pl.write.sealTail(&pl.change, pl.change.head.Next, pl.added.Take())
}

func (pl *placer) finish() error {
	w := pl.write
	if pl.added.Len() > 0 && (pl.hasLargeBody || pl.unsealedBytes() >= w.store.options.ChunkBytes/2) {
		if err := pl.seal(); err != nil {
			return err
		}
	}
	for b, encoded := range format.Bursts(pl.added.Take()) {
		w.extendTail(&pl.change, b, encoded[len(encoded)-int(b.Length):])
	}
	w.changeLog(pl.change)
	return nil
}
