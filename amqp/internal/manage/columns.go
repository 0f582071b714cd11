package manage

import (
	"math"
	"net/url"
	"reflect"
	"strings"
	"sync"
)

// columns are the fields that a client asks for, by their JSON names, each
// with those that it asks for inside it. Nil is all of them.
type columns map[string]columns

// readColumns reads a list such as "name,message_stats.publish".
func readColumns(query url.Values) columns {
	if query.Get("columns") == "" {
		return nil
	}
	chosen := columns{}
	for path := range strings.SplitSeq(query.Get("columns"), ",") {
		chosen.add(strings.TrimSpace(path))
	}
	return chosen
}

func (c columns) add(path string) {
	name, rest, nested := strings.Cut(path, ".")
	if _, present := c[name]; !nested {
		c[name] = nil
	} else if !present {
		c[name] = columns{}
	}
	if c[name] != nil {
		c[name].add(rest)
	}
}

func (c columns) pick(view any) any {
	if c == nil {
		return view
	}
	picked := map[string]any{}
	for name, inner := range c {
		if field := member(reflect.ValueOf(view), name); field.IsValid() {
			picked[name] = toJSON(inner.pick(field.Interface()))
		}
	}
	return picked
}

// sortKey orders numbers before text, and what is neither before both.
type sortKey struct {
	number float64
	text   string
}

func sortKeyOf(view any, path []string) sortKey {
	value := reflect.ValueOf(view)
	for _, name := range path {
		value = member(value, name)
	}
	value = unwrap(value)
	switch {
	case value.CanInt():
		return sortKey{number: float64(value.Int())}
	case value.CanFloat():
		return sortKey{number: value.Float()}
	case value.Kind() == reflect.String:
		return sortKey{number: math.Inf(1), text: value.String()}
	case value.Kind() == reflect.Bool && value.Bool():
		return sortKey{}
	}
	return sortKey{number: math.Inf(-1)}
}

// member returns what the JSON of a struct or a table has under a name, or the zero Value.
func member(of reflect.Value, name string) reflect.Value {
	of = unwrap(of)
	switch of.Kind() {
	case reflect.Map:
		return of.MapIndex(reflect.ValueOf(name))
	case reflect.Struct:
		if index, present := fieldsOf(of.Type())[name]; present {
			return of.FieldByIndex(index)
		}
	}
	return reflect.Value{}
}

func unwrap(value reflect.Value) reflect.Value {
	for value.Kind() == reflect.Pointer || value.Kind() == reflect.Interface {
		value = value.Elem()
	}
	return value
}

// jsonFields holds the index of each of a struct's fields, by its JSON name.
type jsonFields map[string][]int

var fieldsByType sync.Map

func fieldsOf(structure reflect.Type) jsonFields {
	if known, present := fieldsByType.Load(structure); present {
		return known.(jsonFields)
	}
	fields := jsonFields{}
	for _, field := range reflect.VisibleFields(structure) {
		if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" {
			fields[name] = field.Index
		}
	}
	fieldsByType.Store(structure, fields)
	return fields
}
