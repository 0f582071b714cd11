package transcript

import (
	"encoding/binary"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/runnel/runnel/amqp/internal/wire"
)

// command is a line of a script, without its actor.
type command struct {
	verb  string
	words []string
	named wire.Table
}

func (c command) flag(name string) bool { return slices.Contains(c.words, name) }

// scanner reads a command. It remembers its first error.
type scanner struct {
	rest string
	now  time.Time
	err  error
}

func parseCommand(line string, now time.Time) (command, error) {
	s := &scanner{rest: line, now: now}
	c := command{named: wire.Table{}}
	for c.verb, _ = s.word(); s.rest != "" && s.err == nil; {
		word, _ := s.word()
		named := s.skip("=")
		if named {
			c.named[word] = s.value()
		} else {
			c.words = append(c.words, word)
		}
	}
	return c, s.err
}

func (s *scanner) skip(prefix string) (found bool) {
	s.rest, found = strings.CutPrefix(strings.TrimLeft(s.rest, " "), prefix)
	return found
}

func (s *scanner) word() (word string, quoted bool) {
	s.skip(" ")
	if literal, err := strconv.QuotedPrefix(s.rest); err == nil {
		word, _ = strconv.Unquote(literal)
		s.rest = s.rest[len(literal):]
		return word, true
	}
	end := strings.IndexAny(s.rest+" ", " =]}")
	word, s.rest = s.rest[:end], s.rest[end:]
	if word == "" {
		s.err = fmt.Errorf("expected a word at %q", s.rest)
	}
	return word, false
}

func (s *scanner) value() any {
	switch {
	case s.skip("["):
		array := []any{}
		for s.err == nil && !s.skip("]") {
			array = append(array, s.value())
		}
		return array
	case s.skip("{"):
		table := wire.Table{}
		for s.err == nil && !s.skip("}") {
			name, _ := s.word()
			s.skip("=")
			table[name] = s.value()
		}
		return table
	case strings.HasPrefix(s.rest, `x"`) && s.skip("x"):
		text, _ := s.word()
		return []byte(text)
	}
	word, quoted := s.word()
	if quoted {
		return word
	}
	return s.bareValue(word)
}

func (s *scanner) bareValue(word string) any {
	if value, known := map[string]any{"true": true, "false": false, "void": nil}[word]; known {
		return value
	}
	if number, err := strconv.ParseInt(word, 10, 64); err == nil {
		return number
	}
	if number, err := strconv.ParseFloat(word, 64); err == nil {
		return number
	}
	if text, relative := strings.CutPrefix(word, "now"); relative {
		if offset, err := time.ParseDuration(text); err == nil {
			return s.now.Add(offset)
		}
	}
	return word
}

var sendable = []wire.Method{
	&wire.ConnectionClose{}, &wire.ChannelOpen{}, &wire.ChannelClose{}, &wire.ChannelFlow{},
	&wire.ExchangeDeclare{}, &wire.ExchangeDelete{}, &wire.ExchangeBind{}, &wire.ExchangeUnbind{},
	&wire.QueueDeclare{}, &wire.QueueBind{}, &wire.QueueUnbind{}, &wire.QueuePurge{}, &wire.QueueDelete{},
	&wire.BasicQos{}, &wire.BasicConsume{}, &wire.BasicCancel{}, &wire.BasicGet{}, &wire.BasicAck{}, &wire.BasicNack{}, &wire.BasicReject{},
	&wire.BasicRecover{}, &wire.BasicRecoverAsync{}, &wire.ConfirmSelect{}, &wire.TxSelect{}, &wire.TxCommit{}, &wire.TxRollback{},
}

func methodName(method wire.Method) string { return strings.TrimPrefix(method.ID().String(), "basic.") }

func (c command) method() (wire.Method, error) {
	switch c.verb {
	case "stream":
		c.named["x-queue-type"] = "stream"
		fallthrough
	case "queue":
		c.verb, c.words = "queue.declare", append(c.words, "durable")
	case "count":
		c.verb, c.words = "queue.declare", append(c.words, "passive")
	}
	index := slices.IndexFunc(sendable, func(each wire.Method) bool { return methodName(each) == c.verb })
	if index < 0 {
		return nil, fmt.Errorf("no such command: %s", c.verb)
	}
	method := reflect.New(reflect.TypeOf(sendable[index]).Elem())
	if rest := c.fill(method.Elem()); len(rest) > 0 {
		return nil, fmt.Errorf("%s has no field for %q", c.verb, rest)
	}
	return method.Interface().(wire.Method), nil
}

// fill sets a method's fields, and returns the words that are left over.
func (c command) fill(method reflect.Value) (rest []string) {
	for _, word := range c.words {
		flag := method.FieldByNameFunc(func(name string) bool { return strings.ToLower(name) == strings.ReplaceAll(word, "-", "") })
		if flag.Kind() == reflect.Bool {
			flag.SetBool(true)
		} else {
			rest = append(rest, word)
		}
	}
	for _, field := range method.Fields() {
		switch {
		case field.Kind() == reflect.Map:
			field.Set(reflect.ValueOf(c.named))
		case len(rest) > 0 && field.Kind() == reflect.String:
			field.SetString(rest[0])
			rest = rest[1:]
		case len(rest) > 0 && field.CanUint():
			if number, err := strconv.ParseUint(rest[0], 10, 64); err == nil {
				field.SetUint(number)
				rest = rest[1:]
			}
		}
	}
	return rest
}

var propertyNames = []string{
	wire.ContentType: "content_type", wire.ContentEncoding: "content_encoding", wire.DeliveryMode: "delivery_mode", wire.Priority: "priority",
	wire.CorrelationID: "correlation_id", wire.ReplyTo: "reply_to", wire.Expiration: "expiration", wire.MessageID: "message_id",
	wire.Timestamp: "timestamp", wire.Type: "type", wire.UserID: "user_id", wire.AppID: "app_id",
}

// messages reads a publish or a send. The header pad=N has N bytes.
func (c command) messages() (publish *wire.BasicPublish, properties wire.Properties, bodies []string, err error) {
	headers := wire.Table{}
	properties = wire.Properties(wire.NoProperties)
	for name, value := range c.named {
		propertyName, isProperty := strings.CutPrefix(name, "p.")
		property := slices.Index(propertyNames, propertyName)
		switch size, _ := value.(int64); {
		case name == "pad":
			headers[name] = strings.Repeat(".", int(size))
		case !isProperty:
			headers[name] = value
		case property < 0:
			err = errors.New("no such property: " + name)
		default:
			properties = properties.With(wire.Property(property), encodeProperty(wire.Property(property), value))
		}
	}
	if len(headers) > 0 {
		properties = properties.WithHeaders(headers.Encode())
	}
	if c.verb == "send" {
		c.words = append([]string{""}, c.words...)
	}
	publish = &wire.BasicPublish{}
	return publish, properties, c.fill(reflect.ValueOf(publish).Elem()), err
}

func encodeProperty(property wire.Property, value any) []byte {
	number, _ := value.(int64)
	switch property {
	case wire.DeliveryMode, wire.Priority:
		return []byte{byte(number)}
	case wire.Timestamp:
		return binary.BigEndian.AppendUint64(nil, uint64(number))
	}
	return fmt.Append([]byte{}, value)
}
