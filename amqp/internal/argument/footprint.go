package argument

import "github.com/runnel/runnel/amqp/internal/wire"

// These are the most that decoded values and what is made from them cost, in bytes.
const (
	tableBytes = 320
	entryBytes = 96
	valueBytes = 48
	// Text may be parsed, and is then kept again as its meaning.
	bytesPerTextByte      = 4
	bytesPerConditionByte = 96
)

// Footprint is an upper estimate of the memory that keeping the arguments takes,
// with the filters compiled from them. A small frame can decode to many times its size.
func Footprint(arguments wire.Table) int64 {
	condition, _ := Text(arguments[sqlArgument])
	return int64(footprint(arguments) + len(condition)*bytesPerConditionByte)
}

func footprint(value any) (bytes int) {
	switch value := value.(type) {
	case string:
		bytes = len(value) * bytesPerTextByte
	case []byte:
		bytes = len(value) * bytesPerTextByte
	case []any:
		for _, element := range value {
			bytes += footprint(element)
		}
	case wire.Table:
		if len(value) > 0 {
			bytes = tableBytes
		}
		for name, element := range value {
			bytes += entryBytes + len(name) + footprint(element)
		}
		bytes += valueBytes
	}
	return valueBytes + bytes
}
