package wire

import (
	"errors"
	"fmt"
)

// MethodID is a method's class in the high half and its number in the low.
type MethodID uint32

const (
	classConnection = 10
	classChannel    = 20
	classAccess     = 30
	classExchange   = 40
	classQueue      = 50
	classBasic      = 60
	classConfirm    = 85
	classTx         = 90
)

// The methods that have a path of their own, to save allocating.
const (
	IDBasicPublish MethodID = classBasic<<16 | 40
	IDBasicDeliver MethodID = classBasic<<16 | 60
	IDBasicAck     MethodID = classBasic<<16 | 80
)

// IsConnection reports whether the method belongs on channel 0.
func (id MethodID) IsConnection() bool { return id>>16 == classConnection }

// String gives the name in the specification, such as "basic.ack".
func (id MethodID) String() string {
	if known, ok := methods[id]; ok {
		return known.name
	}
	return fmt.Sprintf("class %d method %d", id>>16, id&0xFFFF)
}

// ErrUnknownMethod is wrapped by the error for a method that does not exist.
var ErrUnknownMethod = errors.New("unknown method")

// Method is a pointer to one of this package's method structs.
type Method interface {
	ID() MethodID
	// arguments shows each argument to the codec, in wire order.
	arguments(c *codec)
}

// PeekMethod returns the ID in a method frame's payload, or 0 if there is none.
func PeekMethod(payload []byte) MethodID {
	if len(payload) < 4 {
		return 0
	}
	return MethodID(bigEndian.Uint32(payload))
}

// ParseMethod decodes a method frame's payload. The result shares nothing with it.
func ParseMethod(payload []byte) (Method, error) {
	c := codec{decoding: true, decoder: decoder{data: payload}}
	id := MethodID(c.uint32())
	if c.err != nil {
		return nil, c.err
	}
	known, ok := methods[id]
	if !ok {
		return nil, fmt.Errorf("%w: %v", ErrUnknownMethod, id)
	}
	method := known.create()
	method.arguments(&c)
	if c.err != nil {
		return nil, fmt.Errorf("%v: %w", id, c.err)
	}
	return method, nil
}

// AppendMethod appends a method frame.
func AppendMethod(out []byte, channel uint16, method Method) []byte {
	c := codec{out: bigEndian.AppendUint32(appendFrameHead(out, FrameMethod, channel, 0), uint32(method.ID()))}
	method.arguments(&c)
	return finishFrame(c.out, len(out))
}

// codec moves arguments in either direction, so that each method lists its own once.
type codec struct {
	decoding bool
	decoder
	out []byte
}

func (c *codec) octet(value *uint8) {
	if c.decoding {
		*value = c.uint8()
	} else {
		c.out = append(c.out, *value)
	}
}

func (c *codec) number16(value *uint16) {
	if c.decoding {
		*value = c.uint16()
	} else {
		c.out = bigEndian.AppendUint16(c.out, *value)
	}
}

func (c *codec) number32(value *uint32) {
	if c.decoding {
		*value = c.uint32()
	} else {
		c.out = bigEndian.AppendUint32(c.out, *value)
	}
}

func (c *codec) number64(value *uint64) {
	if c.decoding {
		*value = c.uint64()
	} else {
		c.out = bigEndian.AppendUint64(c.out, *value)
	}
}

func (c *codec) shortText(values ...*string) {
	for _, value := range values {
		if c.decoding {
			*value = string(c.short())
		} else {
			c.out = appendShort(c.out, *value)
		}
	}
}

func (c *codec) longText(value *string) {
	if c.decoding {
		*value = string(c.long())
	} else {
		c.out = appendLong(c.out, *value)
	}
}

func (c *codec) table(value *Table) {
	if !c.decoding {
		c.out = appendLong(c.out, []byte(value.Encode()))
		return
	}
	var err error
	*value, err = DecodeTable(c.long())
	if err != nil {
		c.fail(err)
	}
}

// bits moves up to eight flags that share a byte, lowest first.
func (c *codec) bits(flags ...*bool) {
	var packed uint8
	for index, flag := range flags {
		packed |= bit(*flag) << index
	}
	c.octet(&packed)
	if c.decoding {
		for index, flag := range flags {
			*flag = packed>>index&1 != 0
		}
	}
}

func (c *codec) reserved16()   { c.number16(new(uint16)) }
func (c *codec) reservedText() { c.shortText(new(string)) }

type knownMethod struct {
	name   string
	create func() Method
}

// known describes the method whose struct is T.
func known[T any, Pointer interface {
	*T
	Method
}](name string) knownMethod {
	return knownMethod{name, func() Method { return Pointer(new(T)) }}
}
