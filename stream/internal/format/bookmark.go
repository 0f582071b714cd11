package format

// BookmarkKey is the key of a named reader's place in a log.
func BookmarkKey(log uint64, name string) []byte { return append(KindBookmark.Key(log), name...) }

// NameIn returns the name that ends the key of a bookmark or a producer.
func NameIn(key []byte) []byte { return key[1+8:] }

// Bookmark is a named reader's place in a log. Its times are in microseconds.
//
//	in use | offset + 1 | time to live | last used
type Bookmark struct {
	// InUse says that the bookmark was open when this was written, so it may have been used since.
	InUse bool
	// Offset is the last one read, or -1.
	Offset int64
	// TTL is 0 for a bookmark that never expires.
	TTL, Used int64
}

// Append appends the encoding.
func (b *Bookmark) Append(out []byte) []byte {
	return appendNumbers(out, flagBits(b.InUse), b.Offset+1, b.TTL, b.Used)
}

// Decode reads what Append wrote.
func (b *Bookmark) Decode(value []byte) error {
	d := decoder{data: value}
	d.flags(&b.InUse)
	d.numbers(&b.Offset, &b.TTL, &b.Used)
	b.Offset--
	return d.err()
}
