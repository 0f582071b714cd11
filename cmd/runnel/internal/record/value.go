package record

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	amqp091 "github.com/rabbitmq/amqp091-go"
)

// A header's value is plain JSON where that says everything about it: text,
// a boolean, void, an array, a table, an int64, or a float64 with a fraction.
// Any other is an object with one key, which names its type: {"$int16": 5}.
const (
	tagPrefix = "$"
	// maxPlainInteger is the largest that survives a tool which reads numbers as floats.
	maxPlainInteger = 1<<53 - 1
	maxShortBytes   = 255
)

func tagged(kind string, value any) map[string]any { return map[string]any{tagPrefix + kind: value} }

func valueToJSON(value any) any {
	switch value := value.(type) {
	case string:
		if !utf8.ValidString(value) {
			return tagged("text", []byte(value))
		}
	case []byte:
		return tagged("bytes", base64.StdEncoding.EncodeToString(value))
	case int8, uint8, int16, uint16, int32, uint32:
		return tagged(reflect.TypeOf(value).Name(), value)
	case int64:
		if value < -maxPlainInteger || value > maxPlainInteger {
			return tagged("int64", strconv.FormatInt(value, 10))
		}
	case float32:
		return tagged("float32", strconv.FormatFloat(float64(value), 'g', -1, 32))
	case float64:
		if value == math.Trunc(value) || math.IsNaN(value) {
			return tagged("float64", strconv.FormatFloat(value, 'g', -1, 64))
		}
	case time.Time:
		return tagged("timestamp", value.Unix())
	case amqp091.Decimal:
		return tagged("decimal", fmt.Sprintf("%de-%d", value.Value, value.Scale))
	case []any:
		array := make([]any, len(value))
		for index, element := range value {
			array[index] = valueToJSON(element)
		}
		return array
	case amqp091.Table:
		return tableToJSON(value)
	}
	return value
}

// tableToJSON falls back on a list of pairs if a name is not UTF-8, or would be taken for a type.
func tableToJSON(table amqp091.Table) any {
	object, plain := make(map[string]any, len(table)), true
	for name, value := range table {
		object[name] = valueToJSON(value)
		plain = plain && utf8.ValidString(name) && (len(table) > 1 || !strings.HasPrefix(name, tagPrefix))
	}
	if plain {
		return object
	}
	var pairs [][2]any
	for _, name := range slices.Sorted(maps.Keys(object)) {
		pairs = append(pairs, [2]any{valueToJSON(name), object[name]})
	}
	return tagged("table", pairs)
}

// DecodeValue reads one header's value, written as in a record.
func DecodeValue(text []byte) (any, error) {
	var value any
	if err := unmarshal(text, &value); err != nil {
		return nil, err
	}
	return valueFromJSON(value)
}

func valueFromJSON(value any) (_ any, err error) {
	switch value := value.(type) {
	case json.Number:
		if strings.ContainsAny(string(value), ".eE") {
			return taggedFromJSON("float64", value)
		}
		return taggedFromJSON("int64", value)
	case []any:
		for index := 0; index < len(value) && err == nil; index++ {
			value[index], err = valueFromJSON(value[index])
		}
		return value, err
	case map[string]any:
		table := make(amqp091.Table, len(value))
		for name, element := range value {
			if kind, isTag := strings.CutPrefix(name, tagPrefix); isTag && len(value) == 1 {
				return taggedFromJSON(kind, element)
			}
			if err := setField(table, name, element); err != nil {
				return nil, err
			}
		}
		return table, nil
	}
	return value, nil
}

func setField(table amqp091.Table, name string, value any) (err error) {
	if len(name) > maxShortBytes {
		return fmt.Errorf("%.32q…: a name can have %d bytes at most", name, maxShortBytes)
	}
	table[name], err = valueFromJSON(value)
	if err != nil {
		return fmt.Errorf("%q: %w", name, err)
	}
	return nil
}

