package format

// Tally totals all that has been appended to a log.
type Tally struct {
	Next   int64 // the next offset
	Bytes  int64
	Newest int64 // the last arrival time, in microseconds
	// Skipped counts the offsets below Next that were never given to a message.
	Skipped int64
}

// Messages is how many were ever appended, whether or not they are retained.
func (t Tally) Messages() int64 { return t.Next - t.Skipped }

// Head is the end of a log that appends change.
type Head struct {
	Tally
	// Sealed is the offset below which messages are in chunks. The rest, of
	// TailBytes, are in one key for each burst.
	Sealed    int64
	TailBytes int64
	Producers int64
	// Placed follows the highest offset that a message has asked for, or is 0.
	Placed int64
	// Began is a time before which no message arrived, or 0. With it, a log need not be read to know that nothing has expired.
	Began int64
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
//	next, bytes, newest, sealed, tail bytes, producers,
//	placed, skipped, unless they and began are 0,
//	began, unless it is 0.
type HeadRecord struct {
	Head
	Options LogOptions
	// Deleted is set while the rest of a deleted log awaits removal.
	Deleted bool
}

// Append encodes the record.
func (r *HeadRecord) Append(out []byte) []byte {
	o := r.Options
	out = appendNumbers(out, flagBits(o.Async, o.Transient, o.Consumed, r.Deleted), int64(o.MinFilterBytes),
		r.Next, r.Bytes, r.Newest, r.Sealed, r.TailBytes, r.Producers)
	if r.Placed > 0 || r.Began > 0 {
		out = appendNumbers(out, r.Placed, r.Skipped)
	}
	if r.Began > 0 {
		out = appendNumbers(out, r.Began)
	}
	return out
}

// Decode reads the record.
func (r *HeadRecord) Decode(value []byte) error {
	d, o := decoder{data: value}, &r.Options
	d.flags(&o.Async, &o.Transient, &o.Consumed, &r.Deleted)
	o.MinFilterBytes = int(d.number())
	d.numbers(&r.Next, &r.Bytes, &r.Newest, &r.Sealed, &r.TailBytes, &r.Producers)
	if len(d.data) > 0 {
		d.numbers(&r.Placed, &r.Skipped)
	}
	if len(d.data) > 0 {
		r.Began = d.number()
	}
	return d.err()
}

// Front is the end of a log that removal changes.
type Front struct {
	// Floor is the lowest offset that may be read. It moves at once; storage follows.
	Floor int64
	// Messages and Bytes total what has been removed or lost, above the floor too.
	Messages, Bytes int64
	// Oldest is the arrival time at Floor, or any earlier time.
	Oldest int64
	// Pruned is the offset below which no chunk is stored.
	Pruned int64
	// RunsEnd is the offset below which runs of chunks are summarised.
	RunsEnd int64
	// Holes covers every offset that was removed above the floor, or lost in a repair.
	Holes Range
}

// Append encodes the value of a log's front key:
//
//	floor, messages, bytes, oldest, pruned, runs' end,
//	then for each range that has holes: first, end.
//
// It writes at most one range. Format 1 lists one for each hole.
func (f *Front) Append(out []byte) []byte {
	out = appendNumbers(out, f.Floor, f.Messages, f.Bytes, f.Oldest, f.Pruned, f.RunsEnd)
	if f.Holes.Len() > 0 {
		out = appendNumbers(out, f.Holes.First, f.Holes.End)
	}
	return out
}

// Decode reads a front.
func (f *Front) Decode(value []byte) error {
	d := decoder{data: value}
	d.numbers(&f.Floor, &f.Messages, &f.Bytes, &f.Oldest, &f.Pruned, &f.RunsEnd)
	f.Holes = Range{}
	for len(d.data) > 0 {
		f.Holes = f.Holes.Cover(Range{First: d.number(), End: d.number()})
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

// Len is the number of offsets in the range. One that ends before it starts has none.
func (r Range) Len() int64 {
	if r.End <= r.First {
		return 0
	}
	return r.End - r.First
}

// Intersect returns the offsets that are in both ranges.
func (r Range) Intersect(other Range) Range {
	return Range{max(r.First, other.First), min(r.End, other.End)}
}

// Cover returns the least range that holds both.
func (r Range) Cover(other Range) Range {
	if r.Len() == 0 {
		return other
	}
	return Range{min(r.First, other.First), max(r.End, other.End)}
}
