// Package amqp10 handles the AMQP 1.0 messages that the stream protocol
// carries: how one is stored, how filters read it, and how it converts to and
// from AMQP 0-9-1. It follows RabbitMQ's rules for converting. It reads values
// where they lie, and checks every length as it goes.
package amqp10

import (
	"encoding/binary"
	"math"

	"github.com/runnel/runnel/amqp/internal/wire"
)

var bigEndian = binary.BigEndian

// A value is a constructor and then data, whose size the constructor's high
// four bits give:
//
//	0x4_ to 0x9_   0, 1, 2, 4, 8 or 16 bytes
//	0xA_, 0xB_     size | bytes
//	0xC_, 0xD_     size | count | values...
//	0xE_, 0xF_     size | count | constructor | the data of each element...
//	0x00           a value that describes | a value
//
// In each pair, the first has sizes and counts of 1 byte, and the second of 4.
const (
	codeDescribed  = 0x00
	codeNull       = 0x40
	codeTrue       = 0x41
	codeFalse      = 0x42
	codeUint0      = 0x43
	codeUlong0     = 0x44
	codeList0      = 0x45
	codeUbyte      = 0x50
	codeByte       = 0x51
	codeSmallUint  = 0x52
	codeSmallUlong = 0x53
	codeSmallInt   = 0x54
	codeSmallLong  = 0x55
	codeBoolean    = 0x56
	codeUshort     = 0x60
	codeShort      = 0x61
	codeUint       = 0x70
	codeInt        = 0x71
	codeFloat      = 0x72
	codeChar       = 0x73
	codeDecimal32  = 0x74
	codeUlong      = 0x80
	codeLong       = 0x81
	codeDouble     = 0x82
	codeTimestamp  = 0x83
	codeDecimal64  = 0x84
	codeDecimal128 = 0x94
	codeUUID       = 0x98
	codeBinary8    = 0xA0
	codeString8    = 0xA1
	codeSymbol8    = 0xA3
	codeList8      = 0xC0
	codeMap8       = 0xC1
	codeArray8     = 0xE0
	// wide turns the constructor of a form with 1-byte sizes into that with 4.
	wide = 0x10
)

// kind is a type, whichever constructor encodes it.
type kind uint8

const (
	// kindAbsent is that of the zero value, and of an unknown constructor.
	kindAbsent kind = iota
	kindNull
	kindBoolean
	kindUbyte
	kindUshort
	kindUint
	kindUlong
	kindByte
	kindShort
	kindInt
	kindLong
	kindFloat
	kindDouble
	kindTimestamp
	kindUUID
	kindBinary
	kindString
	kindSymbol
	kindList
	kindMap
	kindArray
	// kindForeign has no counterpart in AMQP 0-9-1: a character, a decimal or a described value.
	kindForeign
)

var kinds = [256]kind{
	codeNull: kindNull, codeTrue: kindBoolean, codeFalse: kindBoolean, codeBoolean: kindBoolean,
	codeUbyte: kindUbyte, codeUshort: kindUshort, codeUint0: kindUint, codeSmallUint: kindUint, codeUint: kindUint,
	codeUlong0: kindUlong, codeSmallUlong: kindUlong, codeUlong: kindUlong,
	codeByte: kindByte, codeShort: kindShort, codeSmallInt: kindInt, codeInt: kindInt, codeSmallLong: kindLong, codeLong: kindLong,
	codeFloat: kindFloat, codeDouble: kindDouble, codeTimestamp: kindTimestamp, codeUUID: kindUUID,
	codeChar: kindForeign, codeDecimal32: kindForeign, codeDecimal64: kindForeign, codeDecimal128: kindForeign,
	codeBinary8: kindBinary, codeBinary8 | wide: kindBinary, codeString8: kindString, codeString8 | wide: kindString,
	codeSymbol8: kindSymbol, codeSymbol8 | wide: kindSymbol, codeList0: kindList, codeList8: kindList, codeList8 | wide: kindList,
	codeMap8: kindMap, codeMap8 | wide: kindMap, codeArray8: kindArray, codeArray8 | wide: kindArray,
}

// value is one encoded value. Its data follows its size, if it has one.
type value struct {
	kind kind
	code byte
	data []byte
}