// taggedFromJSON takes a number with or without quotes.
func taggedFromJSON(kind string, content any) (any, error) {
	if kind == "table" {
		return pairsFromJSON(content)
	}
	parse, known := scalarParsers[kind]
	if !known {
		return nil, fmt.Errorf("%q is not a type: use $table, $%s", tagPrefix+kind, strings.Join(slices.Sorted(maps.Keys(scalarParsers)), ", $"))
	}
	text, ok := content.(string)
	if number, isNumber := content.(json.Number); isNumber {
		text, ok = string(number), true
	}
	value, err := parse(text)
	if err != nil || !ok {
		return nil, fmt.Errorf("%.40q is not a valid %s", fmt.Sprint(content), tagPrefix+kind)
	}
	return value, nil
}

var scalarParsers = map[string]func(string) (any, error){
	"int8": parseInteger[int8], "int16": parseInteger[int16], "int32": parseInteger[int32], "int64": parseInteger[int64],
	"uint8": parseInteger[uint8], "uint16": parseInteger[uint16], "uint32": parseInteger[uint32],
	"float32": func(text string) (any, error) {
		number, err := strconv.ParseFloat(text, 32)
		return float32(number), err
	},
	"float64": func(text string) (any, error) { return strconv.ParseFloat(text, 64) },
	"decimal": func(text string) (any, error) {
		digits, exponent, _ := strings.Cut(text, "e-")
		value, valueErr := strconv.ParseInt(digits, 10, 32)
		scale, scaleErr := strconv.ParseUint(exponent, 10, 8)
		return amqp091.Decimal{Value: int32(value), Scale: uint8(scale)}, errors.Join(valueErr, scaleErr)
	},
	"timestamp": func(text string) (any, error) {
		seconds, err := strconv.ParseInt(text, 10, 64)
		return time.Unix(seconds, 0), err
	},
	"bytes": func(text string) (any, error) { return base64.StdEncoding.DecodeString(text) },
	"text": func(text string) (any, error) {
		bytes, err := base64.StdEncoding.DecodeString(text)
		return string(bytes), err
	},
}

func parseInteger[Integer int8 | int16 | int32 | int64 | uint8 | uint16 | uint32](text string) (any, error) {
	number, err := strconv.ParseInt(text, 10, 64)
	if int64(Integer(number)) != number {
		return nil, strconv.ErrRange
	}
	return Integer(number), err
}

func pairsFromJSON(content any) (amqp091.Table, error) {
	errShape := errors.New("a $table is an array of [name, value] pairs")
	pairs, ok := content.([]any)
	if !ok {
		return nil, errShape
	}
	table := amqp091.Table{}
	for _, element := range pairs {
		pair, _ := element.([]any)
		if len(pair) != 2 {
			return nil, errShape
		}
		key, err := valueFromJSON(pair[0])
		name, ok := key.(string)
		if err != nil || !ok {
			return nil, errShape
		}
		if err := setField(table, name, pair[1]); err != nil {
			return nil, err
		}
	}
	return table, nil
}

// shortText is a property or a routing key, which AMQP allows to be any 255 bytes.
type shortText string

func (t shortText) MarshalJSON() ([]byte, error) {
	if t.plain() {
		return []byte(`"` + t + `"`), nil
	}
	return marshal(valueToJSON(string(t)))
}

// plain reports whether JSON writes the text as it is, which spares most texts a coder of their own.
func (t shortText) plain() bool {
	return len(t) <= maxShortBytes && !strings.ContainsFunc(string(t), func(r rune) bool { return r < ' ' || r > '~' || r == '"' || r == '\\' })
}

func (t *shortText) UnmarshalJSON(text []byte) error {
	if text[0] == '"' {
		*t = shortText(text[1 : len(text)-1])
		if t.plain() {
			return nil
		}
	}
	value, err := DecodeValue(text)
	decoded, ok := value.(string)
	switch {
	case err != nil:
		return err
	case !ok && value != nil:
		// The decoder adds the field's name to an error of this type.
		return &json.UnmarshalTypeError{Value: fmt.Sprintf("value, %.40s", text), Type: reflect.TypeFor[string]()}
	case len(decoded) > maxShortBytes:
		return fmt.Errorf("%.32q…: a property or a routing key can have %d bytes at most", decoded, maxShortBytes)
	}
	*t = shortText(decoded)
	return nil
}
