package transcript

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/runnel/runnel/amqp/internal/amqptest"
	"github.com/runnel/runnel/amqp/internal/wire"
)

// madeUp matches the names that a server makes up, with a group for their fixed part.
var madeUp = regexp.MustCompile(`(amq\.gen-|amq\.ctag-|amq\.rabbitmq\.reply-to\.)[\w+/=.-]+`)

// describe shows a method as a line. A plain one says no more than that a command succeeded.
func describe(received amqptest.Received) (line string, plain bool) {
	words := []string{methodName(received.Method)}
	add := func(format string, values ...any) { words = append(words, fmt.Sprintf(format, values...)) }
	switch m := received.Method.(type) {
	case *wire.ChannelClose:
		add("%d %s", m.Code, m.Text)
	case *wire.ConnectionClose:
		add("%d %s", m.Code, m.Text)
	case *wire.QueueDeclareOk:
		add("%s: %d messages, %d consumers", m.Queue, m.Messages, m.Consumers)
		plain = m.Messages == 0 && m.Consumers == 0 && !madeUp.MatchString(m.Queue)
	case *wire.QueuePurgeOk:
		add("%d", m.Messages)
	case *wire.QueueDeleteOk:
		add("%d", m.Messages)
	case *wire.BasicConsumeOk:
		add("%s", m.ConsumerTag)
		plain = !madeUp.MatchString(m.ConsumerTag)
	case *wire.BasicCancel:
		add("%s", m.ConsumerTag)
	case *wire.BasicDeliver:
		add("%s %d %s", m.ConsumerTag, m.DeliveryTag, describeMessage(received, m.Exchange, m.RoutingKey, m.Redelivered))
	case *wire.BasicGetOk:
		add("%d %s", m.DeliveryTag, describeMessage(received, m.Exchange, m.RoutingKey, m.Redelivered))
		if m.Messages > 0 {
			add("(%d more)", m.Messages)
		}
	case *wire.BasicReturn:
		add("%d %s %s", m.Code, m.Text, describeMessage(received, m.Exchange, m.RoutingKey, false))
	default:
		plain = strings.HasSuffix(words[0], "-ok")
	}
	return madeUp.ReplaceAllString(strings.Join(words, " "), "$1*"), plain
}

// describeMessage shows a stream's offset as @N, and the address unless its exchange is the default one.
func describeMessage(received amqptest.Received, exchange, key string, redelivered bool) string {
	words := []string{describeValue(string(received.Body))}
	headers := received.Properties.Headers().Table()
	if offset, fromStream := headers["x-stream-offset"].(int64); fromStream {
		words[0] += fmt.Sprint("@", offset)
		delete(headers, "x-stream-offset")
	}
	if redelivered {
		words = append(words, "redelivered")
	}
	if exchange != "" {
		words = append(words, "via", exchange, describeValue(key))
	}
	for index, name := range propertyNames {
		switch property := wire.Property(index); {
		case name == "" || !received.Properties.Has(property):
		case property == wire.DeliveryMode || property == wire.Priority || property == wire.Timestamp:
			words = append(words, fmt.Sprintf("p.%s=%d", name, received.Properties.Number(property)))
		default:
			words = append(words, fmt.Sprintf("p.%s=%s", name, received.Properties.Get(property)))
		}
	}
	return strings.Join(append(words, describeEntries(headers)...), " ")
}

func describeEntries(table wire.Table) (entries []string) {
	for _, name := range slices.Sorted(maps.Keys(table)) {
		entries = append(entries, name+"="+describeValue(table[name]))
	}
	return entries
}

var bareText = regexp.MustCompile(`^[A-Za-z][\w.-]*$`)

// maxShownText is the length above which only a text's length is shown.
const maxShownText = 100

func describeValue(value any) string {
	switch value := value.(type) {
	case nil:
		return "void"
	case string:
		if len(value) > maxShownText {
			return strconv.Itoa(len(value))
		} else if bareText.MatchString(value) {
			return value
		}
		return strconv.Quote(value)
	case []byte:
		return "x" + strconv.Quote(string(value))
	case time.Time:
		return "timestamp"
	case wire.Table:
		return "{" + strings.Join(describeEntries(value), " ") + "}"
	case []any:
		elements := make([]string, len(value))
		for index, element := range value {
			elements[index] = describeValue(element)
		}
		return "[" + strings.Join(elements, " ") + "]"
	}
	return fmt.Sprint(value)
}
