package journal

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"io/fs"
	"math"
	"slices"
)

const (
	// sectorBytes is the least that a disk writes, whole or not at all.
	sectorBytes = 512
	// readBytes is the buffer for reading a segment through.
	readBytes = 256 << 10
)

// Open reads the log through, and changes nothing. Resume must follow before
// any write.
//
// Only the last segment may end in a torn write, and only after the mark. Files
// are never reused, so a torn record is cut short or has a sector of zeros. All
// else is damage: the error then wraps format.ErrDamaged, and the journal that
// comes with it holds what was readable before that.
func Open(options Options) (*Journal, error) {
	j := &Journal{options: options}
	numbers, err := j.listSegments()
	if err != nil {
		return j, err
	}
	synced, markErr := j.readMark()
	for i, number := range numbers {
		if i > 0 && number != numbers[i-1]+1 {
			return j, damaged("has lost %s", segmentName(numbers[i-1]+1))
		}
		// A segment is followed only once it is synced, so the next one tells its length.
		length, ended := int64(math.MaxInt64), false
		if i+1 < len(numbers) && numbers[i+1] == number+1 {
			length, ended = j.lengthBefore(number + 1)
		}
		if err := j.readSegment(number, length); err != nil {
			return j, err
		}
		reached := j.writer.number == number
		if ended && (!reached || j.writer.end != length) || !reached && i+1 < len(numbers) {
			return j, damaged("is cut short in %s", segmentName(number))
		}
	}
	if end := (place{j.writer.number, j.writer.end}); markErr == nil && end.before(synced) {
		return j, damaged("was synced up to byte %d of %s, but ends at byte %d of %s",
			synced.offset, segmentName(synced.segment), end.offset, segmentName(end.segment))
	}
	return j, markErr
}

func (j *Journal) listSegments() (numbers []uint64, _ error) {
	names, err := j.options.FS.List(j.options.Folder)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, damaged("is missing")
	}
	for _, name := range names {
		if number, ok := parseSegmentName(name); ok {
			numbers = append(numbers, number)
		}
	}
	slices.Sort(numbers)
	return numbers, err
}

// lengthBefore returns the length that a segment gives for the one before it.
// If its start is unreadable, that is judged when its turn comes.
func (j *Journal) lengthBefore(number uint64) (length int64, found bool) {
	file, err := j.options.FS.Open(j.path(segmentName(number)))
	if err != nil {
		return math.MaxInt64, false
	}
	reader := segmentReader{from: file}
	h, data, err := reader.next()
	if errors.Join(err, file.Close()) != nil || h.kind != kindStart || len(data) != startDataBytes {
		return math.MaxInt64, false
	}
	return int64(binary.LittleEndian.Uint64(data)), true
}

// readSegment indexes a segment's records up to a length, or to a torn write.
func (j *Journal) readSegment(number uint64, length int64) (err error) {
	name := segmentName(number)
	file, err := j.options.FS.Open(j.path(name))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	for reader := (segmentReader{from: bufio.NewReaderSize(file, readBytes)}); reader.offset < length; {
		offset := reader.offset
		h, _, err := reader.next()
		if errors.Is(err, errTorn) {
			return nil
		} else if err == nil {
			err = j.index(h, number, offset)
		}
		if err != nil {
			return damaged("cannot be read at byte %d of %s: %w", offset, name, err)
		}
		j.writer.end = reader.offset
	}
	return nil
}

// index takes in a record that was read.
func (j *Journal) index(h header, number uint64, offset int64) error {
	w := &j.writer
	switch {
	case offset == 0 && h.kind == kindStart:
		w.segment = segment{number: number, address: w.address + w.end}
		j.segments = append(j.segments, w.segment)
		j.follow(h.position)
	case offset > 0 && h.kind == kindState && h.position == j.last():
	case offset > 0 && (h.kind == kindEntry || h.kind == kindMembership) && h.position.Index == j.last().Index+1:
		j.slots = append(j.slots, slot{term: h.position.Term, address: w.address + offset, length: h.length, kind: h.kind})
	default:
		return errors.New("the record is out of place")
	}
	j.state = h.state
	return nil
}

var (
	errTorn     = errors.New("the write was torn")
	errChecksum = errors.New("the record fails its checksum")
)

type segmentReader struct {
	from   io.Reader
	offset int64
	buffer []byte
}

// next reads a record. Its data is valid until the next call.
func (r *segmentReader) next() (header, []byte, error) {
	raw, err := r.take(headerBytes)
	if err != nil {
		return header{}, nil, err
	}
	h, sound := decodeHeader(raw)
	if !sound {
		return h, nil, r.judge(raw)
	}
	data, err := r.take(int(h.length))
	if err == nil && checksum(data) != h.dataSum {
		err = r.judge(data)
	}
	return h, data, err
}

func (r *segmentReader) take(count int) ([]byte, error) {
	r.buffer = slices.Grow(r.buffer[:0], count)[:count]
	_, err := io.ReadFull(r.from, r.buffer)
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return nil, errTorn
	}
	r.offset += int64(count)
	return r.buffer, err
}

// judge tells why the bytes that were just taken fail their checksum.
func (r *segmentReader) judge(taken []byte) error {
	for offset := r.offset - int64(len(taken)); len(taken) > 0; {
		count := min(len(taken), int(sectorBytes-offset%sectorBytes))
		if slices.Max(taken[:count]) == 0 {
			return errTorn
		}
		taken, offset = taken[count:], offset+int64(count)
	}
	return errChecksum
}