// cutValue splits a value off the front. A malformed one is absent, with nothing after it.
func cutValue(data []byte) (value, []byte) {
	if len(data) > 0 && data[0] != codeDescribed {
		return cutData(data[0], data[1:])
	}
	// Counting, where recursion would be natural, keeps a run of zeros off the stack.
	for missing := 1; missing > 0; {
		if len(data) == 0 {
			return value{}, nil
		}
		if data[0] == codeDescribed {
			missing, data = missing+1, data[1:]
			continue
		}
		var part value
		part, data = cutData(data[0], data[1:])
		if part.kind == kindAbsent {
			return value{}, nil
		}
		missing--
	}
	return value{kind: kindForeign}, data
}

// cutData splits off what follows a constructor.
func cutData(code byte, data []byte) (value, []byte) {
	size, data, ok := cutSize(code, data)
	if !ok || size > int64(len(data)) {
		return value{}, nil
	}
	return value{kinds[code], code, data[:size:size]}, data[size:]
}

// cutSize returns the size of the data that follows a constructor, and where that starts.
func cutSize(code byte, data []byte) (size int64, rest []byte, ok bool) {
	switch {
	case kinds[code] == kindAbsent:
		return 0, nil, false
	case code < codeBinary8:
		return 1 << (code>>4 - 4) >> 1, data, true
	case code&wide == 0 && len(data) >= 1:
		return int64(data[0]), data[1:], true
	case code&wide != 0 && len(data) >= 4:
		return int64(bigEndian.Uint32(data)), data[4:], true
	}
	return 0, nil, false
}

// elements yields those of a list, a map or an array. A malformed one is absent, and the last.
func (v value) elements(yield func(value) bool) {
	if v.code < codeList8 {
		return
	}
	count, rest, ok := cutSize(v.code, v.data)
	switch {
	case !ok:
		yield(value{})
	case v.kind == kindArray:
		yieldArray(count, rest, yield)
	default:
		// Like RabbitMQ, go by the size and not the count, which some clients get wrong.
		for len(rest) > 0 {
			var element value
			element, rest = cutValue(rest)
			if !yield(element) {
				return
			}
		}
	}
}

// maxEmptyElements bounds an array whose elements take no bytes, which could otherwise stand for gigabytes.
const maxEmptyElements = 16

func yieldArray(count int64, data []byte, yield func(value) bool) {
	described := len(data) > 0 && data[0] == codeDescribed
	if described {
		_, data = cutValue(data[1:])
	}
	if count > 0 && len(data) == 0 || count > max(int64(len(data)), maxEmptyElements) {
		yield(value{})
		return
	}
	rest := data[min(1, len(data)):]
	for range count {
		var element value
		element, rest = cutData(data[0], rest)
		if described && element.kind != kindAbsent {
			element = value{kind: kindForeign}
		}
		if !yield(element) || element.kind == kindAbsent {
			return
		}
	}
}

// entries yields the keys and values of a map.
func (v value) entries(yield func(key, entry value) bool) {
	var key value
	isKey := true
	for element := range v.elements {
		if isKey {
			key = element
		} else if !yield(key, element) {
			return
		}
		isKey = !isKey
	}
}

// get returns the first entry of a map whose key is that text.
func (v value) get(name string) value {
	for key, entry := range v.entries {
		// Converting passes over a foreign value too, and so would show a later one under the same key.
		if key.isText() && string(key.data) == name && entry.kind != kindForeign {
			return entry
		}
	}
	return value{}
}

// at returns an element of a list.
func (v value) at(index int) value {
	for element := range v.elements {
		if index == 0 {
			return element
		}
		index--
	}
	return value{}
}

// valid checks a value that lies that deep, with all that it holds.
func (v value) valid(depth int) bool {
	if v.code < codeList8 {
		return v.kind != kindAbsent
	}
	if depth > wire.MaxNesting {
		return false
	}
	count := 0
	for element := range v.elements {
		if !element.valid(depth + 1) {
			return false
		}
		count++
	}
	return v.kind != kindMap || count%2 == 0
}

func (v value) isText() bool    { return v.kind == kindString || v.kind == kindSymbol }
func (v value) isInteger() bool { return v.kind >= kindUbyte && v.kind <= kindLong }

func (v value) boolean() bool { return v.code == codeTrue || v.code == codeBoolean && v.data[0] != 0 }

// integer returns an integer or a timestamp. A ulong of 2^63 or more wraps, as in RabbitMQ.
func (v value) integer() int64 {
	var number int64
	if v.kind >= kindByte && v.data[0] >= 0x80 {
		number = -1
	}
	for _, digit := range v.data {
		number = number<<8 | int64(digit)
	}
	return number
}

func (v value) float() float64 {
	if v.kind == kindFloat {
		return float64(math.Float32frombits(bigEndian.Uint32(v.data)))
	}
	return math.Float64frombits(bigEndian.Uint64(v.data))
}
