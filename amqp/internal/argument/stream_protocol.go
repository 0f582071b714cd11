package argument

import (
	"slices"
	"strconv"
	"strings"

	"github.com/runnel/runnel/amqp/internal/wire"
)

// creationNames are those that the stream protocol takes, besides any that begins "stream-".
var creationNames = []string{"max-age", "max-length", "max-length-bytes", "initial-cluster-size", "queue-leader-locator"}

// FromCreation turns the arguments with which the stream protocol creates a
// stream into those of a declare. Like RabbitMQ, it passes over any that it does not know.
func FromCreation(given map[string]string) wire.Table {
	arguments := wire.Table{TypeArgument: string(Stream)}
	for name, text := range given {
		if !slices.Contains(creationNames, name) && !strings.HasPrefix(name, "stream-") {
			continue
		}
		if number, err := strconv.ParseInt(text, 10, 64); err == nil {
			arguments["x-"+name] = number
		} else {
			arguments["x-"+name] = text
		}
	}
	return arguments
}
