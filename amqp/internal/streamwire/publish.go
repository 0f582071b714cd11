package streamwire

import "fmt"

// A publish frame's payload is a publisher's ID, a count of 4 bytes, and entries:
//
//	+---------------+----------------------------+----------------------+
//	| publishing ID | filter value, in version 2 | message or sub-entry |
//	|       8       |          string            |                      |
//	+---------------+----------------------------+----------------------+
//
// A message is a size of 4 bytes, below 2^31, and then its bytes. A sub-entry is several:
//
//	+-------------------------------+-------+---------------+------+------------------------+
//	| 1, compression (3 bits), 0000 | count | unpacked size | size | messages, compressed   |
//	|              1                |   2   |       4       |  4   |                        |
//	+-------------------------------+-------+---------------+------+------------------------+
const (
	publishHeadBytes  = 5
	idBytes           = 8
	subEntryBit       = 0x80
	subEntryHeadBytes = 11
)

// Entry is a message or a sub-entry. It shares its frame's bytes.
type Entry struct {
	// ID and FilterValue are only in a publish frame. An empty filter value is none.
	ID          uint64
	FilterValue []byte
	// Data is the message, or a sub-entry's messages.
	Data []byte

	SubEntry bool
	// These describe a sub-entry.
	Compression   Compression
	Count         int
	UnpackedBytes int64
}

// cut reads a message or a sub-entry from the front of the data.
func (e *Entry) cut(data []byte) (rest []byte, ok bool) {
	e.SubEntry = len(data) > 0 && data[0]&subEntryBit != 0
	if e.SubEntry {
		if len(data) < subEntryHeadBytes {
			return nil, false
		}
		e.Compression, e.Count, e.UnpackedBytes = Compression(data[0]>>4&7), int(bigEndian.Uint16(data[1:])), int64(bigEndian.Uint32(data[3:]))
		data = data[subEntryHeadBytes-SizeBytes:]
	}
	end := FrameBytes(data)
	if end > int64(len(data)) {
		return nil, false
	}
	e.Data = data[SizeBytes:end:end]
	return data[end:], true
}

// Publish steps through a publish frame without allocating.
type Publish struct {
	Publisher ID
	filtered  bool
	rest      []byte
}

// ParsePublish checks the whole of a frame, so that none of a malformed one is
// stored. Like RabbitMQ, it goes by the frame's size and not by its count.
func ParsePublish(frame Frame) (Publish, error) {
	if len(frame.Payload) < publishHeadBytes {
		return Publish{}, errTruncated
	}
	p := Publish{Publisher: ID(frame.Payload[0]), filtered: frame.Version == 2, rest: frame.Payload[publishHeadBytes:]}
	var entry Entry
	for check := p; len(check.rest) > 0; {
		if !check.Next(&entry) {
			return Publish{}, fmt.Errorf("%w: an entry of a publish runs past the end", ErrSyntax)
		}
	}
	return p, nil
}

// Next reads the next entry, if there is one.
func (p *Publish) Next(e *Entry) (ok bool) {
	data := p.rest
	if len(data) < idBytes+2 {
		return false
	}
	e.ID, e.FilterValue, data = bigEndian.Uint64(data), nil, data[idBytes:]
	if p.filtered {
		length := int(bigEndian.Uint16(data))
		if length == nullLength {
			length = 0
		}
		if length > len(data)-2 {
			return false
		}
		e.FilterValue, data = data[2:2+length], data[2+length:]
	}
	p.rest, ok = e.cut(data)
	return ok
}

// List builds a frame that is a publisher's ID and a list: a publish, a confirm or a publish error.
type List struct {
	start   int
	version uint16
	// Count is how many elements it has so far.
	Count int
}

// Start appends the frame's head.
func (l *List) Start(out []byte, key Key, version uint16, publisher ID) []byte {
	*l = List{start: len(out), version: version}
	return append(startFrame(out, key, version), byte(publisher), 0, 0, 0, 0)
}

// AppendConfirm adds to a confirm.
func (l *List) AppendConfirm(out []byte, id uint64) []byte {
	l.Count++
	return bigEndian.AppendUint64(out, id)
}

// AppendError adds to a publish error.
func (l *List) AppendError(out []byte, id uint64, code Code) []byte {
	return bigEndian.AppendUint16(l.AppendConfirm(out, id), uint16(code))
}

// AppendEntry adds to a publish.
func (l *List) AppendEntry(out []byte, e *Entry) []byte {
	out = l.AppendConfirm(out, e.ID)
	if l.version == 2 {
		out = append(bigEndian.AppendUint16(out, uint16(len(e.FilterValue))), e.FilterValue...)
	}
	if e.SubEntry {
		out = bigEndian.AppendUint16(append(out, subEntryBit|byte(e.Compression)<<4), uint16(e.Count))
		out = bigEndian.AppendUint32(out, uint32(e.UnpackedBytes))
	}
	return append(AppendMessageSize(out, len(e.Data)), e.Data...)
}

// Finish ends the frame, or takes it back if it is empty.
func (l *List) Finish(out []byte) []byte {
	if l.Count == 0 {
		return out[:l.start]
	}
	bigEndian.PutUint32(out[l.start+headBytes+1:], uint32(l.Count))
	return finishFrame(out, l.start)
}

// ParseOutcomes shows each publishing ID of a confirm or a publish error, with its code.
func ParseOutcomes(frame Frame, visit func(publisher ID, id uint64, code Code)) error {
	size := idBytes
	if frame.Key == KeyPublishError {
		size += 2
	}
	if len(frame.Payload) < publishHeadBytes || (len(frame.Payload)-publishHeadBytes)%size != 0 {
		return errTruncated
	}
	for rest := frame.Payload[publishHeadBytes:]; len(rest) > 0; rest = rest[size:] {
		code := OK
		if frame.Key == KeyPublishError {
			code = Code(bigEndian.Uint16(rest[idBytes:]))
		}
		visit(ID(frame.Payload[0]), bigEndian.Uint64(rest), code)
	}
	return nil
}

// PeekList returns the publisher and the count of the frame at the front, which a List built.
func PeekList(frames []byte) (publisher ID, count int64) {
	return ID(frames[headBytes]), int64(bigEndian.Uint32(frames[headBytes+1:]))
}
