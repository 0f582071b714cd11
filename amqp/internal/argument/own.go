package argument

import (
	"maps"
	"slices"

	"github.com/runnel/runnel/amqp/internal/wire"
)

// The keys of a stream's own settings, which are those of a policy.
const (
	maxAgeKey       = "max-age"
	maxBytesKey     = "max-length-bytes"
	maxLengthKey    = "max-length"
	dedupeWindowKey = "dedupe-window"
)

// noLimit is the value of a setting that lifts a limit.
const noLimit = "none"

// OwnSettings are a stream's own settings, which win over its policy and its
// arguments. They are immutable, and the zero value has none.
type OwnSettings struct {
	// values are each noLimit, an int64 or the text of an interval.
	values wire.Table
}

// Table returns the settings, in the form that Patch takes. It must not be changed.
func (o OwnSettings) Table() wire.Table { return o.values }

// Patch returns the settings with the changes made. A void value removes its setting.
func (o OwnSettings) Patch(changes wire.Table) (OwnSettings, error) {
	values := wire.Table{}
	maps.Copy(values, o.values)
	for _, key := range slices.Sorted(maps.Keys(changes)) {
		value, advice := readOwnSetting(key, changes[key])
		if advice != "" {
			return o, invalid("field", shorten(key), changes[key], advice)
		}
		values[key] = value
		if value == nil {
			delete(values, key)
		}
	}
	return OwnSettings{values}, nil
}

// readOwnSetting gives advice if the key or the value will not do.
func readOwnSetting(key string, value any) (setting any, advice string) {
	isInterval := key == maxAgeKey || key == dedupeWindowKey
	switch {
	case !isInterval && key != maxBytesKey && key != maxLengthKey:
		return nil, "a stream has only max-age, max-length-bytes, max-length and dedupe-window"
	case value == nil:
		return nil, ""
	case keyword(value) == noLimit:
		return noLimit, ""
	case isInterval:
		text, _ := Text(value)
		if interval, ok := ParseInterval(text); ok {
			return interval.String(), ""
		}
		return nil, IntervalAdvice + `; or "none", or null`
	}
	if number, ok := Integer(value); ok && number >= 0 {
		return number, ""
	}
	return nil, `use a whole number, 0 or more; or "none", or null`
}

// With returns the settings that hold for a stream that has its own.
func (q Queue) With(own OwnSettings) Queue {
	for key, value := range own.values {
		// noLimit is neither of these, and so gives zero.
		number, _ := value.(int64)
		text, _ := value.(string)
		interval, _ := ParseInterval(text)
		switch key {
		case maxAgeKey:
			q.Retention.MaxAge = interval.Duration()
		case maxBytesKey:
			q.Retention.MaxBytes = number
		case maxLengthKey:
			q.Retention.MaxMessages = number
		case dedupeWindowKey:
			q.DedupeWindow = interval.Duration()
		}
	}
	return q
}
