package streamwire

import (
	"fmt"
	"maps"
	"math"
	"slices"
)

// MaxListLength bounds the memory that decoding one list can take, to a few megabytes.
const MaxListLength = 100_000

var (
	errTruncated = fmt.Errorf("%w: a value runs past the end", ErrSyntax)
	errLongList  = fmt.Errorf("%w: a list has more than %d elements", ErrSyntax, MaxListLength)
)

// Content is a part of a frame's payload.
type Content interface {
	// code passes each field to the codec, in order, so one method serves both directions.
	code(*codec)
}

// codec appends fields to data, or consumes them from its front. It remembers
// its first error and gives zeros from then on, so callers check once.
type codec struct {
	writing bool
	data    []byte
	err     error
}

func (c *codec) fail(err error) {
	if c.err == nil {
		c.err = err
	}
	c.data = nil
}

func (c *codec) take(count int) []byte {
	if count < 0 || count > len(c.data) {
		c.fail(errTruncated)
		return nil
	}
	taken := c.data[:count:count]
	c.data = c.data[count:]
	return taken
}

// number codes an integer in that many bytes.
func number[Integer ~uint8 | ~uint16 | ~uint32 | ~int32 | ~int64](c *codec, field *Integer, size int) {
	if c.writing {
		for shift := 8 * (size - 1); shift >= 0; shift -= 8 {
			c.data = append(c.data, byte(uint64(*field)>>shift))
		}
		return
	}
	var value uint64
	for _, digit := range c.take(size) {
		value = value<<8 | uint64(digit)
	}
	*field = Integer(value)
}

// nullLength is the length of a string that is null, which is read as empty.
const nullLength = math.MaxUint16

func (c *codec) text(field *string) {
	length := uint16(min(len(*field), math.MaxInt16))
	number(c, &length, 2)
	if c.writing {
		c.data = append(c.data, (*field)[:length]...)
	} else if length != nullLength {
		*field = string(c.take(int(length)))
	}
}

// list codes a count and the elements.
func list[Element any](c *codec, field *[]Element, each func(*Element)) {
	count := uint32(len(*field))
	number(c, &count, 4)
	elements(c, field, each, func() bool { return uint32(len(*field)) < count })
}

// lastList is list for the end of a frame. Like RabbitMQ it reads to that end,
// whatever the count says, and takes a list that is missing as empty.
func lastList[Element any](c *codec, field *[]Element, each func(*Element)) {
	if count := uint32(len(*field)); c.writing || len(c.data) > 0 {
		number(c, &count, 4)
	}
	elements(c, field, each, func() bool { return len(c.data) > 0 })
}

func elements[Element any](c *codec, field *[]Element, each func(*Element), more func() bool) {
	if c.writing {
		for index := range *field {
			each(&(*field)[index])
		}
		return
	}
	for c.err == nil && more() {
		if len(*field) == MaxListLength {
			c.fail(errLongList)
			return
		}
		var element Element
		each(&element)
		*field = append(*field, element)
	}
}

// lastMap codes a map at the end of a frame, in the order of its keys.
func lastMap[Map ~map[string]Value, Value any](c *codec, field *Map, each func(*Value)) {
	keys := slices.Sorted(maps.Keys(*field))
	if !c.writing {
		*field = Map{}
	}
	lastList(c, &keys, func(key *string) {
		c.text(key)
		value := (*field)[*key]
		each(&value)
		if !c.writing {
			(*field)[*key] = value
		}
	})
}
