package streamwire

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"runtime"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/snappy"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
)

// Compression is that of a sub-entry. Snappy and LZ4 are in their framed formats.
type Compression uint8

// The compressions.
const (
	None Compression = iota
	Gzip
	Snappy
	LZ4
	Zstd
)

// decompressors hold buffers of up to some megabytes each. They never wait for
// anything, so more of them at once than there are cores would only take memory.
var (
	decompressors     = sync.Pool{New: func() any { return new(decompressor) }}
	decompressorTurns = make(chan struct{}, runtime.GOMAXPROCS(0))
)

type decompressor struct {
	source bytes.Reader
	gzip   gzip.Reader
	snappy *snappy.Reader
	lz4    *lz4.Reader
	zstd   *zstd.Decoder
}

// Unpack returns a sub-entry's messages, for CutMessage, having checked them
// against its count. If it is compressed they are put in the buffer, whose
// length must be UnpackedBytes: the caller checks that against its limit first.
func (e *Entry) Unpack(buffer []byte) ([]byte, error) {
	messages := e.Data
	if e.Compression != None {
		if err := decompress(e.Compression, e.Data, buffer); err != nil {
			return nil, fmt.Errorf("%w: a sub-entry does not decompress to the %d bytes that it gives: %w", ErrSyntax, e.UnpackedBytes, err)
		}
		messages = buffer
	}
	count := 0
	for rest := messages; len(rest) > 0; count++ {
		end := FrameBytes(rest)
		if end > int64(len(rest)) {
			return nil, fmt.Errorf("%w: a message runs past the end of its sub-entry", ErrSyntax)
		}
		rest = rest[end:]
	}
	if count != e.Count {
		return nil, fmt.Errorf("%w: a sub-entry has %d messages, and gives its count as %d", ErrSyntax, count, e.Count)
	}
	return messages, nil
}

// CutMessage splits the first message off what Unpack returned.
func CutMessage(messages []byte) (message, rest []byte) {
	end := FrameBytes(messages)
	return messages[SizeBytes:end:end], messages[end:]
}

var errLonger = errors.New("there is more")

// decompress fills the buffer exactly.
func decompress(compression Compression, data, buffer []byte) error {
	decompressorTurns <- struct{}{}
	defer func() { <-decompressorTurns }()
	d := decompressors.Get().(*decompressor)
	defer decompressors.Put(d)
	if compression == Zstd {
		return d.decodeZstd(data, buffer)
	}
	d.source.Reset(data)
	defer d.source.Reset(nil)
	reader, err := d.open(compression)
	if err != nil {
		return err
	}
	if _, err := io.ReadFull(reader, buffer); err != nil {
		return err
	}
	// Reading on to the end also verifies the checksum. Some clients flush and never write one.
	var extra [1]byte
	count, err := io.ReadFull(reader, extra[:])
	switch {
	case count > 0:
		return errLonger
	case errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF):
		return nil
	}
	return err
}

func (d *decompressor) open(compression Compression) (io.Reader, error) {
	switch compression {
	case Gzip:
		return &d.gzip, d.gzip.Reset(&d.source)
	case Snappy:
		if d.snappy == nil {
			d.snappy = snappy.NewReader(nil)
		}
		d.snappy.Reset(&d.source)
		return d.snappy, nil
	case LZ4:
		if d.lz4 == nil {
			d.lz4 = lz4.NewReader(nil)
		}
		d.lz4.Reset(&d.source)
		return d.lz4, nil
	}
	return nil, fmt.Errorf("compression %d is not gzip, snappy, lz4 or zstd", compression)
}

// decodeZstd uses the buffer as its window, so the window that the data asks for takes no memory.
func (d *decompressor) decodeZstd(data, buffer []byte) (err error) {
	if d.zstd == nil {
		d.zstd, err = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecodeAllCapLimit(true))
		if err != nil {
			return err
		}
	}
	decoded, err := d.zstd.DecodeAll(data, buffer[:0:len(buffer)])
	// The decoder may have moved to memory of its own. Data with no end mark is whole if its size is right.
	if copy(buffer, decoded) == len(buffer) && len(decoded) == len(buffer) && (err == nil || errors.Is(err, io.ErrUnexpectedEOF)) {
		return nil
	}
	return errors.Join(err, fmt.Errorf("it has %d", len(decoded)))
}
