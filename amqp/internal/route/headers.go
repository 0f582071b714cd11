package route

import (
	"reflect"
	"strings"

	"github.com/runnel/runnel/amqp/internal/wire"
)

// MatchArgument says how a binding to a headers exchange combines its other arguments.
const MatchArgument = "x-match"

// MatchModes are its values; the first is the default. Only those that end in
// with-x compare the arguments whose names begin with x-.
var MatchModes = []string{"all", "any", "all-with-x", "any-with-x"}

type headersTable[Target any] struct{ list[Target] }

func (t *headersTable[Target]) Match(targets []Target, _ []byte, headers wire.Headers) []Target {
	for _, binding := range t.bindings {
		if matches(binding.Arguments, headers) {
			targets = append(targets, binding.Target)
		}
	}
	return targets
}

func matches(arguments wire.Table, headers wire.Headers) bool {
	mode, _ := arguments[MatchArgument].(string)
	if text, ok := arguments[MatchArgument].([]byte); ok {
		mode = string(text)
	}
	oneIsEnough, withX := strings.HasPrefix(mode, "any"), strings.HasSuffix(mode, "with-x")
	for name, wanted := range arguments {
		if name == MatchArgument || !withX && strings.HasPrefix(name, "x-") {
			continue
		}
		if equals(headers.Get(name), wanted) == oneIsEnough {
			return oneIsEnough
		}
	}
	return !oneIsEnough
}

// equals ignores the width of an integer. A void argument asks only that the header exist.
func equals(field wire.Field, wanted any) bool {
	switch wanted := wanted.(type) {
	case nil:
		return field.Type != 0
	case string:
		return field.IsText() && string(field.Data) == wanted
	case []byte:
		return field.IsText() && string(field.Data) == string(wanted)
	case int64:
		value, ok := field.Integer()
		return ok && value == wanted
	}
	return reflect.DeepEqual(field.Value(), wanted)
}
