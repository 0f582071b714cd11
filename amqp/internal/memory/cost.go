package memory

import (
	"github.com/runnel/runnel/amqp/internal/argument"
	"github.com/runnel/runnel/amqp/internal/wire"
)

// These are the most that each thing costs, in bytes.
const (
	// consumerBytes leaves out its arguments.
	consumerBytes = 1 << 10

	// These are for decoded values, and what is made from them.
	tableBytes = 320
	entryBytes = 96
	valueBytes = 48
	// Text may be parsed, and is then kept again as its meaning.
	bytesPerTextByte      = 4
	bytesPerConditionByte = 96
)

// ConsumerCost is what a consumer with those arguments counts for in a State.
func ConsumerCost(arguments wire.Table) int64 { return consumerBytes + argumentsCost(arguments) }

// argumentsCost is an upper estimate of the memory that keeping the arguments takes,
// with the filters compiled from them. A small frame can decode to many times its size.
func argumentsCost(arguments wire.Table) int64 {
	return int64(valueCost(arguments) + len(argument.Condition(arguments))*bytesPerConditionByte)
}

func valueCost(value any) (bytes int) {
	switch value := value.(type) {
	case string:
		bytes = len(value) * bytesPerTextByte
	case []byte:
		bytes = len(value) * bytesPerTextByte
	case []any:
		for _, element := range value {
			bytes += valueCost(element)
		}
	case wire.Table:
		if len(value) > 0 {
			bytes = tableBytes
		}
		for name, element := range value {
			bytes += entryBytes + len(name) + valueCost(element)
		}
		bytes += valueBytes
	}
	return valueBytes + bytes
}
