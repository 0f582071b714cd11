package wire

import (
	"errors"
	"fmt"
)

// ErrSyntax is wrapped by every error about a frame's contents.
var ErrSyntax = errors.New("malformed arguments")

var errTruncated = fmt.Errorf("%w: a value runs past the end of its frame or table", ErrSyntax)

// decoder consumes data from the front. It remembers its first error and
// returns zero values from then on, so callers check once, at the end.
type decoder struct {
	data []byte
	err  error
}

func (d *decoder) fail(err error) {
	if d.err == nil {
		d.err = err
	}
	d.data = nil
}

func (d *decoder) take(count int) []byte {
	if uint(count) > uint(len(d.data)) {
		d.fail(errTruncated)
		return nil
	}
	taken := d.data[:count:count]
	d.data = d.data[count:]
	return taken
}

func (d *decoder) uint8() uint8 {
	if taken := d.take(1); len(taken) == 1 {
		return taken[0]
	}
	return 0
}

func (d *decoder) uint16() uint16 {
	if taken := d.take(2); len(taken) == 2 {
		return bigEndian.Uint16(taken)
	}
	return 0
}

func (d *decoder) uint32() uint32 {
	if taken := d.take(4); len(taken) == 4 {
		return bigEndian.Uint32(taken)
	}
	return 0
}

func (d *decoder) uint64() uint64 {
	if taken := d.take(8); len(taken) == 8 {
		return bigEndian.Uint64(taken)
	}
	return 0
}

func (d *decoder) short() []byte { return d.take(int(d.uint8())) }
func (d *decoder) long() []byte  { return d.take(int(d.uint32())) }

// MaxShort is the most bytes in a short string: a name, a routing key, a close text.
const MaxShort = 255

// appendShort appends a short string, cutting what does not fit.
func appendShort[Text string | []byte](out []byte, text Text) []byte {
	text = text[:min(len(text), MaxShort)]
	return append(append(out, byte(len(text))), text...)
}

func appendLong[Text string | []byte](out []byte, text Text) []byte {
	return append(bigEndian.AppendUint32(out, uint32(len(text))), text...)
}
