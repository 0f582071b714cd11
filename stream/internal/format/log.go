package format

// Tally totals all that has been appended to a log.
type Tally struct {
	Next   int64 // the next offset, and so the number of messages
	Bytes  int64
	Newest int64 // the last arrival time, in microseconds
}

// Head is the end of a log that appends change.
type Head struct {
	Tally
	// Sealed is the offset below which messages are in chunks. The rest, of
	// TailBytes, are in one key for each burst.
	Sealed    int64
	TailBytes int64
	Producers int64
}

// TailKeys covers the bursts of a log's tail. It starts at the sealed offset,
// to stay clear of the deleted bursts below it.
func (h *Head) TailKeys(log uint64) KeyRange {
	return KeyRange{KindTail.Key(log, uint64(h.Sealed)), KindTail.Key(log, uint64(h.Next))}
}

// LogOptions are what a log was created with. They have the fields of
// stream.LogOptions, which describes them, so that each converts to the other.
type LogOptions struct {
	Async, Transient, Consumed bool
	MinFilterBytes             int
}

// HeadRecord is the value of a log's head key:
//
//	flags (async, transient, consumed, deleted), least filter bytes,
//	next, bytes, newest, sealed, tail bytes, producers.
type HeadRecord struct {
	Head
	Options LogOptions
	// Deleted is set while the rest of a deleted log awaits removal.
	Deleted bool
}

// Append encodes the record.
func (r *HeadRecord) Append(out []byte) []byte {
	o := r.Options
	return appendNumbers(out, flagBits(o.Async, o.Transient, o.Consumed, r.Deleted), int64(o.MinFilterBytes),
		r.Next, r.Bytes, r.Newest, r.Sealed, r.TailBytes, r.Producers)
}

// Decode reads the record.
func (r *HeadRecord) Decode(value []byte) error {
	d, o := decoder{data: value}, &r.Options
	d.flags(&o.Async, &o.Transient, &o.Consumed, &r.Deleted)
	o.MinFilterBytes = int(d.number())
	d.numbers(&r.Next, &r.Bytes, &r.Newest, &r.Sealed, &r.TailBytes, &r.Producers)
	return d.err()
}

// Front is the end of a log that removal changes.
type Front struct {
	// Floor is the lowest offset that may be read. It moves at once; storage follows.
	Floor int64
	// Messages and Bytes total what has been removed, holes included.
	Messages, Bytes int64
	// Oldest is the arrival time at Floor, or any earlier time.
	Oldest int64
	// Pruned is the offset below which no chunk is stored.
	Pruned int64
	// RunsEnd is the offset below which runs of chunks are summarised.
	RunsEnd int64
}

// FrontRecord is the value of a log's front key:
//
//	floor, messages, bytes, oldest, pruned, runs' end,
//	then for each lost range: first, end.
type FrontRecord struct {
	Front
	// Lost are the offsets that a repair could not recover, in order.
	Lost []Range
}

// Append encodes the record.
func (r *FrontRecord) Append(out []byte) []byte {
	out = appendNumbers(out, r.Floor, r.Messages, r.Bytes, r.Oldest, r.Pruned, r.RunsEnd)
	for _, lost := range r.Lost {
		out = appendNumbers(out, lost.First, lost.End)
	}
	return out
}

// Decode reads the record.
func (r *FrontRecord) Decode(value []byte) error {
	d := decoder{data: value}
	d.numbers(&r.Floor, &r.Messages, &r.Bytes, &r.Oldest, &r.Pruned, &r.RunsEnd)
	r.Lost = nil
	for len(d.data) > 0 {
		r.Lost = append(r.Lost, Range{First: d.number(), End: d.number()})
	}
	return d.err()
}

// Range is the offsets from First up to, but not including, End.
type Range struct{ First, End int64 }

// Compare places the range against an offset, giving 0 if it holds it.
func (r Range) Compare(offset int64) int {
	switch {
	case r.End <= offset:
		return -1
	case r.First > offset:
		return 1
	}
	return 0
}
