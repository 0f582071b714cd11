package format

import (
	"encoding/binary"
	"fmt"
	"math"
)

var errMalformed = fmt.Errorf("%w: a stored value is malformed", ErrDamaged)

// appendNumbers appends each number as an unsigned varint.
func appendNumbers(out []byte, numbers ...int64) []byte {
	for _, number := range numbers {
		out = binary.AppendUvarint(out, uint64(number))
	}
	return out
}

// appendBytes appends data after its length.
func appendBytes[Data string | []byte](out []byte, data Data) []byte {
	return append(binary.AppendUvarint(out, uint64(len(data))), data...)
}

// flagBits packs flags into a number, the first in the lowest bit.
func flagBits(flags ...bool) (bits int64) {
	for index, flag := range flags {
		if flag {
			bits |= 1 << index
		}
	}
	return bits
}

// decoder consumes a stored value from the front. It remembers a failure and
// returns zeros from then on, so callers check once.
type decoder struct {
	data   []byte
	failed bool
}

func (d *decoder) number() int64 {
	if len(d.data) > 0 && d.data[0] < 0x80 {
		number := d.data[0]
		d.data = d.data[1:]
		return int64(number)
	}
	if len(d.data) > 1 && d.data[1] < 0x80 { // the length of most records
		number := int64(d.data[0]&0x7F) | int64(d.data[1])<<7
		d.data = d.data[2:]
		return number
	}
	number, size := binary.Uvarint(d.data)
	if size <= 0 {
		d.data, d.failed = nil, true
		return 0
	}
	d.data = d.data[size:]
	return int64(number)
}

func (d *decoder) numbers(targets ...*int64) {
	for _, target := range targets {
		*target = d.number()
	}
}

func (d *decoder) flags(targets ...*bool) {
	bits := d.number()
	for index, target := range targets {
		*target = bits>>index&1 != 0
	}
}

func (d *decoder) take(count int64) []byte {
	if uint64(count) > uint64(len(d.data)) {
		d.data, d.failed = nil, true
		return nil
	}
	taken := d.data[:count:count]
	d.data = d.data[count:]
	return taken
}

func (d *decoder) bytes() []byte { return d.take(d.number()) }

func (d *decoder) err() error {
	if d.failed {
		return errMalformed
	}
	return nil
}

// cutNumber splits a varint off the front, and is small enough to be inlined.
// For a malformed one it returns a number that no length can be.
func cutNumber(data []byte) (number uint64, rest []byte) {
	for index, digit := range data {
		number |= uint64(digit&0x7F) << (7 * index)
		if digit < 0x80 {
			return number, data[index+1:]
		}
	}
	return math.MaxUint64, nil
}

func varintBytes(number int64) int {
	size := 1
	for rest := uint64(number); rest >= 0x80; rest >>= 7 {
		size++
	}
	return size
}

// AppendNumber encodes a value that is one varint: a producer's sequence, or
// the length of a payload that is garbage.
func AppendNumber(out []byte, number int64) []byte { return appendNumbers(out, number) }

// DecodeNumber reads what AppendNumber wrote.
func DecodeNumber(value []byte) (int64, error) {
	d := decoder{data: value}
	number := d.number()
	return number, d.err()
}
