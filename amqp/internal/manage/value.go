package manage

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"math"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/runnel/runnel/amqp/internal/argument"
	"github.com/runnel/runnel/amqp/internal/refusal"
	"github.com/runnel/runnel/amqp/internal/wire"
)

// maxValueBytes bounds the JSON of a table or a list, which takes far more memory once it is decoded.
// It has room for the largest properties with every byte escaped.
const maxValueBytes = 1 << 20

// table is a field table as a JSON object.
type table wire.Table

func (t table) MarshalJSON() ([]byte, error) { return json.Marshal(toJSON(wire.Table(t))) }

func (t *table) UnmarshalJSON(data []byte) error {
	value, err := decodeValue(data)
	if err != nil {
		return badValue("%v", err)
	}
	if array, isArray := value.([]any); value == nil || isArray && len(array) == 0 {
		return nil // PHP and Erlang write an empty object as []
	}
	fields, isTable := value.(wire.Table)
	if !isTable {
		return badValue("expected a JSON object, not %.40s", data)
	}
	*t = table(fields)
	return nil
}

// toJSON turns a field's value into one that JSON can hold.
func toJSON(value any) any {
	switch value := value.(type) {
	case string:
		return jsonText(value)
	case []byte:
		return jsonText(string(value))
	case float64:
		if math.IsNaN(value) || math.IsInf(value, 0) {
			return strconv.FormatFloat(value, 'g', -1, 64)
		}
	case wire.Decimal:
		return value.Float()
	case time.Time:
		return value.Unix()
	case []any:
		elements := make([]any, len(value))
		for index, element := range value {
			elements[index] = toJSON(element)
		}
		return elements
	case wire.Table:
		fields := make(map[string]any, len(value))
		for name, field := range value {
			fields[name] = toJSON(field)
		}
		return fields
	}
	return value
}

// typeNames says what JSON cannot: which type each of a table's values has.
func typeNames(fields wire.Table) map[string]string {
	names := make(map[string]string, len(fields))
	for name, value := range fields {
		names[name] = typeName(value)
	}
	return names
}

func typeName(value any) string {
	switch value.(type) {
	case string:
		return "text"
	case []byte:
		return "bytes"
	case bool:
		return "boolean"
	case int64:
		return "integer"
	case float64:
		return "float"
	case wire.Decimal:
		return "decimal"
	case time.Time:
		return "timestamp"
	case []any:
		return "array"
	case wire.Table:
		return "table"
	}
	return "void"
}

// jsonText marks bytes that are not text as RabbitMQ does.
func jsonText(text string) string {
	if utf8.ValidString(text) {
		return text
	}
	return "Not UTF-8, base64 is: " + base64.StdEncoding.EncodeToString([]byte(text))
}

// decodeValue reads JSON as a value that a field table can hold.
func decodeValue(data []byte) (value any, err error) {
	if len(data) > maxValueBytes {
		return nil, refusal.Invalid.Errorf("it takes %d bytes of JSON, and may take %d", len(data), maxValueBytes)
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	if err := decoder.Decode(&value); err != nil {
		return nil, err
	}
	return fromJSON(value, 1)
}

func fromJSON(value any, depth int) (_ any, err error) {
	switch value.(type) {
	case []any, map[string]any:
		if depth > wire.MaxNesting {
			return nil, refusal.Invalid.Errorf("objects and arrays nest more than %d deep", wire.MaxNesting)
		}
	}
	switch value := value.(type) {
	case json.Number:
		if integer, err := value.Int64(); err == nil {
			return integer, nil
		}
		if float, err := value.Float64(); err == nil {
			return float, nil
		}
		return nil, refusal.Invalid.Errorf("the number %.40s is too large", value)
	case []any:
		for index := 0; err == nil && index < len(value); index++ {
			value[index], err = fromJSON(value[index], depth+1)
		}
	case map[string]any:
		for name, field := range value {
			if len(name) > wire.MaxShort {
				return nil, refusal.Invalid.Errorf("the name '%.40s...' has more than %d bytes", name, wire.MaxShort)
			}
			value[name], err = fromJSON(field, depth+1)
			if err != nil {
				return nil, err
			}
		}
		return wire.Table(value), nil
	}
	return value, err
}

// flag, integer and words also read the text that scripts send in place of their types.
type (
	flag    bool
	integer int64
	// words is an array of texts, or one text with commas.
	words []string
)

func (f *flag) UnmarshalJSON(data []byte) error {
	word := strings.ToLower(strings.Trim(string(data), `"`))
	*f = word == "true"
	if word != "true" && word != "false" && word != "null" {
		return badValue("expected true or false, not %.40s", data)
	}
	return nil
}

func (i *integer) UnmarshalJSON(data []byte) error {
	value, _ := decodeValue(data) // what fails is no integer either
	number, ok := argument.Integer(value)
	*i = integer(number)
	if !ok && string(data) != "null" {
		return badValue("expected a whole number, not %.40s", data)
	}
	return nil
}

func (w words) MarshalJSON() ([]byte, error) { return json.Marshal(append([]string{}, w...)) }

func (w *words) UnmarshalJSON(data []byte) error {
	value, err := decodeValue(data)
	if err != nil {
		return badValue("%v", err)
	}
	elements, isArray := value.([]any)
	if !isArray && value != nil {
		elements = []any{value}
	}
	*w = words{}
	for _, element := range elements {
		text, isText := element.(string)
		switch {
		case !isText:
			return badValue("expected an array of texts, or text with commas, not %.40s", data)
		case isArray:
			w.add(text)
		default:
			w.add(strings.Split(text, ",")...)
		}
	}
	return nil
}

func (w *words) add(texts ...string) {
	for _, text := range texts {
		if word := strings.TrimSpace(text); word != "" {
			*w = append(*w, word)
		}
	}
}
